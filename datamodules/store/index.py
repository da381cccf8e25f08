"""index.bin: for each image, where its features lie and what their checksum is."""

import hashlib
from collections.abc import Mapping

import numpy as np

from datamodules.store.manifest import FIELDS, IMAGES

INDEX_ROW = np.dtype([("shard", "<u4"), ("key", "V16"), ("checksum", "<u8")])
DIGEST = np.dtype("<u8")  # pictures.bin has one for each image.


def fingerprint_of(checksums: Mapping[str, str], index: np.ndarray) -> str:
    records = checksums[IMAGES] + checksums.get(FIELDS, "")
    return hashlib.sha256(records.encode() + index["checksum"].tobytes()).hexdigest()[:32]
