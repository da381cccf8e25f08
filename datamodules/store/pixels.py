"""pixels/: each picture as the extractor was given it, without loss, for training an encoder.

The folder has a note and a format of its own, so adding it changes nothing else in a dataset.
"""

import io
from functools import cached_property
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
import xxhash
from PIL import Image

from datamodules.errors import DataError
from datamodules.io.atomic import write_json
from datamodules.store.reader import ShardReader, reader_of
from datamodules.store.shards import DONE, LMDB, read_note

FORMAT_VERSION = 1
PIXELS = "pixels"


def pixels_key(digest: int) -> bytes:
    """From a picture's entry in `Dataset.pictures`, so copies are stored once."""
    return int(digest).to_bytes(8)


def to_record(key: bytes, pixels: np.ndarray) -> bytes:
    """A checksum, then lossless WebP. More effort would save 7% of the space, in twice the time."""
    Image.fromarray(pixels).save(file := io.BytesIO(), "WEBP", lossless=True, method=0, quality=0)
    return xxhash.xxh3_64_digest(key + file.getvalue()) + file.getvalue()


def is_whole(key: bytes, record: bytes | bytearray) -> bool:
    return record[:8] == xxhash.xxh3_64_digest(key + record[8:])


def finish_pixels(dataset: Path, fingerprint: str) -> None:
    size = (dataset / PIXELS / LMDB).stat().st_size
    note = {"format_version": FORMAT_VERSION, "fingerprint": fingerprint, "bytes": size}
    write_json(dataset / PIXELS / DONE, note)


class StoredPixels:
    """Reads a dataset's pictures. It may be pickled or forked."""

    def __init__(self, dataset: Path, size: int) -> None:
        self.dataset, self.path, self.size = dataset, dataset / PIXELS / LMDB, size
        # Reading a mapped file past its end kills the process.
        if not self.path.is_file() or self.path.stat().st_size != size:
            raise self.damaged(f"{LMDB} does not have its {size:,} bytes")

    @staticmethod
    def of(dataset: Path, fingerprint: str) -> "StoredPixels | None":
        """None unless all the pictures are there."""
        note = read_note(dataset / PIXELS / DONE, FORMAT_VERSION)
        return StoredPixels(dataset, note["bytes"]) if note and note["fingerprint"] == fingerprint else None

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("dataset", "path", "size")}

    @cached_property
    def _reader(self) -> ShardReader:
        return reader_of(self.path)

    def read(self, digest: int) -> np.ndarray:
        """(height, width, 3) bytes."""
        try:
            record = self._reader.get(key := pixels_key(digest))
        except lmdb.Error as error:
            raise self.damaged(f"{LMDB} cannot be read ({error})") from error
        if record is None or not is_whole(key, record):
            raise self.damaged("an image has changed")
        return np.array(Image.open(io.BytesIO(record[8:]), formats=["WEBP"]))

    def damaged(self, reason: str) -> DataError:
        return DataError(
            f"{self.path.parent} is damaged: {reason}. Remove that folder, and run "
            f"`guidecap prepare {self.dataset} --store-images`."
        )
