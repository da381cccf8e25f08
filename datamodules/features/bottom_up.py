"""Bottom-up TSV files: image_id, image_w, image_h, num_boxes, boxes, features. Streamed."""

import base64
import codecs
import logging
from collections.abc import Container, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from datamodules.captions.records import CaptionedImage
from datamodules.errors import DataError
from datamodules.features.feature_names import positions_by_name
from datamodules.features.record import Features, check_shape
from datamodules.features.source import FeatureSource, Found, key_of, sample_of
from datamodules.images.file_names import nearest_in_words, stem_of
from datamodules.limits import MAX_NUMBERS_PER_IMAGE
from datamodules.problems import listed

log = logging.getLogger(__name__)

COLUMNS = ("image_id", "image_w", "image_h", "num_boxes", "boxes", "features")
LONGEST_LINE = 6 * MAX_NUMBERS_PER_IMAGE  # Base64 takes 5⅓ bytes for each float32.


class BottomUpFiles(FeatureSource):
    def __init__(self, images: Sequence[CaptionedImage], files: Sequence[Path]) -> None:
        self.images, self.files = images, files
        self.settings: dict[str, Any] = {"features": "TSV"}
        self.missing: list[str] = []  # Known only once the files have been read.
        self.names: list[str] = []
        for path in files:
            if not any(line.count(b"\t") == 5 and b"\0" not in line for _, line in islice(_lines(path), 10)):
                raise DataError(
                    f"{path} is not a bottom-up TSV file: UTF-8, with the columns {', '.join(COLUMNS)}. "
                    "--features also takes a dataset, an HDF5 file, an LMDB, or a folder of arrays."
                )

    def stamp(self) -> str:
        return key_of(sorted(map(sample_of, self.files))).hex()

    def read(self, positions: Sequence[int], stored: Container[bytes]) -> Iterator[Found | str]:
        by_name, wanted = positions_by_name(self.images), set(positions)
        found: dict[int, tuple[bytes, str]] = {}
        broken: dict[int, str] = {}
        self.names, is_any_known = [], False
        for place, line in (item for path in self.files for item in _lines(path)):
            name = line[:300].partition(b"\t")[0].decode(errors="replace").strip('" ')
            position = by_name.get(stem_of(name.removesuffix(".0")))  # pandas may have made the ids floats.
            self.names.append(name)
            is_any_known |= position is not None
            if position is None or position not in wanted:
                continue
            key = xxhash.xxh3_128_digest(line)
            if position in found and found[position][0] == key:  # The published files repeat some rows.
                continue
            try:
                features = None if key in stored else _parse(line)
            except DataError as error:
                broken.setdefault(position, f"{place}: image {name}: {error}")
                continue
            if position in found:
                yield f"{place}: image {name} already has other features at {found[position][1]}"
            else:
                found[position] = key, place
                yield Found(position, key, features, place)
        if wanted and not is_any_known:
            nearest = nearest_in_words(str(self.images[0].id), self.names)
            raise DataError(f"No row of {self.files[0]} has the id of an image. {nearest}.")
        if spare := [problem for position, problem in broken.items() if position in found]:
            log.warning(
                "Ignoring these broken rows, because each of their images also has an intact row:\n%s",
                listed(spare),
            )
        for position in sorted(wanted - found.keys()):
            image = self.images[position]
            yield broken.get(position) or f"{image.place}: no row of features has the id {image.id}"


def _lines(path: Path) -> Iterator[tuple[str, bytes]]:
    with path.open("rb", buffering=2**20) as file:
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), b""), 1):
            if len(line) == LONGEST_LINE:
                raise DataError(
                    f"{path}, line {number}: longer than {LONGEST_LINE:,} bytes, the limit for a row."
                )
            if line := line.removeprefix(codecs.BOM_UTF8).strip():
                yield f"{path}, line {number}", line


def _parse(line: bytes) -> Features:
    fields = [field.strip(b'" ') for field in line.split(b"\t")]
    if len(fields) != len(COLUMNS):
        raise DataError(f"{len(fields)} columns instead of {len(COLUMNS)}; is the row cut short?")
    try:
        width, height, count = (int(float(field)) for field in fields[1:4])
    except (ValueError, OverflowError):
        raise DataError("image_w, image_h and num_boxes should be numbers") from None
    if min(width, height) < 1:
        raise DataError(f"its size is {width}×{height}")
    check_shape(count, 1)
    boxes, regions = _matrix(fields[4], count, "boxes"), _matrix(fields[5], count, "features")
    if boxes.shape[1] != 4:
        raise DataError(f"its boxes hold {boxes.size} numbers, not {count}×4")
    return Features.checked(regions, None, boxes / [width, height, width, height])


def _matrix(field: bytes, rows: int, column: str) -> np.ndarray:
    if field.startswith(b"b'"):  # As Python 3's csv module writes bytes.
        field = field[2:-1]
    try:
        data = base64.b64decode(field, validate=True)
    except ValueError:
        raise DataError(f"its {column} are not valid base64; is the row cut short?") from None
    if not data or len(data) % (4 * rows):
        raise DataError(f"its {column} hold {len(data):,} bytes, which is not {rows} rows of float32")
    return np.frombuffer(data, "<f4").reshape(rows, -1)
