"""Works out what kind of features `--features` names."""

import re
from collections.abc import Sequence
from pathlib import Path

from datamodules.captions.records import CaptionedImage
from datamodules.errors import DataError
from datamodules.features.array_files import arrays_in, lmdb_at
from datamodules.features.array_folders import ArrayFolders
from datamodules.features.bottom_up import BottomUpFiles
from datamodules.features.hdf5 import is_hdf5
from datamodules.features.reused import HeldImages
from datamodules.features.source import FeatureSource
from datamodules.images.places import ImagePlaces
from datamodules.store.manifest import shard_folders


def open_imported(
    images: Sequence[CaptionedImage], paths: Sequence[Path], pictures: ImagePlaces | None
) -> FeatureSource:
    """The pictures serve only for drawing and for the boxes' scale, so an absent one is no problem."""
    images = pictures.locate(images)[0] if pictures else images
    found = list(dict.fromkeys(item for path in paths for item in _expanded(path)))
    is_table = [path.is_file() and not (lmdb_at(path) or is_hdf5(path)) for path in found]
    if all(is_table):
        return BottomUpFiles(images, found)
    if any(is_table):
        raise DataError("--features takes either TSV files or folders of arrays, not both.")
    return ArrayFolders(images, found, pictures)


def open_datasets(paths: Sequence[Path]) -> HeldImages | None:
    """None if the features are not those of datasets."""
    if not any(map(is_dataset, paths)):
        return None
    if other := next((path for path in paths if not is_dataset(path)), None):
        raise DataError(
            f"--features {other} is not a dataset, and cannot be mixed with those that are. Prepare it as a "
            "dataset first."
        )
    return HeldImages(paths)


def is_dataset(path: Path) -> bool:
    """Finished or not. Another program's folder of features may have a manifest.json too."""
    return bool(shard_folders(path))


def _expanded(path: Path) -> list[Path]:
    """TSV or HDF5 files, or folders and LMDBs with their siblings: NAME_att brings NAME_fc and NAME_box."""
    path = path.absolute()
    if path.is_dir() and not next(arrays_in(path), None):
        if tables := sorted(
            file for file in path.iterdir() if re.fullmatch(r"[^.].*\.tsv(\.\d+)?", file.name)
        ):
            return tables
        if files := sorted(file for file in path.iterdir() if re.fullmatch(r"[^.].*\.(h5|hdf5)", file.name)):
            return files
        inner = sorted(path.glob("*_att")) or sorted(path.glob("*_att.lmdb"))
        if len(inner) != 1:
            choice = f" Name one of {', '.join(folder.name for folder in inner)}." if inner else ""
            raise DataError(f"--features {path} holds no .tsv, .h5, .npz or .npy files, and no LMDB.{choice}")
        path = inner[0]
    name = re.sub(r"_(att|fc|box)(\.lmdb)?$", "", path.name)
    if path.exists() and name == path.name:
        return [path]
    endings = (".lmdb", "") if path.suffix == ".lmdb" else ("", ".lmdb")  # The form that was named is first.
    siblings = {
        role: path.with_name(f"{name}_{role}{ending}")
        for role in ("att", "fc", "box")
        for ending in reversed(endings)
        if path.with_name(f"{name}_{role}{ending}").exists()
    }
    if not path.exists() and (name != path.name or "att" not in siblings):
        raise DataError(f"--features {path}: no such file or folder.")
    return list(siblings.values())
