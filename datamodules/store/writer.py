"""Writes an LMDB in durable steps. The caller holds its folder's lock."""

import mmap
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import lmdb
import xxhash

from datamodules.errors import DataError
from datamodules.features.record import HEADER, Features
from datamodules.io.atomic import atomic_file

BYTES_PER_COMMIT = 64 * 2**20
SECONDS_PER_COMMIT = 2.0


class Stored(NamedTuple):
    checksum: int
    picture: int
    regions: int
    region_width: int
    pooled_width: int


class LmdbWriter:
    def __init__(self, path: Path, check_lock: Callable[[], None]) -> None:
        self.path, self._check_lock = path, check_lock
        self._pending: list[tuple[bytes, bytes]] = []
        self._pending_bytes = 0
        self._last_commit = time.monotonic()

    def __enter__(self) -> Self:
        if self.path.exists() and self.path.stat().st_size < 2 * mmap.PAGESIZE:
            self.path.unlink()  # Stopped while LMDB wrote its two header pages.
        if self.path.exists() and self.path.stat().st_nlink > 1:  # Another dataset reads this very file.
            with self.path.open("rb") as shared, atomic_file(self.path) as own:
                shutil.copyfileobj(shared, own)
        try:
            self._environment = lmdb.open(
                str(self.path), subdir=False, lock=False, map_size=2**28, mode=0o666
            )
        except lmdb.Error as error:
            raise self._failure(error) from error
        return self

    def entries(self) -> Iterator[tuple[bytes, bytes]]:
        try:
            with self._environment.begin() as transaction:
                yield from transaction.cursor()
        except lmdb.Error as error:
            raise self._failure(error) from error

    def write(self, entries: Sequence[tuple[bytes, bytes]]) -> None:
        """They are committed together."""
        self._pending += entries
        self._pending_bytes += sum(len(value) for _, value in entries)
        if (
            self._pending_bytes > BYTES_PER_COMMIT
            or time.monotonic() - self._last_commit > SECONDS_PER_COMMIT
        ):
            self._commit()

    def _commit(self) -> None:
        pending, self._pending, self._pending_bytes = self._pending, [], 0
        self._check_lock()
        while pending:
            try:
                with self._environment.begin(write=True) as transaction:
                    transaction.cursor().putmulti(pending)
                break
            except lmdb.MapFullError:  # The map grows by need, as clusters often limit address space.
                self._environment.set_mapsize(2 * self._environment.info()["map_size"])
            except lmdb.Error as error:
                raise self._failure(error) from error
        self._last_commit = time.monotonic()

    def __exit__(self, *_: object) -> None:
        try:
            if self._pending:
                self._commit()
        finally:
            self._environment.close()

    def _failure(self, error: lmdb.Error) -> DataError:
        if isinstance(error, lmdb.InvalidError | lmdb.CorruptedError | lmdb.PageNotFoundError):
            return DataError(f"{self.path} is damaged. Remove that file and run the same command again.")
        return DataError(
            f"Could not write {self.path} ({error}). If the disk or your quota is full, free some space and "
            "run the same command again. It resumes where it stopped."
        )


class ShardWriter(LmdbWriter):
    """Two entries for each image: its features under its key, and their checksum under `#` and the key.

    The digest of its picture follows the checksum. Imported features have none, so their regions stand in.
    """

    def __enter__(self) -> Self:
        super().__enter__()
        self.stored: dict[bytes, Stored] = {}
        try:
            self._find_stored()
        except lmdb.Error as error:
            self._environment.close()
            raise self._failure(error) from error
        return self

    def _find_stored(self) -> None:
        """A record that does not match its checksum counts as absent, and is made again."""
        with self._environment.begin(buffers=True) as transaction:
            for key, record in transaction.cursor():
                if len(key) == 16:
                    digests = bytes(transaction.get(b"#" + bytes(key), b""))
                    if digests[:8] == xxhash.xxh3_64_digest(record):
                        self._note(bytes(key), record, int.from_bytes(digests[8:]))

    def _note(self, key: bytes, record: bytes | memoryview, picture: int | None) -> Stored:
        picture = picture or xxhash.xxh3_64_intdigest(Features.from_bytes(record).regions.tobytes())
        self.stored[key] = Stored(xxhash.xxh3_64_intdigest(record), picture, *HEADER.unpack_from(record)[:3])
        return self.stored[key]

    def put(self, key: bytes, record: bytes, picture: int | None = None) -> None:
        stored = self._note(key, record, picture)
        self.write([(key, record), (b"#" + key, stored.checksum.to_bytes(8) + stored.picture.to_bytes(8))])
