"""The pictures inside a Parquet file, as Hugging Face's datasets store them."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from typing import Any

import xxhash

from datamodules.errors import DataError
from datamodules.images.container import Container
from datamodules.images.tar_shard import member_name

# A column of plain bytes under another name may be anything, even text.
BARE_COLUMNS = ("image", "img", "image_bytes", "image_data", "picture", "photo", "jpg", "jpeg", "png", "webp")
PICTURES_PER_READ = 16
MEMBER = re.compile(r"\.parquet/[^/]+-([0-9a-f]{16})(?:-\d+)?(?:/|$)", re.IGNORECASE)


@contextmanager
def opened_parquet(path: Path, content: bytes | None = None, **options: Any) -> Iterator[Any]:
    """A pyarrow ParquetFile that reads a page at a time, rather than a whole column."""
    if not find_spec("pyarrow"):
        raise DataError(f"{path} is a Parquet file, which needs pyarrow. Install it: pip install pyarrow")
    import pyarrow.parquet

    try:
        with (
            pyarrow.OSFile(str(path)) if content is None else pyarrow.BufferReader(content) as source,
            pyarrow.parquet.ParquetFile(source, buffer_size=2**20, pre_buffer=False, **options) as file,
        ):
            yield file
    except DataError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise DataError(
            f"{path} is not a complete Parquet file ({error!s:.100}). Download or copy it again."
        ) from error


def picture_leaves(file: Any) -> list[str]:
    """The dotted paths of the columns that are made for pictures."""
    return [
        column.path
        for column in file.schema
        if column.path.endswith(".bytes") or (column.path.lower() in BARE_COLUMNS and _is_binary(column))
    ]


def _is_binary(column: Any) -> bool:
    return bool(column.physical_type == "BYTE_ARRAY" and column.logical_type.type == "NONE")


class ParquetPictures(Container):
    """A picture of the column `image` is the member image-DIGEST, or image-DIGEST/cat.jpg with that path.

    The digest is of its bytes, because rows move when a file is edited, and paths may be absent or repeated.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.columns: dict[str, list[tuple[str, str]]] = {}  # Each row's member, and its path or ""
        with opened_parquet(path) as file:
            groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
            *self._group_starts, self._rows = accumulate((group.num_rows for group in groups), initial=0)
            leaves = [column.path for column in file.schema]
            self._leaves = [leaf for leaf in picture_leaves(file) if _has_values(groups, leaves.index(leaf))]
            for leaf in self._leaves:
                column, paths = leaf.partition(".")[0], f"{leaf.removesuffix('.bytes')}.path"
                names = _values(file, paths, 0, 1024) if paths in leaves else [None] * self._rows
                contents = _values(file, leaf, 0, PICTURES_PER_READ)
                self.columns[column] = list(_members(column, contents, names))
        members = (member for rows in self.columns.values() for member, _ in rows)
        self.numbers = {member: number for number, member in enumerate(members)}

    def start_for(self, number: int) -> int:
        row = number % self._rows
        return number - row + self._group_starts[bisect_right(self._group_starts, row) - 1]

    def stream(self, start: int) -> Iterator[bytes]:
        column, row = divmod(start, self._rows)
        with opened_parquet(self.path) as file:
            group = bisect_right(self._group_starts, row) - 1
            yield from (each or b"" for each in _values(file, self._leaves[column], group, PICTURES_PER_READ))


def _members(column: str, contents: Iterable[Any], paths: Iterable[Any]) -> Iterator[tuple[str, str]]:
    """A row that repeats an earlier one is image-DIGEST-2, as it may be another image, in another split."""
    seen = Counter[tuple[str, str]]()
    for content, given in zip(contents, paths, strict=True):
        digest, path = xxhash.xxh3_64_hexdigest(content) if content else "empty", given or ""
        seen[key := (digest, member_name(path))] += 1
        repeat = f"-{seen[key]}" if seen[key] > 1 else ""
        yield member_name(f"{column}-{digest}{repeat}/{path}"), path


def digest_in(name: str) -> str | None:
    """None unless it is the name of a picture inside a Parquet file."""
    return match[1] if (match := MEMBER.search(name)) else None


def _has_values(groups: list[Any], column: int) -> bool:
    """A dataset whose pictures are files beside it has a column for their bytes too, with nothing in it."""
    chunks = [group.column(column) for group in groups]
    return any(not chunk.is_stats_set or chunk.statistics.null_count != chunk.num_values for chunk in chunks)


def _values(file: Any, leaf: str, first_group: int, batch_size: int) -> Iterator[Any]:
    for group in range(first_group, file.num_row_groups):
        for batch in file.iter_batches(batch_size, [group], [leaf], use_threads=False):
            yield from map(_innermost, batch.column(0).to_pylist())


def _innermost(value: Any) -> Any:
    """None for a row with several pictures."""
    while isinstance(value, dict | list):
        items = list(value.values()) if isinstance(value, dict) else value
        value = items[0] if len(items) == 1 else None
    return value
