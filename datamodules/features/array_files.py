"""Arrays in a folder, an LMDB or an HDF5 file. A header is checked first, and nothing is unpickled."""

import io
import math
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import lmdb
import numpy as np
from numpy.lib import format as npy

from datamodules.errors import DataError
from datamodules.features.hdf5 import Hdf5Array
from datamodules.limits import MAX_NUMBERS_PER_IMAGE
from datamodules.store.reader import ShardReader, reader_of

ARRAY_NAMES = ("feat", "z", "features", "x")
LMDB_MAGIC = 0xBEEFC0DE.to_bytes(4, "little")


@dataclass(frozen=True, slots=True)
class StoredArray:
    """A file's content, kept in an LMDB under the file's name, as ImageCaptioning.pytorch packs a folder."""

    reader: ShardReader
    key: bytes

    @property
    def stem(self) -> str:
        return self.key.decode(errors="replace")

    def open(self, _mode: str) -> IO[bytes]:
        return io.BytesIO(self.reader.get(self.key) or b"")

    def __str__(self) -> str:
        return f"{self.reader.path}, key {self.stem}"


ArrayFile = Path | StoredArray | Hdf5Array


def lmdb_at(path: Path) -> Path | None:
    """The data file, if the path is an LMDB's file or its folder."""
    if not (path := path / "data.mdb" if path.is_dir() else path).is_file():
        return None
    with path.open("rb") as file:
        return path if file.read(20)[16:] == LMDB_MAGIC else None


def arrays_in(place: Path) -> Iterator[ArrayFile]:
    if data := lmdb_at(place):
        reader = reader_of(data)
        try:
            yield from (StoredArray(reader, key) for key in reader.all_keys())
        except lmdb.Error as error:
            raise DataError(f"{place} is not a complete LMDB ({error}). Copy it again.") from error
    else:
        yield from (p for p in place.iterdir() if p.suffix.lower() in (".npz", ".npy") and p.name[0] != ".")


def read_array(path: ArrayFile, kinds: str = "fiu") -> np.ndarray:
    try:
        if isinstance(path, Hdf5Array):
            return _read_hdf5(path, kinds)
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
            file.seek(0)
            if not is_zip:
                return _read_npy(file, kinds)
            with zipfile.ZipFile(file) as archive, archive.open(_member(archive.namelist())) as member:
                return _read_npy(member, kinds)
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    except Exception as error:  # zipfile, zlib and numpy's header parser each raise their own kinds.
        kind = "HDF5 array" if isinstance(path, Hdf5Array) else ".npy or .npz file"
        raise DataError(f"{path}: not a complete {kind} ({error!s:.100})") from error


def _member(names: list[str]) -> str:
    known = [f"{name}.npy" for name in ARRAY_NAMES if f"{name}.npy" in names]
    if not known and len(names) != 1:
        raise DataError(
            f"it holds several arrays ({', '.join(names):.200}); save the features under the name `feat`"
        )
    return (known or names)[0]


def _read_npy(file: IO[bytes], kinds: str) -> np.ndarray:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    _check_header(shape, dtype, kinds)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _read_hdf5(array: Hdf5Array, kinds: str) -> np.ndarray:
    stored = array.file[array.name]
    _check_header(stored.shape if array.row is None else stored.shape[1:], stored.dtype, kinds)
    return np.asarray(stored[() if array.row is None else array.row])


def _check_header(shape: tuple[int, ...], dtype: np.dtype, kinds: str) -> None:
    if dtype.kind not in kinds:
        raise DataError(f"it holds {dtype} values, not numbers (Python objects are never unpickled)")
    if math.prod(shape) > MAX_NUMBERS_PER_IMAGE:
        raise DataError(f"its shape is {shape}, past the limit of {MAX_NUMBERS_PER_IMAGE:,} numbers")
