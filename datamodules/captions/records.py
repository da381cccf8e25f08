"""What every caption reader returns, and the rules for fields that the formats share."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from datamodules.errors import DataError

SPLITS = ("train", "restval", "val", "test")
SPLIT_SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}
FLAGS = ("is_precanned", "is_rejected")  # VizWiz's stock sentence for a poor picture, and its spam
CAPTION_KEYS = ("raw", "caption", "text")  # Where an object in a list of captions has its text
IMAGE_NAME = re.compile(
    r"https?://\S+|[^\t,;|]+\.(jpe?g|jfif|png|webp|avif|bmp|gif|tiff?)(#\d+)?", re.IGNORECASE
)


@dataclass(frozen=True, slots=True)
class Cells:
    """What one row or record has for the fields that --keep names."""

    values: Mapping[str, Any]
    place: str
    is_typed: bool = True  # A table's cells are all text, even its numbers.
    captions: int | None = None  # The length of the row's list of captions, if it has a list.


@dataclass(frozen=True, slots=True)
class CaptionedImage:
    id: int | str
    file: str
    captions: tuple[str, ...]
    split: str | None = None
    place: str = ""  # The file and line that first name it, for messages.
    flagged: int = 0  # Captions left out because the file itself marks them as unfit.
    unread: tuple[str, ...] = ()  # The fields of its record that nothing uses.
    rows: tuple[Cells, ...] = ()  # With --keep, all that name the image.
    caption_rows: tuple[tuple[Cells, int], ...] = ()  # With --keep, each caption's row and its number there.
    picture: Path | None = None  # If the caption file holds the picture too.
    given_name: str = ""  # What its row calls it, if `file` is the place of that picture instead.

    def rewritten(self, rewrite: Callable[[str], Iterable[str]]) -> Self:
        """Each caption becomes any number of captions, which inherit its kept fields."""
        parts = [(at, text) for at, caption in enumerate(self.captions) for text in rewrite(caption) if text]
        rows = tuple(self.caption_rows[at] for at, _ in parts) if self.caption_rows else ()
        return replace(self, captions=tuple(text for _, text in parts), caption_rows=rows)


Mention = CaptionedImage | str  # A string says what is wrong with a row that cannot be read.


def names_image(value: object) -> bool:
    return isinstance(value, str) and bool(IMAGE_NAME.fullmatch(value.strip(' "')))


def is_true(value: object) -> bool:
    return str(value).strip().lower() in ("true", "1")


def parse_id(value: object, place: str) -> int | str:
    """42, "42" and a spreadsheet's 42.0 are one id."""
    if type(value) is int:
        return value
    is_whole = isinstance(value, float) and value.is_integer()  # pandas writes a missing id as NaN.
    if not (is_whole or isinstance(value, str)) or not (text := str(value).strip()):
        raise DataError(f"{place}: the image's id should be a number or a name, but is {value!r:.60}.")
    number = re.fullmatch(r"([0-9]{1,40})(\.0+)?", text)
    return int(number[1]) if number else text


def parse_file(value: object, place: str) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, dict):  # As Hugging Face's datasets store an image.
        value = next((value[key] for key in ("path", "file_name", "filename") if key in value), value)
    if type(value) in (int, float):
        return str(parse_id(value, place))
    if not isinstance(value, str) or not value.strip():
        raise DataError(f"{place}: the image's file name is missing (found {value!r:.60}).")
    return value.strip().replace("\\", "/").removeprefix("./")


def parse_captions(value: object, place: str) -> tuple[str, ...]:
    """One caption or a list of them, without the blank ones."""
    captions = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, list) and len(item) == 1:  # As evaluation harnesses keep a model's answer.
            item = item[0]
        if isinstance(item, dict):
            item = next((item[key] for key in CAPTION_KEYS if key in item), item)
        if item != item:  # NaN, which is how pandas writes a missing value.
            continue
        if item is not None and not isinstance(item, str):
            raise DataError(f"{place}: a caption should be text, but is {item!r:.60}.")
        if item and (caption := item.strip()):
            # JSON can hold half of an emoji, which no file can be written with.
            captions.append(caption if caption.isascii() else caption.encode(errors="ignore").decode())
    return tuple(captions)


def numbered_captions(items: Iterable[Any], place: str) -> dict[int, str]:
    """The same, under their positions in the list."""
    return {at: text for at, item in enumerate(items) for text in parse_captions([item], place)}


def parse_split(value: object, place: str) -> str | None:
    name = "" if value is None or value != value else str(value).strip()
    if name and not split_called(name):
        raise DataError(f"{place}: {value!r:.60} is not a split. Use {', '.join(SPLITS)}.")
    return split_called(name)


def split_called(name: str) -> str | None:
    """The split that the whole name means, as "Validation", "val2014" and "test_set" do."""
    name = re.sub(r"[ _-]?(20[12]\d|set|data|split|images)$", "", name.strip().lower())
    name = SPLIT_SYNONYMS.get(name, name)
    return name if name in SPLITS else None


def split_named_in(name: str) -> str | None:
    """The split in a name such as captions_val2014, if it has exactly one."""
    splits = {SPLIT_SYNONYMS.get(word, word) for word in re.findall("[a-z]+", name.lower())} & set(SPLITS)
    return splits.pop() if len(splits) == 1 else None
