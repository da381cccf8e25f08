"""CSV and TSV text as rows of cells, whether a program wrote it or a person typed it."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

QUOTED = re.compile(r' *"((?:[^"]++|"")*+)" *')

csv.field_size_limit(2**31 - 1)  # Some exports keep the picture itself in a cell.


@dataclass(frozen=True, slots=True)
class DelimitedRow:
    number: int
    cells: list[str]
    text: str = ""  # As it was typed. A spreadsheet's row has none.


def rows_of(lines: Sequence[str], delimiter: str) -> Iterator[DelimitedRow]:
    """The rows that are not blank."""
    start = 0
    while start < len(lines):
        try:
            cells, length = _first_row((f"{lines[at]}\n" for at in range(start, len(lines))), delimiter)
        except csv.Error:
            cells, length = _with_stray_quotes(lines[start], delimiter), 1
        if "".join(cells).strip():
            yield DelimitedRow(start + 1, cells, "\n".join(lines[start : start + length]))
        start += length


def _first_row(lines: Iterable[str], delimiter: str) -> tuple[list[str], int]:
    # Unless it is strict, csv takes all the rows after `"Stop sign` into that cell.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    return next(reader), reader.line_num


def _with_stray_quotes(line: str, delimiter: str) -> list[str]:
    """R and Spark write a quote as \\", and people leave a space after one. Any other is part of the text."""
    tidy = re.sub(f'" +(?={re.escape(delimiter)}|$)', '"', line.replace('\\"', '""'))
    try:
        return _first_row([tidy], delimiter)[0]
    except csv.Error:
        return [unquoted(cell) for cell in line.split(delimiter)]


def unquoted(cell: str) -> str:
    return quoted[1].replace('""', '"') if (quoted := QUOTED.fullmatch(cell)) else cell
