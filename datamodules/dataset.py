"""A finished dataset folder, for reading."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
import xxhash

from datamodules.captions.records import SPLITS
from datamodules.errors import DataError
from datamodules.features.record import HEADER, Features
from datamodules.io.paths import user_path
from datamodules.store.extras import ExtraField, read_extra
from datamodules.store.index import DIGEST, INDEX_ROW, fingerprint_of
from datamodules.store.manifest import (
    FIELDS,
    IMAGES,
    INDEX,
    MANIFEST,
    PICTURES,
    Manifest,
    checksum_of,
    damaged,
)
from datamodules.store.pixels import StoredPixels
from datamodules.store.reader import ShardReader, reader_of
from datamodules.tokenizers import TOKENIZERS


@dataclass(frozen=True, slots=True)
class ImageRecord:
    id: int | str  # For COCO results files: the COCO id, else the caption file's own id, else the file name.
    file: str  # Relative to the image folder.
    split: str
    captions: tuple[str, ...]  # Empty for an image that is only to be captioned, or for a teacher to label.
    tokenised: tuple[str, ...]  # Each caption's words by the `letters` tokenizer, joined by spaces.

    def words(self, tokenizer: str) -> tuple[str, ...]:
        """Each caption's words, joined by spaces."""
        return self.tokenised if tokenizer == "letters" else tuple(map(TOKENIZERS[tokenizer], self.captions))


class Dataset:
    """Never writes or locks. It may be pickled or forked: each process opens the LMDB on its first read."""

    def __init__(self, path: str | Path) -> None:
        self.path = user_path(path).absolute()
        self.manifest = Manifest.read(user_path(path))
        # Reading a mapped file past its end kills the process.
        for name, size in self.manifest.sizes.items():
            if not (self.path / name).is_file():
                raise damaged(self.path, f"{name} is missing")
            if (actual := (self.path / name).stat().st_size) != size:
                raise damaged(self.path, f"{name} has {actual:,} bytes instead of {size:,}")
        for name, checksum in self.manifest.checksums.items():
            if checksum_of(self.path / name) != checksum:
                raise damaged(self.path, f"{name} has changed")
        self._index = np.fromfile(self.path / INDEX, INDEX_ROW)
        if fingerprint_of(self.manifest.checksums, self._index) != self.manifest.fingerprint:
            raise damaged(self.path, f"{MANIFEST} has changed")

    def __len__(self) -> int:
        return len(self._index)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("path", "manifest", "_index")}

    @cached_property
    def images(self) -> list[ImageRecord]:
        return json.loads((self.path / IMAGES).read_bytes(), object_hook=_image_record)

    @cached_property
    def fields(self) -> dict[str, ExtraField]:
        """The extra fields that `prepare --keep` stored, by name."""
        return {name: ExtraField.from_json(each) for name, each in self.manifest.fields.items()}

    def extras(self, index: int) -> dict[str, Any]:
        """An image's value of each field: a number, text or an array, or a list with one for each caption."""
        return {name: read_extra(self.path, self._extras[index][name]) for name in self.fields}

    @cached_property
    def _extras(self) -> list[dict[str, Any]]:
        return json.loads((self.path / FIELDS).read_bytes())

    @property
    def keys(self) -> list[bytes]:
        """Of the input that each image's features were made from."""
        return self._index["key"].tolist()

    @property
    def checksums(self) -> np.ndarray:
        """Of each image's features."""
        return self._index["checksum"]

    @cached_property
    def pictures(self) -> np.ndarray:
        """A digest of each image's pixels, or of its imported regions. Format 1 has only `checksums`."""
        known = PICTURES in self.manifest.checksums
        return np.fromfile(self.path / PICTURES, DIGEST) if known else self.checksums

    @cached_property
    def descriptions(self) -> np.ndarray:
        """A digest of each image's name and captions, which a resized or converted picture keeps."""
        texts = (json.dumps([Path(each.file).stem, sorted(each.captions)]).encode() for each in self.images)
        return np.fromiter(map(xxhash.xxh3_64_intdigest, texts), DIGEST)

    @cached_property
    def _readers(self) -> list[ShardReader]:
        return [reader_of(self.path / name) for name in self.manifest.shards]

    def indices(self, split: str) -> list[int]:
        """ "train" includes restval."""
        if split not in SPLITS:
            raise DataError(f"{split!r} is not a split. Use {', '.join(SPLITS)}.")
        wanted = ("train", "restval") if split == "train" else (split,)
        return [index for index, image in enumerate(self.images) if image.split in wanted]

    def features(self, index: int) -> Features:
        """Checked against their checksum on every read, which costs far less than the read."""
        record = self._record(index)
        if record is None or xxhash.xxh3_64_intdigest(record) != self.checksums[index].item():
            raise self._changed(index)
        return Features.from_bytes(record)

    @cached_property
    def stored_pixels(self) -> StoredPixels | None:
        return StoredPixels.of(self.path, self.manifest.fingerprint)

    def require_pixels(self) -> StoredPixels:
        if not self.stored_pixels:
            raise DataError(
                f"{self.path} has no stored images for the model's encoder to read. This adds them, and "
                f"extracts nothing again: guidecap prepare {self.path} --store-images"
            )
        return self.stored_pixels

    def pixels(self, index: int) -> np.ndarray:
        """(height, width, 3) bytes: the picture exactly as the extractor was given it."""
        return self.require_pixels().read(self.pictures[index].item())

    def stored_as(self, index: int) -> tuple[Path, bytes, tuple[int, ...]]:
        """The LMDB file and key of an image's features, with their number of regions and their two widths."""
        shard, key, _ = self._index[index].item()
        if len(header := self._record(index, HEADER.size) or b"") < HEADER.size:
            raise self._changed(index)
        return self.path / self.manifest.shards[shard], key, HEADER.unpack(header)[:3]

    def _record(self, index: int, length: int | None = None) -> bytearray | None:
        shard, key, _ = self._index[index].item()
        try:
            return self._readers[shard].get(key, length)
        except lmdb.Error as error:
            raise damaged(self.path, f"{self.manifest.shards[shard]} cannot be read ({error})") from error

    def _changed(self, index: int) -> DataError:
        return damaged(self.path, f"the features of {self.images[index].file} have changed")


def _image_record(fields: dict[str, Any]) -> ImageRecord:
    captions, tokenised = tuple(fields["captions"]), tuple(fields["tokenised"])
    return ImageRecord(fields["id"], fields["file"], fields["split"], captions, tokenised)
