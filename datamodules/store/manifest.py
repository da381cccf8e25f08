"""manifest.json, which is written last: a dataset is finished exactly when it has one."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from datamodules.errors import DataError
from datamodules.io.atomic import write_json

FORMAT_VERSION = 3  # 2 had no extra fields. 1 had no digests of the pictures either.
MANIFEST = "manifest.json"
IMAGES = "images.json"
INDEX = "index.bin"
PICTURES = "pictures.bin"
FIELDS = "fields.json"
ARRAYS = "arrays.bin"
FEATURES = "features"


@dataclass(frozen=True)
class Manifest:
    format_version: int
    fingerprint: str  # Of the images' records, extra fields and features, however they were sharded.
    region_width: int
    pooled_width: int
    max_regions: int
    extractor: dict[str, Any] | None
    images_folder: str | None
    splits: dict[str, int]
    settings: dict[str, Any]  # The options and the inputs' digests, to recognise the same command again.
    inputs: dict[str, str]
    shards: list[str]  # Each LMDB file, relative to the dataset.
    sizes: dict[str, int]
    checksums: dict[str, str]
    skipped: int
    fields: dict[str, dict[str, Any]] = field(default_factory=dict)  # Each is an ExtraField.
    # Where there are several, by their labels. `images_folder` then holds a link to each.
    image_folders: dict[str, str] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        write_json(folder / MANIFEST, asdict(self))

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / MANIFEST).is_file():
            raise DataError(_why_no_manifest(folder))
        try:
            fields = json.loads((folder / MANIFEST).read_bytes())
            if fields["format_version"] <= FORMAT_VERSION:
                return cls(**fields)
        except (ValueError, TypeError, KeyError, RecursionError):
            if not shard_folders(folder):
                raise DataError(f"{folder} is not a dataset: its {MANIFEST} is not guidecap's.") from None
            raise damaged(folder, f"{MANIFEST} cannot be read") from None
        raise DataError(
            f"{folder} has dataset format {fields['format_version']}, and this guidecap reads up to "
            f"{FORMAT_VERSION}. Upgrade guidecap."
        )


def shard_folders(folder: Path) -> list[Path]:
    """They show that `prepare` has worked in the folder."""
    return [path for path in folder.glob(f"{FEATURES}/*/") if re.fullmatch(r"\d+-of-\d+", path.name)]


def _why_no_manifest(folder: Path) -> str:
    if not folder.exists():
        return f"{folder}: no such dataset. Make one with `guidecap prepare`."
    if not (begun := shard_folders(folder)):
        return f"{folder} is not a dataset: it has no {MANIFEST}. Make one with `guidecap prepare`."
    done = len(list(folder.glob(f"{FEATURES}/*/done.json")))
    shards = begun[0].name.rpartition("-")[2]
    state = "" if shards == "1" else f" ({done} of {shards} shards are done)"
    return f"{folder} is unfinished{state}. Run the same `guidecap prepare` command again to finish it."


def damaged(folder: Path, reason: str) -> DataError:
    return DataError(f"{folder} is damaged: {reason}. Copy it again, or remove it and prepare it again.")


def checksum_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
