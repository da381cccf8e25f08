"""A picture inside a container has a path like any other: shards/00000.tar/17.jpg."""

import io
import threading
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from datamodules.errors import DataError
from datamodules.images.container import Container, Cursor
from datamodules.images.parquet_pictures import ParquetPictures
from datamodules.images.tar_shard import TAR_SUFFIXES, TarShard

_lock = threading.Lock()
_cursor_of = lru_cache(maxsize=4)(Cursor)


def names_container(name: str) -> bool:
    return name.lower().endswith((*TAR_SUFFIXES, ".parquet"))


def container_at(path: Path) -> Container:
    """Its list of members is read once, and again only if the file changes."""
    status = path.stat()
    return _listed(path.absolute(), status.st_ino, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=2**14)
def _listed(path: Path, *_version: int) -> Container:
    return TarShard(path) if path.name.lower().endswith(TAR_SUFFIXES) else ParquetPictures(path)


def file_holding(path: Path) -> Path:
    """The container that the path leads into, or else the path itself."""
    if not any(map(names_container, path.parts[:-1])):
        return path
    return next(
        (parent for parent in path.parents if names_container(parent.name) and parent.is_file()), path
    )


def open_file(path: Path) -> BinaryIO:
    if (holder := file_holding(path)) is path:
        return path.open("rb")
    with _lock:
        container = container_at(holder)
        if (number := container.numbers.get(path.relative_to(holder).as_posix())) is None:
            raise DataError(f"{holder} does not hold {path.relative_to(holder)}.")
        return io.BytesIO(_cursor_of(container).read(number))
