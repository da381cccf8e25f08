"""One JSON object for each image or caption: Hugging Face's metadata.jsonl, or a list of such objects."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from datamodules.captions.columns import EXPECTED, Columns
from datamodules.captions.records import CaptionedImage
from datamodules.errors import DataError


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        place = f"{path}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise DataError(f"{place}: not valid JSON ({error.msg}). Is the file cut short?") from None
    except (ValueError, RecursionError):
        raise DataError(f"{path}: the JSON holds a number too long or nesting too deep to read.") from None


def numbered_lines(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.strip().lstrip("\ufeff"):
            yield f"{path}, line {number}", parse_json(line, path, number)


def read_objects(objects: Iterable[tuple[str, Any]]) -> Iterator[CaptionedImage]:
    layouts: dict[tuple[str, ...], Columns | None] = {}
    for place, fields in objects:
        if not isinstance(fields, dict):
            raise DataError(f"{place}: expected an object with {EXPECTED}, but found {fields!r:.60}.")
        keys = tuple(fields)
        if keys not in layouts:
            layouts[keys] = Columns.named(keys, place)
        if not (columns := layouts[keys]):
            raise DataError(f"{place}: expected keys for {EXPECTED}, but found {', '.join(keys):.200}.")
        yield columns.image(list(fields.values()), place)
