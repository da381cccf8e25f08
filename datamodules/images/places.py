"""The folders that --images names, and which of their pictures each captioned image is."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from datamodules.captions.records import CaptionedImage
from datamodules.errors import DataError
from datamodules.images.file_names import MixedIndex, labelled, under
from datamodules.images.pictures import image_names


class ImagePlaces:
    """With several folders, a picture's name begins with its folder's label."""

    def __init__(self, paths: Sequence[Path]) -> None:
        for path in paths:
            if not path.is_dir():
                raise DataError(f"--images {path}: no such folder.")
        self.folders = labelled(paths)
        self.names: list[str] = []  # Of every picture that `locate` saw.

    def __str__(self) -> str:
        return " or ".join(map(str, self.folders.values()))

    def path(self, name: str) -> Path:
        label = next((label for label in self.folders if name.startswith(under(label, ""))), None)
        return Path(name) if label is None else self.folders[label] / name.removeprefix(under(label, ""))

    def locate(self, images: Sequence[CaptionedImage]) -> tuple[list[CaptionedImage], dict[int, str]]:
        """The images under the names that they have here, and why some positions have none."""
        index = MixedIndex({label: list(image_names(folder)) for label, folder in self.folders.items()})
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
                reason = f"could be {' or '.join(matches[:3])}" if matches else "is not"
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


def _folder_of(name: str) -> str:
    return name.rpartition("/")[0].rpartition("/")[2]


def _is_renamed(named: str, found: str) -> bool:
    """TextCaps says train/, and its archive holds train_images/."""
    first, second = (re.sub(r"images|[\W_]", "", name.lower()) for name in (named, found))
    return first == second


def _lies_within(folder: Path, name: str) -> bool:
    inside = not name.startswith("/") and ".." not in name.split("/")
    return inside and os.path.isfile(folder / name)  # noqa: PTH113 (Path.is_file raises on a long name)
