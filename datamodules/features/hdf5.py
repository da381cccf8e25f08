"""The arrays of an HDF5 file, each of which is read only when it is wanted."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from datamodules.errors import DataError

SIGNATURE = b"\x89HDF\r\n\x1a\n"
ROLES = {  # In order of preference.
    **dict.fromkeys(("features", "feature", "feats", "feat", "att", "regions", "grids", "grid"), "att"),
    **dict.fromkeys(("boxes", "box", "bboxes", "bbox", "bb"), "box"),
    **dict.fromkeys(("fc", "pooled", "global"), "fc"),
}
ROLE = "|".join(ROLES)
IDS = ("image_ids", "image_id", "img_ids", "ids", "id", "file_names", "filenames", "names")
STACKED = re.compile(rf"(?:(?:image|img|roi)_)?({ROLE})(?:_feats|_features)?")
LAYOUTS = (  # 42_features, 42/features, features/42
    re.compile(rf"(?:.*/)?(?P<id>[^/]+?)[_/](?P<word>{ROLE})(?:_feats|_features)?"),
    re.compile(rf"(?:.*/)?(?P<word>{ROLE})/(?P<id>[^/]+)"),
)


@dataclass(frozen=True, slots=True)
class Hdf5Array:
    path: Path
    file: Any  # The open h5py.File
    name: str
    stem: str  # The image's id or name.
    row: int | None = None  # If the array has all the images along its first axis.

    def __str__(self) -> str:
        return f"{self.path}, {self.name}" + ("" if self.row is None else f"[{self.row}]")


def is_hdf5(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(520)
    return SIGNATURE in (start[:8], start[512:])  # MATLAB writes a header of its own first.


def hdf5_arrays(path: Path, role: str) -> Iterator[tuple[str, Hdf5Array]]:
    """Each array with its role: att, fc or box. One that is named by an id alone has the given `role`."""
    if not find_spec("h5py"):
        raise DataError(f"{path} is an HDF5 file, which needs h5py. Install it: pip install h5py")
    import h5py

    try:
        file = h5py.File(path, "r", locking=False)  # Many cluster filesystems have no locks.
        names: list[str] = []
        file.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
        found = [each for name in names for each in _arrays_named(name, path, file)]
    except (OSError, RuntimeError, KeyError) as error:
        raise DataError(f"{path} is not a complete HDF5 file ({error!s:.100}). Copy it again.") from error
    # A file may have both 42_features and 42_grids, and then the first is used.
    words = {word for word, _ in found}
    best = {ROLES[word]: word for word in reversed(ROLES) if word in words}
    for word, array in found:
        if word in best.values():
            yield ROLES[word], array
        elif not word and role not in best:
            yield role, array


def _arrays_named(name: str, path: Path, file: Any) -> Iterator[tuple[str, Hdf5Array]]:
    """With the word that says what they are, or "" if there is none."""
    group, _, own = name.rpartition("/")
    if stacked := STACKED.fullmatch(own):
        beside = (file[group or "/"].get(key) for key in IDS)
        if (ids := next((each for each in beside if getattr(each, "ndim", 0) == 1), None)) is not None:
            if file[name].shape[:1] != ids.shape:
                raise DataError(
                    f"{path}: {name} has the shape {file[name].shape}, but there are {len(ids):,} image ids."
                )
            for row, each in enumerate(ids[()].tolist()):
                stem = each.decode(errors="replace") if isinstance(each, bytes) else str(each)
                yield stacked[1], Hdf5Array(path, file, name, stem.removesuffix(".0"), row)
            return
        if not group:
            raise DataError(
                f"{path} does not say which image each row of {name} belongs to. "
                "Add an array named image_ids beside it."
            )
    match = next(filter(None, (layout.fullmatch(name) for layout in LAYOUTS)), None)
    yield (
        (match["word"], Hdf5Array(path, file, name, match["id"]))
        if match
        else ("", Hdf5Array(path, file, name, own))
    )
