"""Folders, LMDBs or HDF5 files with one array for each image: NAME_att, and maybe NAME_fc and NAME_box."""

import logging
import re
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from datamodules.captions.records import CaptionedImage
from datamodules.errors import DataError
from datamodules.features.array_files import ArrayFile, arrays_in, read_array
from datamodules.features.feature_names import positions_by_name
from datamodules.features.hdf5 import hdf5_arrays, is_hdf5
from datamodules.features.record import Features, grid_boxes
from datamodules.features.source import FeatureSource, Found, key_of, sample_of
from datamodules.images.file_names import stem_of
from datamodules.images.pictures import upright_size
from datamodules.images.places import ImagePlaces

log = logging.getLogger(__name__)


class ArrayFolders(FeatureSource):
    def __init__(
        self, images: Sequence[CaptionedImage], folders: Sequence[Path], pictures: ImagePlaces | None
    ) -> None:
        self.images, self._pictures = images, pictures
        self._folders: dict[str, list[Path]] = {}
        self._arrays: list[tuple[str, ArrayFile]] = []
        for folder in folders:
            name = re.sub(r"\.(lmdb|h5|hdf5)$", "", folder.name)
            role = name.rpartition("_")[2] if name.endswith(("_fc", "_box")) else "att"
            own = list(
                hdf5_arrays(folder, role) if is_hdf5(folder) else ((role, each) for each in arrays_in(folder))
            )
            self._arrays += own
            for found in dict.fromkeys(role for role, _ in own) or [role]:
                self._folders.setdefault(found, []).append(folder)
        if "box" in self._folders and not pictures:
            log.info(
                "Leaving out the boxes, because they are in pixels and the images' sizes are unknown. Add "
                "--images to keep them."
            )
            del self._folders["box"]
        if not self._folders.keys() - {"box"}:
            raise DataError(f"--features {folders[0]} holds only boxes. Name the _att folder.")
        self.settings: dict[str, Any] = {"features": "+".join(sorted(self._folders))}
        self.missing: list[str] = []
        self.names: list[str] = []
        self._files = dict(self._find_files())

    def _find_files(self) -> Iterator[tuple[int, dict[str, ArrayFile]]]:
        by_name = positions_by_name(self.images)
        files: dict[tuple[int, str], list[ArrayFile]] = {}
        for role, path in self._arrays:
            self.names.append(path.stem)
            if (position := by_name.get(stem_of(path.stem))) is not None:
                files.setdefault((position, role), []).append(path)
        for position, image in enumerate(self.images):
            own = {role: files.get((position, role), []) for role in self._folders}
            role = next((role for role, paths in own.items() if len(paths) != 1), "")
            if not role:
                yield position, {role: paths[0] for role, paths in own.items()}
            elif own[role]:
                self.missing.append(
                    f"{image.place}: both {' and '.join(sorted(map(str, own[role])))} match this image"
                )
            else:
                where = self._folders[role][0]
                lacking = f"array for {image.id}" if where.is_file() else f"{image.id}.npz or .npy"
                self.missing.append(f"{image.place}: no {lacking} in {where}")

    def stamp(self) -> str:
        first = [files[role] for files in list(self._files.values())[:16] for role in sorted(files)]
        return key_of(list(self._files), [sample_of(path) for path in first]).hex()

    def read(self, positions: Sequence[int], stored: Container[bytes]) -> Iterator[Found | str]:
        for position in positions:
            if files := self._files.get(position):
                try:
                    features = self._features(files, self.images[position])
                except DataError as error:
                    yield str(error)
                else:
                    place = str(files.get("att") or files["fc"])
                    yield Found(position, xxhash.xxh3_128_digest(features.to_bytes()), features, place)

    def _features(self, files: dict[str, ArrayFile], image: CaptionedImage) -> Features:
        arrays = {role: read_array(path) for role, path in files.items()}
        try:
            regions, boxes = _as_regions(arrays["att"] if "att" in arrays else arrays["fc"].ravel())
            if "box" in arrays:
                boxes = self._as_fractions(arrays["box"], image)
            return Features.checked(regions, arrays["fc"].ravel() if "fc" in arrays else None, boxes)
        except DataError as error:
            raise DataError(f"{', '.join(map(str, files.values()))}: {error}") from None

    def _as_fractions(self, boxes: np.ndarray, image: CaptionedImage) -> np.ndarray | None:
        if boxes.ndim != 2 or boxes.shape[1] != 4:
            raise DataError(f"its boxes have the shape {boxes.shape}, not K×4")
        if boxes.max(initial=0) <= 1:
            return boxes
        size = upright_size(self._pictures.path(image.file)) if self._pictures else None
        return boxes / [*size, *size] if size else None


def _as_regions(array: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    while array.ndim > 2 and len(array) == 1:
        array = array[0]
    if array.ndim in (1, 2):
        return np.atleast_2d(array), None
    if array.ndim != 3 or not array.size:
        raise DataError(f"its shape is {array.shape}, not regions × width or rows × columns × width")
    if array.shape[0] > array.shape[2]:  # Channels first, as torch saves a map.
        array = array.transpose(1, 2, 0)
    return array.reshape(-1, array.shape[2]), grid_boxes(*array.shape[:2])
