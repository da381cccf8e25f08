"""Parquet files, which may be tiny and still hold millions of long rows."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from datamodules.captions.columns import read_records
from datamodules.captions.fields import Described
from datamodules.captions.records import Mention
from datamodules.errors import DataError
from datamodules.io.text_files import check_unpacked_size

BYTES_PER_VALUE = 50  # What Python spends on one, however short it is.
BATCH_ROWS = 1024


def read_parquet(data: bytes, path: Path, described: Described) -> Iterator[Mention]:
    if not find_spec("pyarrow"):
        raise DataError(f"{path} is a Parquet file, which needs pyarrow. Install it: pip install pyarrow")
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        pictures = {column.path for column in file.schema if column.path.endswith(".bytes")}
        wanted = [column.path for column in file.schema if column.path not in pictures]
        unpacked = 0
        for size in _unpacked_sizes(data, file.metadata, wanted):
            check_unpacked_size(path, len(data), unpacked := unpacked + size, "Save it as JSON Lines")
        records = file.read(columns=wanted if pictures else None, use_threads=False).to_pylist()
    except DataError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise DataError(f"{path} is not a whole Parquet file ({error!s:.100}). Fetch it again.") from error
    return read_records(((f"{path}, row {at}", record) for at, record in enumerate(records, 1)), described)


def _unpacked_sizes(data: bytes, metadata: Any, wanted: list[str]) -> Iterator[int]:
    """First what the metadata tells, and then the text, of which a file stores each distinct value once."""
    import pyarrow.parquet

    groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
    chunks = [(at, group.column(n)) for at, group in enumerate(groups) for n in range(group.num_columns)]
    chunks = [(at, chunk) for at, chunk in chunks if chunk.path_in_schema in wanted]
    yield sum(BYTES_PER_VALUE * chunk.num_values + chunk.total_uncompressed_size for _, chunk in chunks)
    for at, chunk in chunks:
        if chunk.physical_type == "BYTE_ARRAY":
            column, is_delta = [chunk.path_in_schema], any("DELTA" in name for name in chunk.encodings)
            file = pyarrow.parquet.ParquetFile(  # pyarrow cannot read delta encodings as a dictionary.
                pyarrow.BufferReader(data), metadata=metadata, read_dictionary=None if is_delta else column
            )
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
