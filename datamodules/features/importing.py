"""Works out what kind of features `--features` names."""

import re
from collections.abc import Sequence
from pathlib import Path

from datamodules.captions.records import CaptionedImage
from datamodules.errors import DataError
from datamodules.features.array_folders import ArrayFolders, arrays_in
from datamodules.features.bottom_up import BottomUpFiles
from datamodules.features.image_folder import locate_images
from datamodules.features.source import Source


def open_imported(
    images: Sequence[CaptionedImage], paths: Sequence[Path], image_folder: Path | None
) -> Source:
    if image_folder:  # Only for drawing and for the boxes' scale, so an absent image is no problem.
        images = locate_images(images, image_folder)[0]
    found = list(dict.fromkeys(item for path in paths for item in _expanded(path)))
    if all(path.is_file() for path in found):
        return BottomUpFiles(images, found)
    if any(path.is_file() for path in found):
        raise DataError("--features takes either TSV files or folders of arrays, not both.")
    return ArrayFolders(images, found, image_folder)


def _expanded(path: Path) -> list[Path]:
    """TSV files, or folders of arrays with their siblings: NAME_att brings NAME_fc and NAME_box."""
    path = path.absolute()
    if path.is_file():
        return [path]
    if path.is_dir() and not next(arrays_in(path), None):
        if tables := sorted(
            file for file in path.iterdir() if re.fullmatch(r"[^.].*\.tsv(\.\d+)?", file.name)
        ):
            return tables
        inner = sorted(path.glob("*_att"))
        if len(inner) != 1:
            choice = f" Name one of {', '.join(folder.name for folder in inner)}." if inner else ""
            raise DataError(f"--features {path} holds no .tsv, .npz or .npy files.{choice}")
        path = inner[0]
    name = re.sub(r"_(att|fc|box)$", "", path.name)
    if path.is_dir() and name == path.name:
        return [path]
    if not path.is_dir() and (name != path.name or not path.with_name(f"{name}_att").is_dir()):
        raise DataError(f"--features {path}: no such file or folder.")
    return [folder for part in ("att", "fc", "box") if (folder := path.with_name(f"{name}_{part}")).is_dir()]
