"""A table's header, and its rows fitted to that."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, zip_longest

from datamodules.captions.columns import Columns
from datamodules.captions.delimited import DelimitedRow
from datamodules.captions.fields import Described, Field, plain
from datamodules.captions.records import Mention, names_image, split_called
from datamodules.errors import DataError

ROWS_ABOVE_HEADER = 50


@dataclass(frozen=True)
class CaptionTable:
    place: str  # A row's number follows it.
    header: list[str]
    columns: Columns
    rows: list[DelimitedRow]
    delimiter: str = ""

    @cached_property
    def width(self) -> int:
        return max(at for at, name in enumerate(self.header) if name.strip()) + 1


def find_header(rows: Iterable[DelimitedRow], described: Described) -> DelimitedRow | None:
    for row in islice(rows, ROWS_ABOVE_HEADER):
        if len(row.cells) > 1 and any(map(names_image, row.cells[:2])):
            break  # The images have begun.
        if Columns.named(row.cells, described).complete:
            return row
    return None


def table_of(rows: list[DelimitedRow], described: Described, place: str, delimiter: str = "") -> CaptionTable:
    """The columns of a table with no header are called 0, 1, 2 …"""
    if header := find_header(rows, described):
        names, again = header.cells, [plain(name) for name in _trimmed(header.cells)]
        body = [row for row in rows if row.number > header.number]
        body = [
            row
            for row in body
            if plain(row.cells[0]) != again[0] or [*map(plain, _trimmed(row.cells))] != again
        ]
    else:
        width = min((len(row.cells) for row in rows if len(row.cells) > 1), default=1)
        names, body = [str(at) for at in range(width)], rows
        images = [names_image(cell) for cell in rows[0].cells[:width]]
        if described == Described() and sorted(images) == [False, True]:
            described = Described(str(images.index(True)), str(images.index(False)), described.keep)
    columns = Columns.named(names, described)
    if columns.doubt or not columns.complete or any(field.steps for field in columns.captions):
        top = header or max(
            rows[:ROWS_ABOVE_HEADER], key=lambda row: min(len(_trimmed(row.cells)), len(names))
        )
        raise described.refusal(f"{place} {top.number}", _example(top, rows), columns.doubt)
    return _with_unnamed_column(CaptionTable(place, names, columns, body, delimiter))


def _example(top: DelimitedRow, rows: list[DelimitedRow]) -> dict[str, str]:
    """The first record, whether or not the top row is a header."""
    if any(names_image(cell) or cell.count(" ") > 3 or re.search(r"\d{5}", cell) for cell in top.cells):
        return {str(at): cell for at, cell in enumerate(top.cells)}
    below = next((row.cells for row in rows if row.number > top.number), [])
    return {name.strip(): cell for name, cell in zip_longest(top.cells, below, fillvalue="") if name.strip()}


def _with_unnamed_column(table: CaptionTable) -> CaptionTable:
    """Finds a column that the header leaves out: splits at the end, or R's row names at the start."""
    width, columns = table.width, table.columns
    if not (longer := [row for row in table.rows if len(_trimmed(row.cells)) > width]):
        return table
    ends = [_trimmed(row.cells)[-1] for row in longer]
    in_every_row = len(longer) == len(table.rows)
    if in_every_row and not columns.split and all(map(split_called, ends)):
        return replace(
            table, header=[*table.header[:width], "split"], columns=replace(columns, split=Field(width))
        )
    if all(_has_row_name(row, table) for row in table.rows):
        return replace(table, rows=[DelimitedRow(row.number, row.cells[1:]) for row in table.rows])
    if columns.captions[-1].at < width - 1:
        return table  # No extra cell can pass for a part of the caption.
    apart = sum(_ends_apart(row, table) for row in longer)
    if 2 * apart > len(table.rows) or (in_every_row and all(map(str.isdecimal, ends))):
        raise DataError(
            f"{table.place} {longer[0].number}: there is an extra column that the header does not name "
            f"(here it holds {ends[0]!r:.60}). Add its name to the header. If it is part of the caption, "
            "put double quotes around the caption."
        )
    return table


def _has_row_name(row: DelimitedRow, table: CaptionTable) -> bool:
    if len(row.cells) != len(table.header) + 1 or not (row.cells[0].isdecimal() or row.text[:1] == '"'):
        return False
    at = (table.columns.file or table.columns.id or Field(0)).at
    here, shifted = row.cells[at : at + 2]
    return not names_image(here) and (names_image(shifted) or bool(re.fullmatch(r"[!-~]+", shifted)))


def _ends_apart(row: DelimitedRow, table: CaptionTable) -> bool:
    """Whether its last cell is no prose, where a space follows a comma unless the script has no spaces."""
    if not table.delimiter.strip():
        return True
    last = row.text.rstrip(f"{table.delimiter} ").rpartition(table.delimiter)[2]
    return last.isascii() and not last.startswith(" ")


def _trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells that a spreadsheet pads a row with."""
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def read_table(table: CaptionTable, split: str | None = None) -> Iterator[Mention]:
    for row in table.rows:
        place = f"{table.place} {row.number}"
        if "\n" in row.text:
            _refuse_swallowed_rows(row.cells, table, place)
        try:
            yield table.columns.image(_fitted(row, table, place), place, split, is_typed=False)
        except DataError as error:
            yield str(error)


def _fitted(row: DelimitedRow, table: CaptionTable, place: str) -> list[str]:
    """At least one cell for each named column."""
    count, width = len(row.cells), table.width
    if count >= width >= len(_trimmed(row.cells)):
        return row.cells
    captions = [field.at for field in table.columns.captions]
    if captions[0] < count < width and set(range(count, width)) <= set(captions):
        return row.cells + [""] * (width - count)
    fault = (
        f"{place}: the header has {width} columns and this row has {count}: {row.text or row.cells!r:.100}"
    )
    if count < width or not table.delimiter.strip():
        raise DataError(fault)
    if len(captions) == 1 and (cells := _rejoined(row, table, captions[0])):
        return cells
    raise DataError(f"{fault}. A caption with {table.delimiter!r} in it needs double quotes around it.")


def _rejoined(row: DelimitedRow, table: CaptionTable, caption: int) -> list[str] | None:
    """For a caption with unquoted commas, which nothing but a split may follow."""
    delimiter, before, last = table.delimiter, row.cells[:caption], _trimmed(row.cells)[-1]
    rest = row.text.split(delimiter, caption + "".join(before).count(delimiter))[-1].rstrip(f"{delimiter} ")
    if caption == table.width - 2 and table.columns.split == Field(caption + 1) and split_called(last):
        return [*before, rest.rpartition(delimiter)[0], last]
    has_place = split_called(last) or len(table.header) > table.width or rest.lstrip().startswith('"')
    return (
        [*before, rest]
        if caption == table.width - 1 and not (has_place and _ends_apart(row, table))
        else None
    )


def _refuse_swallowed_rows(cells: Sequence[str], table: CaptionTable, place: str) -> None:
    for line in (line for cell in cells for line in cell.split("\n")[1:]):
        parts = [part.strip(' "') for part in line.split(table.delimiter)]
        is_row = any(map(names_image, parts)) or (not table.columns.file and any(map(str.isdigit, parts)))
        if len(parts) >= table.width and is_row:
            raise DataError(
                f"{place}: a double quote opens here and is not closed, so the rows below are read as part "
                'of this cell. Close it, or write a literal quote as "".'
            )
