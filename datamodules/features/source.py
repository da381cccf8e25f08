"""What `prepare` asks of a source of features."""

import os
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import xxhash

from datamodules.captions.records import CaptionedImage
from datamodules.features.array_files import ArrayFile
from datamodules.features.record import Features
from datamodules.io.progress import track


@dataclass(frozen=True)
class Found:
    position: int
    key: bytes
    features: Features | None  # None if the store already has the key.
    place: str


class Source(Protocol):
    images: Sequence[CaptionedImage]
    settings: dict[str, Any]  # The options that decide the features.
    missing: list[str]  # Problems known without reading any features.

    def stamp(self) -> str:
        """Changes when the input files do, but not when they move."""

    def start(self) -> dict[str, Any] | None:
        """Loads what reading needs, and returns the extractor's description, if there is one."""
        return None

    def other_problems(self) -> list[str]:
        """Problems beside `missing`, found without writing anything."""
        count = len(self.images)
        items = track(self.read(range(count), ()), "Checking the other features", count - len(self.missing))
        return [item for item in items if isinstance(item, str)]

    def read(self, positions: Sequence[int], stored: Container[bytes]) -> Iterator[Found | str]:
        """The features of those images, in any order, and a line for each problem not in `missing`."""


def key_of(*parts: object) -> bytes:
    """Names an image's input, so that finished work is kept when captions are mended or files move."""
    return xxhash.xxh3_128_digest(ascii(parts).encode())


def sample_of(path: ArrayFile) -> bytes:
    """Tells one large file from another without reading it all."""
    with path.open("rb") as file:
        start = file.read(2**22)
        return key_of(file.seek(0, os.SEEK_END), xxhash.xxh3_128_digest(start))
