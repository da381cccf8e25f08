"""One array from a .npy or .npz file. Its header is checked before its body is read; nothing is unpickled."""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from datamodules.errors import DataError
from datamodules.limits import MAX_NUMBERS_PER_IMAGE

ARRAY_NAMES = ("feat", "z", "features", "x")


def read_array(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file:
            if file.peek(2)[:2] != b"PK":
                return _read_npy(file)
            with zipfile.ZipFile(file) as archive, archive.open(_member(archive.namelist())) as member:
                return _read_npy(member)
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    except Exception as error:  # zipfile, zlib and numpy's header parser each raise their own kinds.
        raise DataError(f"{path}: not a whole .npy or .npz file ({error!s:.100})") from error


def _member(names: list[str]) -> str:
    known = [f"{name}.npy" for name in ARRAY_NAMES if f"{name}.npy" in names]
    if not known and len(names) != 1:
        raise DataError(f"it holds {', '.join(names):.200}; name the features' array feat")
    return (known or names)[0]


def _read_npy(file: IO[bytes]) -> np.ndarray:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.kind not in "fiu":
        raise DataError(f"it holds {dtype} values, not numbers (Python objects are never unpickled)")
    if math.prod(shape) > MAX_NUMBERS_PER_IMAGE:
        raise DataError(f"its shape is {shape}, past the limit of {MAX_NUMBERS_PER_IMAGE:,} numbers")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)
