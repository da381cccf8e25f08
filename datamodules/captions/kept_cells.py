"""Takes from a record the fields that --keep names, and notes the others, which nothing reads."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from datamodules.captions.fields import Field
from datamodules.captions.records import CAPTION_KEYS, CaptionedImage, Cells


def with_cells(
    image: CaptionedImage,
    keep: Sequence[str] | None,
    record: Mapping[str, Any],
    items: Sequence[Any] | None,
    numbers: Iterable[int],
    used: Collection[str],
    is_typed: bool = True,
) -> CaptionedImage:
    """`items` is the record's list of captions, if it has a list, and `numbers` are the image's among them.

    `used` names the fields that gave the image its name, split and captions.
    """
    if keep is None:
        return image
    inner = [item if isinstance(item, dict) else {} for item in items or ()]
    names = [*record, *(key for key in (inner[0] if inner else ()) if key not in CAPTION_KEYS)]
    values, taken = {}, {*used, ""}
    for name in keep:
        if found := Field.matching(name, names):
            taken |= {names[field.at] for field in found}
        if (value := _value(name, record)) is None:
            own = [_value(name, item) for item in inner]
            value = own if any(each is not None for each in own) else None
        if found or value is not None:
            values[name] = value
    unread = tuple(name for name in names if name not in taken)
    if not keep:
        return replace(image, unread=unread)
    row = Cells(values, image.place, is_typed, None if items is None else len(items))
    return replace(image, unread=unread, rows=(row,), caption_rows=tuple((row, at) for at in numbers))


def _value(path: str, record: Mapping[str, Any]) -> Any:
    """`weight` also finds `weight_1` and `weight_2`, which make a list."""
    row = list(record.values())
    values = [field.of(row) for field in Field.matching(path, list(record))]
    return values if len(values) > 1 else next(iter(values), None)
