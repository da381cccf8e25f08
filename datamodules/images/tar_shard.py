"""A tar file, such as one shard of a WebDataset."""

import lzma
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path, PurePosixPath
from typing import Any

from datamodules.errors import DataError
from datamodules.images.container import Container

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
MAX_MEMBER_BYTES = 10**9  # Above the largest picture that can be opened.


class TarShard(Container):
    def __init__(self, path: Path) -> None:
        self.path, self.numbers = path, {}
        self._extents: list[tuple[int, int]] = []
        with self._opened() as tar:
            self._is_compressed = not isinstance(tar.fileobj, BufferedReader)
            for member in tar:
                self._add(member)
            # tarfile takes a broken or missing header for the end, so see that the real end is there.
            tar.fileobj.seek(tar.offset)
            rest = iter(lambda: tar.fileobj.read(2**20), b"")
            if any(block.strip(b"\0") for block in rest) or tar.fileobj.tell() == tar.offset:
                raise tarfile.ReadError(f"it ends early, after {len(self.numbers):,} files")

    def _add(self, member: tarfile.TarInfo) -> None:
        name = member_name(member.name)
        if any(part[0] == "." or part == "__MACOSX" for part in name.split("/") if part):
            return
        if member.islnk() and (target := member_name(member.linkname)) in self.numbers:
            self.numbers[name] = self.numbers[target]
        elif member.isfile():
            if name in self.numbers:
                raise DataError(f"{self.path} holds {name} twice. Give each sample a name of its own.")
            if member.size > MAX_MEMBER_BYTES:
                raise DataError(f"{self.path} holds {name}, which is over 1 GB. Make the shard without it.")
            self.numbers[name] = len(self._extents)
            self._extents.append((member.offset_data, member.size))

    def start_for(self, number: int) -> int:
        return 0 if self._is_compressed else number

    def stream(self, start: int) -> Iterator[bytes]:
        with self._opened() as tar:
            for number in range(start, len(self._extents)):
                offset, size = self._extents[number]
                tar.fileobj.seek(offset)
                yield tar.fileobj.read(size)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with tarfile.open(self.path, errors="replace") as tar:
                yield tar
        except (tarfile.TarError, OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            reason = str(error).partition(":\n")[0]
            raise DataError(
                f"{self.path} is not a complete tar file ({reason:.100}). Download or copy it again."
            ) from error


def member_name(written: str) -> str:
    """As a path below its container spells it."""
    parts = PurePosixPath(written.strip().replace("\\", "/")).parts
    return "/".join(part for part in parts if part.strip("/") not in ("", ".."))
