"""Finds the records in JSON: on its lines, in a list, under a key, under splits or under images' names."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from datamodules.captions.coco_json import is_coco, read_coco
from datamodules.captions.columns import Columns, read_records, without_row_ids
from datamodules.captions.fields import Described
from datamodules.captions.karpathy_json import is_karpathy, read_karpathy
from datamodules.captions.records import Mention, names_image, split_called
from datamodules.errors import DataError


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        place = f"{path}, line {first_line + error.lineno - 1}, column {error.colno}"
        raise DataError(f"{place}: not valid JSON ({error.msg}). Check that the file is complete.") from None
    except (ValueError, RecursionError):
        raise DataError(
            f"{path}: the JSON is nested too deeply, or has a number that is too long to read."
        ) from None


def read_json(text: str, path: Path, described: Described) -> Iterator[Mention]:
    if _is_json_lines(text):
        return without_row_ids(_read_lines(text, path, described))
    document = parse_json(text, path)
    if is_karpathy(document) and described == Described():
        return read_karpathy(document["images"], path, described.keep)
    if is_coco(document):
        return read_coco(document, path, described)
    return without_row_ids(_read(document, str(path), described, None))


def _is_json_lines(text: str) -> bool:
    if not (first_line := re.match(r"\s*([\[{][^\n]*)\n\s*\S", text)):
        return False
    try:
        json.loads(first_line[1], strict=False)
    except (ValueError, RecursionError):
        return bool(re.match(r"\s*\{[^\n]*[^\[,\s]\s*\n\s*\{", text))  # A broken first line of several.
    return True


def _read_lines(text: str, path: Path, described: Described) -> Iterator[Mention]:
    broken = []

    def records() -> Iterator[tuple[str, Any]]:
        for number, line in enumerate(text.split("\n"), 1):
            try:
                if line := line.strip().lstrip("\ufeff"):
                    yield f"{path}, line {number}", parse_json(line, path, number)
            except DataError as error:
                broken.append(str(error))

    yield from read_records(records(), described)
    yield from broken


def _read(value: Any, place: str, described: Described, split: str | None) -> Iterator[Mention]:
    if isinstance(value, dict):
        value = _as_rows(value, described) or value
    if isinstance(value, list):
        yield from read_records(
            ((f"{place}, item {at}", item) for at, item in enumerate(value, 1)), described, split
        )
    elif keys := _holders(value, place, described):
        for key in keys:
            yield from _read(value[key], f"{place}, {key}", described.below(key), split_called(key) or split)
    else:
        yield from read_records(_under_images(value, place, described), described, split)


def _as_rows(value: dict[str, Any], described: Described) -> list[Any] | None:
    """If the object is one record, or a table as pandas writes one."""
    if isinstance(value.get("columns"), list) and isinstance(rows := value.get("data"), list):
        return [
            dict(zip(map(str, value["columns"]), row, strict=False)) for row in rows if isinstance(row, list)
        ]
    fields, columns = list(value.values()), Columns.named(list(value), described)
    image = columns.file or columns.id
    name = image.of(fields) if image and columns.complete else None
    is_flat = not any(map(_is_nested, fields))
    if isinstance(name, str | int | float) or (is_flat and any(map(names_image, fields))):
        return [value]
    lengths = {len(field) if isinstance(field, list | dict) else 0 for field in fields}
    if len(fields) < 2 or len(lengths) > 1 or 0 in lengths:
        return None
    if (name and not _is_nested(name)) or any(all(map(names_image, _items(field))) for field in fields):
        return [dict(zip(value, row, strict=True)) for row in zip(*map(_items, fields), strict=True)]
    return None


def _holders(value: dict[str, Any], place: str, described: Described) -> list[str]:
    """The keys under which the records sit. There are none if the keys are the images themselves."""
    nested = [key for key in value if isinstance(value[key], dict) or _is_nested(value[key])]
    named = [key for key in nested if described.below(key) != described]
    lists = [key for key in nested if isinstance(value[key], list)]
    holders = [key for key in lists if _columns(value[key][0], described).complete]
    splits = [key for key in nested if split_called(key)]
    if splits and 2 * len(splits) >= len(nested):
        return list(dict.fromkeys(splits + holders))
    if named or len(holders) == 1:
        return named[:1] or holders
    shapes = {type(inner) for inner in value.values() if inner}
    if not nested or (len(shapes) == 1 and _are_alike([value[key] for key in nested], described)):
        return []
    if holders:
        raise described.refusal(
            place,
            {key: value[key] for key in holders},
            f"the list of captions could be under {' or '.join(holders[:5])}",
        )
    return [max(lists or nested, key=lambda key: len(value[key]))]


def _are_alike(values: list[Any], described: Described) -> bool:
    """As the entries of images are, and the sections of a file are not."""
    firsts = [value[0] if isinstance(value, list) else value for value in values[:2]]
    has_captions = all(_columns(first, described).captions for first in firsts)
    return has_captions or (
        len(firsts) == 2
        and all(isinstance(first, dict) for first in firsts)
        and firsts[0].keys() == firsts[1].keys()
    )


def _under_images(value: dict[str, Any], place: str, described: Described) -> Iterator[tuple[str, Any]]:
    for key, inner in value.items():
        for entry in inner if _is_nested(inner) and isinstance(inner, list) else [inner]:
            record = entry if isinstance(entry, dict) else {described.caption or "caption": entry}
            # Here "id" would be a caption's own. A key above several files is a group, not an image.
            record = {name: field for name, field in record.items() if name != "id"}
            is_group = entry is not inner and _columns(record, described).file
            yield f"{place}, {key!r:.80}", record if is_group else {"id": key} | record


def _columns(record: Any, described: Described) -> Columns:
    return Columns.named(list(record) if isinstance(record, dict) else [], described)


def _items(value: list[Any] | dict[str, Any]) -> list[Any]:
    return list(value.values()) if isinstance(value, dict) else value


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | dict) and bool(value) and isinstance(_items(value)[0], list | dict)
