"""Real processes for tests of signals and DDP. They are forked from one that has already imported torch."""

import multiprocessing
import os
import pkgutil
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from guidecap import cli

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["guidecap.training.experiment", "torch._dynamo", "pytest"])
SECONDS_BEFORE_A_HANG = 600


@dataclass
class Trap:
    """Acts just before the `call`th call of `target` on one rank. A number is a signal to send to it."""

    target: str
    call: int
    action: int | Callable
    rank: int = 0

    def __call__(self):
        if int(os.environ.get("RANK", 0)) != self.rank:
            return
        owner, _, name = self.target.rpartition(".")
        owner, calls = pkgutil.resolve_name(owner), count(1)
        original = getattr(owner, name)

        def trapped(*arguments, **options):
            if next(calls) == self.call:
                if callable(self.action):
                    self.action(*arguments)
                else:
                    os.kill(os.getpid(), self.action)
            return original(*arguments, **options)

        setattr(owner, name, trapped)


class Job:
    """Calls `function` on each rank, with the variables that torchrun would set."""

    def __init__(self, function, *arguments, ranks=1, before=None):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name) / "log"
        self.processes = [
            CONTEXT.Process(target=_run, args=(function, arguments, before, rank, ranks, port, self._log))
            for rank in range(ranks)
        ]
        for process in self.processes:
            process.start()

    def wait(self):
        for process in self.processes:
            process.join(SECONDS_BEFORE_A_HANG)
        self.codes = [process.exitcode for process in self.processes]
        for process in self.processes:
            process.kill()
        self.log = self._log.read_text()
        self._folder.cleanup()
        assert None not in self.codes, f"It hung:\n{self.log}"
        return self

    def succeed(self):
        assert not any(self.wait().codes), self.log
        return self


def start_training(*arguments, ranks=1, before=None):
    command = ["train", *map(str, arguments), "trainer.accelerator=cpu", f"trainer.devices={ranks}"]
    return Job(cli.main, command, ranks=ranks, before=before)


def _run(function, arguments, before, rank, ranks, port, log):
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(descriptor, stream.fileno())
    if ranks > 1:
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
        place |= {"GROUP_RANK": 0, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "TORCHELASTIC_RUN_ID": 0}
        os.environ.update({name: str(value) for name, value in place.items()})
    multiprocessing.set_start_method("fork", force=True)  # Or loader workers would import torch again.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Tests started under nohup would hand down SIG_IGN.
    if before:
        before()
    function(*arguments)
