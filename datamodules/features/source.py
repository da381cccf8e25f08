"""What `prepare` asks of a source of features."""

import os
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import xxhash

from datamodules.captions.records import CaptionedImage
from datamodules.features.array_files import ArrayFile
from datamodules.features.hdf5 import Hdf5Array
from datamodules.features.record import Features
from datamodules.io.progress import track


@dataclass(frozen=True)
class Found:
    position: int
    key: bytes
    features: Features | None  # None if the store already has the key.
    place: str
    picture: int | None = None  # The digest of the pixels that the features were just made from.


class FeatureSource(Protocol):
    images: Sequence[CaptionedImage]
    settings: dict[str, Any]  # The options that decide the features.
    missing: list[str]  # Problems known without reading any features.
    names: list[str]  # What there is, for the message when none of it is what the captions name.

    def stamp(self) -> str:
        """A quick sign that the input files have changed, and not just moved. `current_keys` is sure."""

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


class _Everything:
    def __contains__(self, key: object) -> bool:
        return True


def current_keys(source: FeatureSource, positions: Sequence[int]) -> dict[int, bytes]:
    """Reads the input of those images, and makes no features."""
    items = track(source.read(positions, _Everything()), "Checking the finished images", len(positions))
    return {item.position: item.key for item in items if isinstance(item, Found)}


def key_of(*parts: object) -> bytes:
    """Names an image's input by its content, so that work is kept when captions are fixed or files move."""
    return xxhash.xxh3_128_digest(ascii(parts).encode())


def sample_of(path: ArrayFile) -> bytes:
    """Tells one large file from another without reading it all."""
    with (path.path if isinstance(path, Hdf5Array) else path).open("rb") as file:
        start = file.read(2**22)
        return key_of(file.seek(0, os.SEEK_END), xxhash.xxh3_128_digest(start))
