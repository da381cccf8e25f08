"""Features extracted from a folder of images."""

import hashlib
import os
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from PIL import Image

from datamodules.captions.records import CaptionedImage
from datamodules.errors import DataError
from datamodules.features.extractor import BATCH_SIZE
from datamodules.features.extractors import load_extractor
from datamodules.features.source import Found, key_of
from datamodules.images.members import file_holding, open_file
from datamodules.images.pictures import open_image, picture_digest
from datamodules.images.places import ImagePlaces
from datamodules.io.progress import track

THREADS = min(8, os.cpu_count() or 1)


def locate_images(
    images: Sequence[CaptionedImage], folder: Path
) -> tuple[list[CaptionedImage], dict[int, str]]:
    """The images under the names that they have in the folder, and why some positions have none."""
    if not folder.is_dir():
        raise DataError(f"--images {folder}: no such folder.")
    return ImagePlaces([folder]).locate(images)


def file_key(name: str, path: Path) -> bytes:
    """What the features of that file are stored under."""
    try:
        with open_file(path) as file:
            return key_of(name, hashlib.file_digest(file, xxhash.xxh3_128).digest())  # type: ignore[call-overload]
    except (OSError, DataError):
        return b""  # `open_image` says why.


class _Loaded(NamedTuple):
    key: bytes
    digest: int
    resized: np.ndarray


class ImageFolder:
    def __init__(
        self, images: Sequence[CaptionedImage], places: ImagePlaces, options: dict[str, Any]
    ) -> None:
        self._places, self.settings = places, options
        self.images: Sequence[CaptionedImage]
        self.images, absent = places.locate(images)
        self.names = places.names
        self._sizes: dict[int, int] = {}
        for position, image in enumerate(self.images):
            try:
                if position not in absent:
                    self._sizes[position] = file_holding(self._path(position)).stat().st_size
            except OSError as error:  # A dangling link
                absent[position] = f"{image.place}: {error.filename}: {error.strerror}"
        self.missing = [absent[position] for position in sorted(absent)]

    def stamp(self) -> str:
        return key_of(*(key_of(self.images[at].file, size) for at, size in self._sizes.items())).hex()

    def start(self) -> dict[str, Any]:
        self._extractor = load_extractor(self.settings)
        self._extractor.extract([Image.new("RGB", (64, 64))])  # Wrong options fail here, before any writing.
        return self._extractor.description

    def other_problems(self) -> list[str]:
        with ThreadPoolExecutor(THREADS) as pool:
            problems = track(
                pool.map(self._problem, self._sizes), "Checking the other images", len(self._sizes)
            )
            return [problem for problem in problems if problem]

    def _problem(self, position: int) -> str | None:
        try:
            open_image(self._path(position))
        except DataError as error:
            return f"{self.images[position].place}: {error}"
        return None

    def read(self, positions: Sequence[int], stored: Container[bytes]) -> Iterator[Found | str]:
        # The last bits of a network's output can depend on its batch, so batches depend on position alone.
        present = (position for position in positions if position in self._sizes)
        with ThreadPoolExecutor(THREADS) as pool:
            waiting: dict[int, Future[_Loaded]] = {}
            for _, group in groupby(present, lambda position: position // BATCH_SIZE):
                batch = list(group)
                keys = list(pool.map(self._key, batch)) if stored else []
                if keys and all(key in stored for key in keys):
                    for position, key in zip(batch, keys, strict=True):
                        yield Found(position, key, None, self.images[position].place)
                    continue
                loading = {position: pool.submit(self._load, position) for position in batch}
                yield from self._encode(waiting)  # The next batch loads meanwhile.
                waiting = loading
            yield from self._encode(waiting)

    def _path(self, position: int) -> Path:
        return self._places.path(self.images[position].file)

    def _key(self, position: int) -> bytes:
        return file_key(self.images[position].file, self._path(position))

    def _load(self, position: int) -> _Loaded:
        key, picture = self._key(position), open_image(self._path(position))
        return _Loaded(key, picture_digest(picture), self._extractor.resize(picture))

    def _encode(self, batch: dict[int, Future[_Loaded]]) -> Iterator[Found | str]:
        loaded = {}
        for position, loading in batch.items():
            try:
                loaded[position] = loading.result()
            except DataError as error:
                yield f"{self.images[position].place}: {error}"
        encoded = self._extractor.encode([each.resized for each in loaded.values()]) if loaded else []
        for (position, each), features in zip(loaded.items(), encoded, strict=True):
            yield Found(position, each.key, features, self.images[position].place, each.digest)
