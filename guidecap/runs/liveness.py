"""Which folders a live process holds, on this host or another. Looking writes nothing."""

import os
import socket
import time
from collections.abc import Iterable
from pathlib import Path

from filelock import SoftFileLease

from datamodules.io.lock import LEASE, SECONDS_BETWEEN_BEATS, SECONDS_TO_WATCH

SHORTEST_WATCH = 4 * SECONDS_BETWEEN_BEATS


def live_folders(folders: Iterable[Path]) -> set[Path]:
    """Watches all their locks at once for a heartbeat, because hosts' clocks may disagree."""
    first = {folder: beat for folder in folders if (beat := _last_beat(folder)) is not None}
    ends = {folder: time.monotonic() + _seconds_to_watch(folder, beat) for folder, beat in first.items()}
    live = set()
    while ends:
        time.sleep(SECONDS_BETWEEN_BEATS / 5)
        for folder, end in list(ends.items()):
            beat = _last_beat(folder)
            if beat not in (first[folder], None):
                live.add(folder)
            if beat != first[folder] or time.monotonic() > end:
                del ends[folder]
    return live


def _seconds_to_watch(folder: Path, beat: float) -> float:
    """A holder that beat a moment ago may only be busy, so it gets the rest of its lease."""
    rest = 0 if _has_died_here(folder) else SECONDS_TO_WATCH - max(time.time() - beat, 0)
    return max(rest, SHORTEST_WATCH)


def _has_died_here(folder: Path) -> bool:
    owner = SoftFileLease(folder / LEASE).owner
    if not owner or owner.hostname.partition("?")[0] != socket.gethostname():
        return False
    try:
        os.kill(owner.pid, 0)
    except OSError as error:  # Another user's process gives a PermissionError.
        return isinstance(error, ProcessLookupError)
    return False


def _last_beat(folder: Path) -> float | None:
    try:
        with (folder / LEASE).open("rb") as lease:  # Opening makes NFS ask its server, which stat does not.
            return os.fstat(lease.fileno()).st_mtime
    except PermissionError:
        return (folder / LEASE).stat().st_mtime
    except FileNotFoundError:
        return None
