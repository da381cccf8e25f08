"""The folders and containers that --images names, and which of their pictures each captioned image is."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from datamodules.captions.records import CaptionedImage
from datamodules.errors import DataError
from datamodules.images.file_names import AMBIGUOUS, MixedIndex, NameIndex, labelled, under
from datamodules.images.members import container_at, names_container
from datamodules.images.pictures import container_names, image_names, is_image_name
from datamodules.io.progress import track


class ImagePlaces:
    """With several folders, a picture's name begins with its folder's label."""

    def __init__(self, paths: Sequence[Path]) -> None:
        for path in paths:
            if not path.is_dir() and not (path.is_file() and names_container(path.name)):
                raise DataError(f"--images {path}: no such folder, tar file or Parquet file.")
        self._given = paths
        self.folders = labelled([path if path.is_dir() else path.parent for path in paths])
        self.labels = list(self.folders)
        self.names: list[str] = []  # Of every picture that `locate` saw.

    def __str__(self) -> str:
        return " or ".join(map(str, self._given))

    def _names_in(self, folder: Path, wanted: Sequence[str]) -> list[str]:
        given = [path for path in self._given if (path if path.is_dir() else path.parent).samefile(folder)]
        if not any(path.is_dir() for path in given):
            return [
                name for each in dict.fromkeys(path.name for path in given) for name in _members(folder, each)
            ]
        names = list(image_names(folder))
        # Listing a container takes long, so an archive that has been unpacked here is passed over.
        holders = [{part for part in name.split("/")[:-1] if names_container(part)} for name in wanted]
        plain = [name for name, own in zip(wanted, holders, strict=True) if not own]
        needs_all = bool(plain) and not any(map(NameIndex(names).matches, plain))
        if (named := set[str]().union(*holders)) or needs_all:
            containers = [each for each in container_names(folder) if needs_all or Path(each).name in named]
            for each in track(containers, "Listing the images", len(containers)):
                names += _members(folder, each)
        return names

    def _index(self, images: Sequence[CaptionedImage]) -> MixedIndex:
        wanted = [image.file for image in images]
        return MixedIndex({label: self._names_in(folder, wanted) for label, folder in self.folders.items()})

    def candidates(self, images: Sequence[CaptionedImage]) -> list[list[str]]:
        """The pictures that each image could be."""
        index = self._index(images)
        return [index.matches(image.file) for image in images]

    def path(self, name: str) -> Path:
        label = next((label for label in self.folders if name.startswith(under(label, ""))), None)
        return Path(name) if label is None else self.folders[label] / name.removeprefix(under(label, ""))

    def locate(self, images: Sequence[CaptionedImage]) -> tuple[list[CaptionedImage], dict[int, str]]:
        """The images under the names that they have here, and why some positions have none."""
        index = self._index(images)
        self.names = index.names
        folders, namesakes = set(map(_folder_of, self.names)), cache(index.matches)
        located, absent = [], {}
        claimed: dict[str, CaptionedImage] = {}
        for position, image in enumerate(images):
            matches, elsewhere = index.matches(image.file) or self._unlisted(image.file), []
            if not matches and _folder_of(image.file) not in folders:
                elsewhere = namesakes(image.file.rpartition("/")[2])[:10]
                matches = [
                    name for name in elsewhere if _is_renamed(_folder_of(image.file), _folder_of(name))
                ]
            if len(matches) != 1:
                reason = f"{AMBIGUOUS} {' or '.join(matches[:3])}" if matches else "is not"
                hint = (
                    f". If it is {elsewhere[0]}, give that folder as --images" if len(elsewhere) == 1 else ""
                )
                absent[position] = f"{image.place}: {image.file} {reason} in {self}{hint}"
            elif (first := claimed.setdefault(matches[0], image)) is not image:
                absent[position] = (
                    f"{image.place}: {image.file} is the same file as {first.file} ({first.place})"
                )
            located.append(image if position in absent else replace(image, file=matches[0]))
        return located, absent

    def _unlisted(self, name: str) -> list[str]:
        """A hidden file, or one with an unusual extension."""
        return [under(label, name) for label, folder in self.folders.items() if _lies_within(folder, name)]


def _members(folder: Path, container: str) -> list[str]:
    names = container_at(folder / container).numbers
    return [
        f"{container}/{name}"
        for name in names
        if container.lower().endswith(".parquet") or is_image_name(name)
    ]


def _folder_of(name: str) -> str:
    return name.rpartition("/")[0].rpartition("/")[2]


def _is_renamed(named: str, found: str) -> bool:
    """TextCaps says train/, and its archive holds train_images/."""
    first, second = (re.sub(r"images|[\W_]", "", name.lower()) for name in (named, found))
    return first == second


def _lies_within(folder: Path, name: str) -> bool:
    inside = not name.startswith("/") and ".." not in name.split("/")
    return inside and os.path.isfile(folder / name)  # noqa: PTH113 (Path.is_file raises on a long name)
