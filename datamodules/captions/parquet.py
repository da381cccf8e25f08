"""Parquet files, which may be tiny and still hold millions of long rows."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from datamodules.captions.columns import Columns, read_records, without_row_ids
from datamodules.captions.fields import Described
from datamodules.captions.records import CaptionedImage, Mention
from datamodules.errors import DataError
from datamodules.images.members import container_at
from datamodules.images.parquet_pictures import ParquetPictures, opened_parquet, picture_leaves
from datamodules.io.text_files import check_unpacked_size

BYTES_PER_VALUE = 50  # What Python spends on one, however short it is.
BATCH_ROWS = 1024


def read_parquet(
    data: bytes | None, path: Path, described: Described, label: str | None = None, for_pictures: bool = False
) -> Iterator[Mention]:
    """Reads from `path` if there is no `data`. A file with a `label` may hold its images' pictures.

    With `for_pictures` those are wanted. Otherwise an image is known by its picture only if it has no name.
    """
    with opened_parquet(path, data) as file:
        pictures = picture_leaves(file)
        wanted = [column.path for column in file.schema if column.path not in pictures]
        packed, unpacked = len(data) if data else path.stat().st_size, 0
        for size in _unpacked_sizes(data, path, file.metadata, wanted):
            check_unpacked_size(path, packed, unpacked := unpacked + size, "save it as JSON Lines")
        rows = file.read(columns=wanted if pictures else None, use_threads=False).to_pylist()
    records = {f"{path}, row {at}": record for at, record in enumerate(rows, 1)}
    container = container_at(path) if label and pictures and data is None else None
    if not (label and isinstance(container, ParquetPictures) and container.columns):
        return without_row_ids(read_records(records.items(), described))
    column = _picture_column(list(container.columns), described, path)
    members = {}
    for (place, record), (member, name) in zip(records.items(), container.columns[column], strict=True):
        members[place], record[column] = member, name or f"{label}/{member}"
    named = Columns.named(list(rows[0]), described)
    if (described.image or "").startswith(f"{column}.") or not (described.image or named.file):
        described = replace(described, image=column)

    def with_picture(image: CaptionedImage) -> CaptionedImage:
        file = f"{label}/{members[image.place]}"
        if for_pictures or image.id == file:
            return replace(image, file=file, picture=path / members[image.place], given_name=image.file)
        return replace(image, file=str(image.id)) if image.file == file else image

    mentions = without_row_ids(read_records(records.items(), described))
    return (each if isinstance(each, str) else with_picture(each) for each in mentions)


def _picture_column(columns: list[str], described: Described, path: Path) -> str:
    if (given := (described.image or "").partition(".")[0]) in columns:
        return given
    if len(columns) > 1 and "image" not in columns:
        raise DataError(
            f"{path}: the images could be in the column {' or '.join(columns)}. Choose with --image-field."
        )
    return columns[0] if len(columns) == 1 else "image"


def _unpacked_sizes(data: bytes | None, path: Path, metadata: Any, wanted: list[str]) -> Iterator[int]:
    """First what the metadata tells, and then the text, of which a file stores each distinct value once."""
    groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
    chunks = [(at, group.column(n)) for at, group in enumerate(groups) for n in range(group.num_columns)]
    chunks = [(at, chunk) for at, chunk in chunks if chunk.path_in_schema in wanted]
    yield sum(BYTES_PER_VALUE * chunk.num_values + chunk.total_uncompressed_size for _, chunk in chunks)
    for at, chunk in chunks:
        if chunk.physical_type == "BYTE_ARRAY":
            column, is_delta = [chunk.path_in_schema], any("DELTA" in name for name in chunk.encodings)
            as_dictionary = None if is_delta else column  # pyarrow cannot read delta encodings as one.
            with opened_parquet(path, data, metadata=metadata, read_dictionary=as_dictionary) as file:
                for batch in file.iter_batches(BATCH_ROWS, [at], column, use_threads=False):
                    yield sum(map(_repeated_bytes, batch.columns))


def _repeated_bytes(array: Any) -> int:
    import pyarrow.compute

    if pyarrow.types.is_struct(array.type):
        return sum(map(_repeated_bytes, array.flatten()))
    if pyarrow.types.is_nested(array.type):
        return _repeated_bytes(array.values)
    if not pyarrow.types.is_dictionary(array.type):
        return array.nbytes
    return (
        pyarrow.compute.sum(pyarrow.compute.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    )
