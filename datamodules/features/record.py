"""One image's features, and their bytes in the store."""

import struct
from dataclasses import dataclass
from typing import Self

import numpy as np

from datamodules.errors import DataError
from datamodules.limits import MAX_NUMBERS_PER_IMAGE, MAX_REGIONS, MAX_WIDTH

HEADER = struct.Struct("<4I")  # regions, region width, pooled width, boxes


@dataclass(frozen=True)
class Features:
    """What an image encoder made of one image.

    Attributes:
        regions: A vector for each region, (regions, region width), stored as float16. A grid goes row by row.
        pooled: One vector for the whole image, (pooled width,), stored as float16.
        boxes: Each region's x0, y0, x1 and y1 as fractions of the original upright image, (regions, 4).
    """

    regions: np.ndarray
    pooled: np.ndarray
    boxes: np.ndarray | None

    @classmethod
    def checked(cls, regions: np.ndarray, pooled: np.ndarray | None, boxes: np.ndarray | None) -> Self:
        """In the stored types, with the regions' mean for a missing global vector. May raise DataError."""
        check_shape(*regions.shape)
        if boxes is not None and (boxes.shape != (len(regions), 4) or not np.isfinite(boxes).all()):
            raise DataError(f"its boxes are not {len(regions)}×4 finite numbers")
        with np.errstate(over="ignore", invalid="ignore"):
            pooled = regions.mean(axis=0, dtype=np.float32) if pooled is None else pooled
            check_shape(1, len(pooled))
            regions, pooled = regions.astype(np.float16), pooled.astype(np.float16)
        if not (np.isfinite(regions).all() and np.isfinite(pooled).all()):
            raise DataError("its features hold NaN, infinity or numbers beyond half precision (±65,504)")
        return cls(regions, pooled, None if boxes is None else boxes.astype(np.float32).clip(0, 1))

    def to_bytes(self) -> bytes:
        boxes = np.empty((0, 4), np.float32) if self.boxes is None else self.boxes
        header = HEADER.pack(*self.regions.shape, len(self.pooled), len(boxes))
        return b"".join((header, boxes.tobytes(), self.regions.tobytes(), self.pooled.tobytes()))

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> Self:
        """Views of `data`, not copies."""
        count, width, _, box_count = HEADER.unpack_from(data)
        boxes = np.frombuffer(data, "<f4", box_count * 4, HEADER.size).reshape(-1, 4)
        numbers = np.frombuffer(data, "<f2", offset=HEADER.size + boxes.nbytes)
        regions, pooled = numbers[: count * width], numbers[count * width :]
        return cls(regions.reshape(count, width), pooled, boxes if box_count else None)


def check_shape(regions: int, width: int) -> None:
    if (
        not (1 <= regions <= MAX_REGIONS and 1 <= width <= MAX_WIDTH)
        or regions * width > MAX_NUMBERS_PER_IMAGE
    ):
        raise DataError(
            f"it has {regions:,} regions of width {width:,}; the limits are 1 to {MAX_REGIONS:,} regions, "
            f"width {MAX_WIDTH:,}, and {MAX_NUMBERS_PER_IMAGE:,} numbers in all"
        )


def grid_boxes(rows: int, columns: int) -> np.ndarray:
    y, x = np.divmod(np.arange(rows * columns), columns)
    return np.stack([x / columns, y / rows, (x + 1) / columns, (y + 1) / rows], axis=1)
