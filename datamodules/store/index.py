"""index.bin: for each image, where its features lie and what their checksum is."""

import hashlib

import numpy as np

INDEX_ROW = np.dtype([("shard", "<u4"), ("key", "V16"), ("checksum", "<u8")])
DIGEST = np.dtype("<u8")  # pictures.bin has one for each image.


def fingerprint_of(images_checksum: str, index: np.ndarray) -> str:
    return hashlib.sha256(images_checksum.encode() + index["checksum"].tobytes()).hexdigest()[:32]
