"""fields.json and arrays.bin: the extra fields that a dataset keeps beside its captions and features."""

import io
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self

import numpy as np
import xxhash

from datamodules.io.atomic import atomic_file
from datamodules.store.manifest import ARRAYS, FIELDS, damaged


@dataclass(frozen=True)
class ExtraField:
    per: Literal["image", "caption"]
    kind: Literal["number", "text", "array"]
    dtype: str | None = None  # numpy's name for the type of a number or an array
    shape: tuple[int | None, ...] = ()  # Of one array, with None for an axis whose length varies.

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(fields["per"], fields["kind"], fields["dtype"], tuple(fields["shape"]))


def write_extras(folder: Path, images: Iterable[Mapping[str, Any]]) -> None:
    """An array goes to arrays.bin in .npy form, and fields.json has its place and checksum."""
    with atomic_file(folder / ARRAYS) as arrays, atomic_file(folder / FIELDS) as file:
        for number, extras in enumerate(images):
            record = json.dumps(extras, sort_keys=True, default=lambda array: _append(array, arrays))
            file.write((b",\n" if number else b"[\n") + record.encode())
        file.write(b"\n]\n")


def _append(array: np.ndarray, file: BinaryIO) -> dict[str, int]:
    np.save(content := io.BytesIO(), array.copy(order="C"), allow_pickle=False)
    start, data = file.tell(), content.getvalue()
    return {"start": start, "size": file.write(data), "checksum": xxhash.xxh3_64_intdigest(data)}


def read_extra(folder: Path, stored: Any) -> Any:
    """The value that an entry of fields.json stands for."""
    if isinstance(stored, list):
        return [read_extra(folder, each) for each in stored]
    if not isinstance(stored, dict):
        return stored
    with (folder / ARRAYS).open("rb") as file:
        file.seek(stored["start"])
        data = file.read(stored["size"])
    if xxhash.xxh3_64_intdigest(data) != stored["checksum"]:
        raise damaged(folder, f"{ARRAYS} has changed")
    return np.load(io.BytesIO(data), allow_pickle=False)
