"""Copies a dataset to a node's own disk."""

import logging
import shutil
import time
from pathlib import Path

from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.io.atomic import atomic_file, remove_partial_files
from datamodules.io.lock import FolderInUse, FolderLock
from datamodules.store.manifest import MANIFEST
from datamodules.store.pixels import PIXELS
from datamodules.store.shards import DONE, LMDB

log = logging.getLogger(__name__)


def stage_dataset(source: Path, local_folder: Path, with_pixels: bool = False) -> Path:
    """The copy's path. Of many callers at once, one copies and the others wait for it."""
    manifest = (dataset := Dataset(source)).manifest
    names, label = list(manifest.sizes), f"guidecap-{manifest.fingerprint}-{manifest.format_version}"
    if with_pixels and dataset.stored_pixels:
        names, label = [*names, f"{PIXELS}/{LMDB}", f"{PIXELS}/{DONE}"], f"{label}-{PIXELS}"
    copy = Path(local_folder) / label
    while not _is_whole(copy):
        try:
            with FolderLock(copy):
                if not _is_whole(copy):
                    _copy(Path(source), copy, names)
                    Dataset(copy)
        except FolderInUse:
            time.sleep(0.25)
    return copy


def _is_whole(copy: Path) -> bool:
    try:
        Dataset(copy)
    except (DataError, FileNotFoundError):
        return False
    return True


def _copy(source: Path, copy: Path, names: list[str]) -> None:
    remove_partial_files(copy)
    for name in (MANIFEST, *names):
        (copy / name).unlink(missing_ok=True)
    needed, free = sum((source / name).stat().st_size for name in names), shutil.disk_usage(copy).free
    if needed > free:
        raise DataError(
            f"{copy.parent} has {free / 1e9:.2f} GB free, and {source} needs {needed / 1e9:.2f} GB. Free "
            "some space, choose another loader.local_folder, or leave that key out to read the dataset in "
            "place."
        )
    log.info("Copying %s (%.2f GB) to %s.", source, needed / 1e9, copy)
    for name in (*names, MANIFEST):
        with (source / name).open("rb") as original, atomic_file(copy / name) as file:
            shutil.copyfileobj(original, file, 2**24)
