"""Read-only LMDB handles. LMDB allows a process one for each file, and none may cross a fork."""

import os
import threading
from pathlib import Path
from weakref import WeakValueDictionary

import lmdb


class ShardReader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._environment: lmdb.Environment | None = None

    def get(self, key: bytes, length: int | None = None) -> bytearray | None:
        """A copy of the value or its start, so that it outlives the handle."""
        with (self._environment or self._open()).begin(buffers=True) as transaction:
            value = transaction.get(key)
            return None if value is None else bytearray(value[:length])

    def all_keys(self) -> list[bytes]:
        environment = self._open()
        # Reading a mapped file past its end kills the process.
        if self.path.stat().st_size < (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]:
            raise lmdb.CorruptedError("it is truncated")
        with environment.begin() as transaction:
            return list(transaction.cursor().iternext(values=False))

    def _open(self) -> lmdb.Environment:
        with _guard:
            if self._environment is None:
                # A small map is widened to the file's size.
                self._environment = lmdb.open(
                    str(self.path), subdir=False, readonly=True, lock=False, map_size=2**20, max_spare_txns=0
                )
            return self._environment

    def close(self) -> None:
        if self._environment is not None:
            self._environment.close()
            self._environment = None


_readers: WeakValueDictionary[tuple[int, int], ShardReader] = WeakValueDictionary()
_guard = threading.Lock()


def reader_of(path: Path) -> ShardReader:
    path = path.resolve()
    status = path.stat()
    identity = status.st_dev, status.st_ino
    with _guard:
        for other_identity, other in list(_readers.items()):
            if other.path == path and other_identity != identity:  # The file was replaced.
                other.close()
        reader = _readers.setdefault(identity, ShardReader(path))
        reader.path = path  # The file may have moved.
        return reader


def _forget_parents_handles() -> None:
    global _guard
    _guard = threading.Lock()
    for reader in list(_readers.values()):
        reader.close()


os.register_at_fork(after_in_child=_forget_parents_handles)
