"""One writer to a folder, on filesystems with no locks and among hosts whose clocks disagree."""

from pathlib import Path
from typing import Self

from filelock import SoftFileLease, Timeout

from datamodules.errors import DataError

LEASE = ".lock.lease"
SECONDS_BETWEEN_BEATS = 0.5
SECONDS_TO_WATCH = 12.0


class FolderInUse(DataError):
    """A live process holds the folder's lock."""


class FolderLock:
    """A lease that its holder keeps renewing. It passes on once the holder is dead or has fallen silent."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._lease = SoftFileLease(
            self.folder / LEASE,
            lease_duration=SECONDS_TO_WATCH,
            heartbeat_interval=SECONDS_BETWEEN_BEATS,
            thread_local=False,
        )
        first = self._last_beat()
        try:  # One beat shows that the holder lives, so there is no need to wait any longer.
            self._lease.acquire(
                2 * SECONDS_TO_WATCH, cancel_check=lambda: self._last_beat() not in (first, None)
            )
        except Timeout:
            owner = self._lease.owner
            holder = f"process {owner.pid} on {owner.hostname.partition('?')[0]}" if owner else "another job"
            raise FolderInUse(
                f"{self.folder} is in use by {holder}. Wait for it to end, stop it, or choose another folder."
            ) from None
        return self

    def __exit__(self, *_: object) -> None:
        self._lease.release()

    def check(self) -> None:
        # From the file: after a stall, the heartbeat may learn of the loss later than the next write.
        if not (owner := self._lease.owner) or owner.token != self._lease.token:
            raise DataError(
                f"{self.folder}: this process lost its lock on the folder. Another job took it over while "
                "this one was stalled, or the folder was removed. Stopping, so as not to overwrite anything."
            )

    def _last_beat(self) -> int | None:
        try:
            return (self.folder / LEASE).stat().st_mtime_ns
        except FileNotFoundError:
            return None
