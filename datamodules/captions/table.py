"""CSV and TSV, as programs write them and as people type them."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from datamodules.captions.columns import EXPECTED, Columns, plain
from datamodules.captions.records import CaptionedImage
from datamodules.errors import DataError

DELIMITERS = "\t,;|"
LINES_ABOVE_HEADER = 50
QUOTED = re.compile(r' *"((?:[^"]++|"")*+)" *')
PYTHON_STRING = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\"""")
IMAGE_NAME = re.compile(r"[^\t,;|]+\.(jpe?g|png|webp|bmp|gif|tiff?)(#\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header: list[str]
    columns: Columns
    header_line: int


def find_header(text: str, path: Path) -> Layout | None:
    for number, line in enumerate(text.split("\n", LINES_ABOVE_HEADER)[:LINES_ABOVE_HEADER], 1):
        for delimiter in DELIMITERS:
            header = line.split(delimiter)
            if any(IMAGE_NAME.fullmatch(cell.strip(' "')) for cell in header[:2]) and len(header) > 1:
                return None  # The rows have begun.
            header = next(_rows(line, delimiter), (0, []))[1]
            if columns := Columns.named(header, f"{path}, line {number}"):
                return Layout(delimiter, header, columns, number)
    return None


def assume_header(text: str, path: Path) -> Layout:
    """Rows of just an image's name and a caption need no header."""
    for delimiter in DELIMITERS:
        rows = (cells for _, cells in _rows(text, delimiter) if "".join(cells).strip())
        if all(len(cells) == 2 and IMAGE_NAME.fullmatch(cells[0].strip()) for cells in rows):
            return Layout(delimiter, ["image", "caption"], Columns(0, None, None, None, (1,)), 0)
    first_line = text.strip().partition("\n")[0]
    raise DataError(
        f"{path} is not in a known caption format. A table needs a header with {EXPECTED}, "
        f"but it begins {first_line!r:.100}."
    )


def read_table(text: str, layout: Layout, path: Path) -> Iterator[CaptionedImage]:
    lines = text.split("\n", layout.header_line)
    body = lines[-1] if len(lines) > layout.header_line else ""
    for line, cells in _rows(body, layout.delimiter):
        if not "".join(cells).strip() or _repeats_header(cells, layout):
            continue
        place = f"{path}, line {layout.header_line + line}"
        row: list[object] = [*_fitted(cells, layout, place)]
        for at in layout.columns.captions:
            _refuse_swallowed_rows(str(row[at]), layout, place)
            row[at] = _list_in(str(row[at]))
        yield layout.columns.image(row, place)


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Quotes count only around a whole cell. The csv module would lose the rows after `"Stop sign`."""
    bare = re.compile(f"[^\n{re.escape(delimiter)}]*")
    position, line = 0, 1
    while position < len(text):
        start = position
        cells: list[str] = []
        while not cells or text[position - 1 : position] == delimiter:
            quoted = QUOTED.match(text, position)
            if quoted and text[quoted.end() : quoted.end() + 1] in ("", "\n", delimiter):
                cells.append(quoted[1].replace('""', '"'))
                position = quoted.end() + 1
            elif cell := bare.match(text, position):
                cells.append(cell[0])
                position = cell.end() + 1
        yield line, cells
        line += text.count("\n", start, position)


def _repeats_header(cells: list[str], layout: Layout) -> bool:
    return len(cells) == len(layout.header) and all(
        plain(cell) == plain(name) for cell, name in zip(cells, layout.header, strict=True)
    )


def _fitted(cells: list[str], layout: Layout, place: str) -> list[str]:
    """One cell for each named column."""
    captions = layout.columns.captions
    width = max(at for at, name in enumerate(layout.header) if name.strip()) + 1
    while len(cells) > width and not cells[-1].strip():
        cells = cells[:-1]
    # Under a column with no name, only a leading space shows that a cell continues the caption.
    continues = len(layout.header) == width or all(cell[:1] == " " for cell in cells[width:])
    if len(cells) > width and captions == (width - 1,) and continues:
        return [*cells[: width - 1], layout.delimiter.join(cells[width - 1 :])]
    if captions[0] < len(cells) < width and set(range(len(cells), width)) <= set(captions):
        return cells + [""] * (width - len(cells))
    if len(cells) != width:
        raise DataError(
            f"{place}: the header has {width} columns and this row has {len(cells)}: "
            f"{layout.delimiter.join(cells)!r:.100}. A caption with {layout.delimiter!r} or a line break "
            "in it needs double quotes around it."
        )
    return cells


def _refuse_swallowed_rows(caption: str, layout: Layout, place: str) -> None:
    for line in islice(caption.split("\n"), 1, None):
        cells = [cell.strip(' "') for cell in line.split(layout.delimiter)]
        named = any(IMAGE_NAME.fullmatch(cell) for cell in cells)
        if len(cells) > 1 and (named or (layout.columns.file is None and any(map(str.isdigit, cells)))):
            raise DataError(
                f'{place}: a double quote opens here and takes in the rows below. Write it as "".'
            )


def _list_in(cell: str) -> object:
    """Several captions in one cell, as JSON or pandas writes a list."""
    if not re.fullmatch(r"""\s*\[\s*(["'].*["'])?\s*\]\s*""", cell, re.DOTALL):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    strings = PYTHON_STRING.findall(cell)  # One by one, because numpy leaves out the commas.
    with suppress(ValueError, SyntaxError):
        return [ast.literal_eval(string) for string in strings] or cell
    return cell
