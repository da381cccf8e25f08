"""Spreadsheets: .xlsx, .ods and .xls."""

import io
import logging
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise, product
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from datamodules.captions.delimited import DelimitedRow
from datamodules.captions.fields import Described
from datamodules.captions.records import Mention, split_called
from datamodules.captions.table import find_header, read_table, table_of
from datamodules.errors import DataError
from datamodules.io.text_files import check_unpacked_size
from datamodules.limits import MAX_SHEET_CELLS

log = logging.getLogger(__name__)

WIDEST_GAP = 100  # Rows or columns.
XLSX_CELL = re.compile(rb'(<(?:\w+:)?c\s(?:[^<>]*?\s)?r=")([A-Z]{1,3})(\d{1,7})"(?![^<>]*/>)')
ODS_EMPTY_ROWS = re.compile(rb'(?<=rows-repeated=")\d{4,}(?="[^<>]*>(?:<[^<>]*/>)*</table:table-row>)')


def read_workbook(data: bytes, path: Path, described: Described) -> Iterator[Mention]:
    """Every sheet that has a header, or else the first. A sheet's name may be its split."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        data, numbers = _without_gaps(data, path) if data.startswith(b"PK") else (data, {})
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        sheets = {
            name: rows for name in names if (rows := _rows(book.get_sheet_by_name(name), numbers, path))
        }
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise DataError(
            f"{path} is not a spreadsheet that can be read ({error}). If it is an archive, unpack it."
        ) from error
    chosen = [name for name, rows in sheets.items() if find_header(rows, described)] or list(sheets)[:1]
    if len(sheets) > 1:
        log.info("Reading only these sheets of %s: %s.", path, ", ".join(chosen))
    for name in chosen:
        yield from read_table(table_of(sheets[name], described, f"{path}, {name}, row"), split_called(name))


def _rows(sheet: Any, numbers: dict[int, int], path: Path) -> list[DelimitedRow]:
    """Those that are not blank."""
    last_row, last_column = sheet.end or (0, 0)
    if (last_row + 1) * (last_column + 1) > MAX_SHEET_CELLS:
        raise DataError(
            f"{path}, {sheet.name}: the sheet spans over {MAX_SHEET_CELLS:,} cells. "
            "Delete any stray cells below or beside the table, or save it as CSV."
        )
    rows = (
        DelimitedRow(numbers.get(number, number), [_shown(value) for value in values])
        for number, values in enumerate(sheet.to_python(skip_empty_area=False), 1)
        if values.count("") < len(values)
    )
    return [row for row in rows if "".join(row.cells).strip()]


def _shown(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _without_gaps(data: bytes, path: Path) -> tuple[bytes, dict[int, int]]:
    """The workbook with its far cells moved in, and the number that each of its rows had before.

    calamine allocates every cell up to the last one in use, so a stray space in Z1048576 costs a gigabyte.
    """
    with zipfile.ZipFile(io.BytesIO(data)) as book:
        check_unpacked_size(
            path, len(data), sum(part.file_size for part in book.infolist()), "save it as CSV"
        )
        parts = {name: book.read(name) for name in book.namelist() if not name.endswith((".jpeg", ".png"))}
    names = ["".join(name).encode() for size in (1, 2, 3) for name in product(ascii_uppercase, repeat=size)]
    column_called = {name: number for number, name in enumerate(names, 1)}
    sheets = [name for name in parts if name.endswith(".xml")]
    cells = [cell.group(2, 3) for name in sheets for cell in XLSX_CELL.finditer(parts[name])]
    columns = _moved_in(column_called[column] for column, _ in cells)
    rows = _moved_in(int(row) for _, row in cells)

    def moved(cell: re.Match[bytes]) -> bytes:
        return b'%s%s%d"' % (cell[1], names[columns[column_called[cell[2]]] - 1], rows[int(cell[3])])

    with zipfile.ZipFile(closed := io.BytesIO(), "w") as book:
        for name, part in parts.items():
            if name in sheets:
                part = ODS_EMPTY_ROWS.sub(b"%d" % WIDEST_GAP, XLSX_CELL.sub(moved, part))
            book.writestr(name, part)
    return closed.getvalue(), {new: old for old, new in rows.items()}


def _moved_in(positions: Iterable[int]) -> dict[int, int]:
    moved = {0: 0}
    for before, position in pairwise(sorted({0, *positions})):
        moved[position] = moved[before] + min(position - before, WIDEST_GAP)
    return moved
