"""The extra fields that a user gives with a new picture, held to the types that the model was trained on."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from datamodules.errors import DataError
from datamodules.io.paths import user_path
from datamodules.store.extras import ExtraField


def describe_fields(extras: Mapping[str, Any], stored: Mapping[str, ExtraField]) -> dict[str, Any]:
    """The type and shape of each of one image's own fields, as plain values. None is a length that varies."""
    arrays = {name: np.asarray(value) for name, value in extras.items() if not isinstance(value, list)}
    return {
        name: {
            "dtype": "str" if array.dtype.kind == "U" else array.dtype.name,
            "shape": list(stored[name].shape) if name in stored else [None] * array.ndim,
        }
        for name, array in arrays.items()
    }


def given_fields(given: Mapping[str, Any], described: Mapping[str, Any]) -> dict[str, Any]:
    """Text may stand for a number, and the path of a .npy file for an array."""
    for name in given.keys() - described.keys():
        known = f"only {', '.join(described)}" if described else "none"
        raise DataError(f"The model's training images have no field {name!r}. They have {known}.")
    return {name: _converted(name, value, **described[name]) for name, value in given.items()}


def _converted(name: str, value: Any, dtype: str, shape: list[int | None]) -> Any:
    if dtype == "str":
        if not isinstance(value, str):
            raise DataError(f"The field {name} must be text, not {value!r:.60}.")
        return value
    numbers = "finite number" if np.dtype(dtype).kind == "f" else "whole number"
    lengths = " × ".join(str(length or "N") for length in shape)
    wanted = f"an array or a .npy file of {lengths} {numbers}s" if shape else f"a {numbers}"
    try:
        is_path = shape and isinstance(value, str | os.PathLike)
        array = np.asarray(np.load(user_path(value), allow_pickle=False) if is_path else value)
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        fits = all(length in (None, own) for length, own in zip(shape, array.shape, strict=True))
        is_rounded = converted.dtype.kind != "f" and array.dtype.kind != "U" and (converted != array).any()
        if fits and np.isfinite(converted).all() and not is_rounded:
            return converted
    except OSError as error:
        raise DataError(f"The field {name}: {value} cannot be read: {error.strerror}.") from error
    except (ValueError, TypeError, OverflowError, EOFError):
        pass
    raise DataError(f"The field {name} must be {wanted}, not {value!r:.60}.")
