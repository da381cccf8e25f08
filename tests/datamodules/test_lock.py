import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from datamodules.errors import DataError
from datamodules.io import lock
from datamodules.io.lock import FolderLock

HOLD = """
import socket, sys
from datamodules.io import lock
lock.SECONDS_BETWEEN_BEATS, lock.SECONDS_TO_WATCH = 0.02, 1
if sys.argv[2]:
    socket.gethostname = lambda: sys.argv[2]
with lock.FolderLock(sys.argv[1]) as held:
    print("held", flush=True)
    input()
    held.check()
"""


@pytest.fixture
def start_holder(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "SECONDS_BETWEEN_BEATS", 0.02)
    monkeypatch.setattr(lock, "SECONDS_TO_WATCH", 1)
    holders = []

    def start(host=""):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        holders.append(subprocess.Popen([sys.executable, "-c", HOLD, tmp_path, host], text=True, **pipes))
        assert holders[-1].stdout.readline() == "held\n"
        return holders[-1]

    yield start
    for holder in holders:
        holder.kill()
        holder.wait()


@pytest.mark.parametrize("host", ["", "node7.example"])
def test_a_live_holder_is_named_and_a_dead_one_does_not_block(tmp_path, start_holder, host):
    holder = start_holder(host)
    with pytest.raises(DataError, match=f"process {holder.pid} on {host}"), FolderLock(tmp_path):
        pass
    holder.kill()
    os.waitid(os.P_PID, holder.pid, os.WEXITED | os.WNOWAIT)  # Left a zombie, whose id still exists.
    with FolderLock(tmp_path) as held:
        held.check()
    assert not list(tmp_path.iterdir())


def test_a_stalled_holder_learns_that_it_lost_the_lock(tmp_path, start_holder):
    holder = start_holder("node7")
    holder.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, holder.pid, os.WSTOPPED)
    with FolderLock(tmp_path) as held:
        holder.send_signal(signal.SIGCONT)
        assert "lost its lock" in holder.communicate("\n")[1]
        held.check()


def test_of_many_at_once_some_get_it_and_never_together(tmp_path):
    barrier, inside, most_inside = threading.Barrier(8), [], []

    def contend(_):
        barrier.wait()
        try:
            with FolderLock(tmp_path):
                inside.append(1)
                time.sleep(0.02)
                most_inside.append(len(inside))
                inside.pop()
        except lock.FolderInUse:
            pass

    with ThreadPoolExecutor(8) as pool:
        for _ in range(5):
            most_inside.clear()
            list(pool.map(contend, range(8)))
            assert set(most_inside) == {1}
