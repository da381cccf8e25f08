"""Features extracted from a folder of images."""

import hashlib
import os
import re
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cache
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
from datamodules.images.file_names import NameIndex
from datamodules.images.pictures import image_names, open_image, picture_digest
from datamodules.io.progress import track

THREADS = min(8, os.cpu_count() or 1)


def locate_images(
    images: Sequence[CaptionedImage], folder: Path
) -> tuple[list[CaptionedImage], dict[int, str]]:
    """The images under the names that they have in the folder, and why some positions have none."""
    if not folder.is_dir():
        raise DataError(f"--images {folder}: no such folder.")
    names = list(image_names(folder))
    index, folders = NameIndex(names), set(map(_folder_of, names))
    namesakes = cache(index.matches)
    located, absent = [], {}
    claimed: dict[str, CaptionedImage] = {}
    for position, image in enumerate(images):
        matches, elsewhere = index.matches(image.file), []
        if not matches and _lies_within(folder, image.file):  # A hidden file, or an unusual extension.
            matches = [image.file]
        if not matches and _folder_of(image.file) not in folders:
            elsewhere = namesakes(image.file.rpartition("/")[2])[:10]
            matches = [name for name in elsewhere if _is_renamed(_folder_of(image.file), _folder_of(name))]
        if len(matches) != 1:
            reason = f"could be {' or '.join(matches[:3])}" if matches else "is not"
            hint = f". If it is {elsewhere[0]}, give that folder as --images" if len(elsewhere) == 1 else ""
            absent[position] = f"{image.place}: {image.file} {reason} in {folder}{hint}"
        elif (first := claimed.setdefault(matches[0], image)) is not image:
            absent[position] = f"{image.place}: {image.file} is the same file as {first.file} ({first.place})"
        located.append(image if position in absent else replace(image, file=matches[0]))
    return located, absent


def _folder_of(name: str) -> str:
    return name.rpartition("/")[0].rpartition("/")[2]


def _is_renamed(named: str, found: str) -> bool:
    """TextCaps says train/, and its archive holds train_images/."""
    first, second = (re.sub(r"images|[\W_]", "", name.lower()) for name in (named, found))
    return first == second


def _lies_within(folder: Path, name: str) -> bool:
    inside = not name.startswith("/") and ".." not in name.split("/")
    return inside and os.path.isfile(folder / name)  # noqa: PTH113 (Path.is_file raises on a long name)


class _Loaded(NamedTuple):
    key: bytes
    digest: int
    resized: np.ndarray


class ImageFolder:
    def __init__(self, images: Sequence[CaptionedImage], folder: Path, options: dict[str, Any]) -> None:
        self.folder, self.settings = folder, options
        self.images: Sequence[CaptionedImage]
        self.images, absent = locate_images(images, folder)
        self._sizes: dict[int, int] = {}
        for position, image in enumerate(self.images):
            try:
                if position not in absent:
                    self._sizes[position] = (folder / image.file).stat().st_size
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
            open_image(self.folder / self.images[position].file)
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

    def _key(self, position: int) -> bytes:
        name = self.images[position].file
        try:
            with (self.folder / name).open("rb") as file:
                return key_of(name, hashlib.file_digest(file, xxhash.xxh3_128).digest())
        except OSError:
            return b""  # `open_image` says why.

    def _load(self, position: int) -> _Loaded:
        key, picture = self._key(position), open_image(self.folder / self.images[position].file)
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
