"""From a row of a table, or a JSON object, to an image with its captions."""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any, Self

from datamodules.captions.fields import Described, Field, plain
from datamodules.captions.kept_cells import with_cells
from datamodules.captions.records import (
    FLAGS,
    CaptionedImage,
    Mention,
    is_true,
    names_image,
    numbered_captions,
    parse_file,
    parse_id,
    parse_split,
    split_called,
)
from datamodules.errors import DataError

# Each in order of preference, without case, spaces or punctuation.
FILE_NAMES = (
    *("filename", "imagefilename", "imagefile", "imagepath", "imagename", "image", "imgpath", "imgname"),
    *("imgfile", "img", "filepath", "file", "path", "photo", "picture", "images"),
)
ID_NAMES = ("cocoid", "imageid", "imgid", "photoid", "id")
RARER_FILE_NAMES = ("filenames", "imagepaths", "imageids", "imagekey", "key", "imageurl", "imageurls", "url")
SPLIT_NAMES = ("split", "subset", "partition", "set", "setname")
CAPTION_NAMES = (  # The first pattern that finds a column decides.
    re.compile(r"(?:image)?(caption)(?:s|text)?\d*"),
    re.compile(r"raw(caption)(?:s|text)?\d*"),
    re.compile(r"(?:image|raw)?(text|sentence|comment|description|raw|prompt)(?:s|text)?\d*"),
    re.compile(r"(captionstr|paragraph|reference|ref|cap|alttext|txt)s?\d*"),
    re.compile(r"(title)"),  # open_clip's name for it
)
# How R, pandas, spreadsheets and databases write that a cell is empty.
MISSING = re.compile(r"NA|#?N/A|n/a|NaN|nan|<NA>|NULL|null|None|\\N|#(NAME\?|VALUE!|REF!|NULL!)")
PYTHON_STRING = re.compile(r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\"""")
_STRINGS = rf"(?:{PYTHON_STRING.pattern})(?:\s*,\s*(?:{PYTHON_STRING.pattern}))+"
LIST = re.compile(rf"""\[\s*(["'].*["'])?\s*\]|c\(".*"\)|[({{]?\s*{_STRINGS}\s*[)}}]?""", re.DOTALL)


@dataclass(frozen=True)
class Columns:
    """Where each field is in a row."""

    file: Field | None
    folder: Field | None
    id: Field | None
    split: Field | None
    captions: tuple[Field, ...]
    flags: tuple[Field, ...] = ()
    doubt: str = ""  # Why these may be the wrong ones.
    header: Sequence[str] = ()
    keep: tuple[str, ...] | None = None

    @classmethod
    def named(cls, header: Sequence[str], described: Described) -> Self:
        names = [plain(name) for name in header]
        doubts = []

        def first(wanted: Sequence[str]) -> Field | None:
            name = next((name for name in wanted if name in names), None)
            if name and names.count(name) > 1:
                doubts.append(f"two columns are named {name}")
            return Field(names.index(name)) if name else None

        if described.image:
            file, folder = next(iter(Field.matching(described.image, header)), None), None
            image_id = first(ID_NAMES[:-1]) if file else None
        else:
            image_id = first(ID_NAMES)
            file = first(FILE_NAMES) or (None if image_id else first(RARER_FILE_NAMES))
            folder = first(("filepath", "folder")) if "filename" in names else None
        if described.caption:
            captions = Field.matching(described.caption, header)
        else:
            kinds = _caption_kinds(names)
            captions = [Field(at) for at in kinds]
            if len(set(kinds.values())) > 1:
                doubts.append(f"the captions could be {' or '.join(header[at].strip() for at in kinds)}")
        flags = tuple(Field(at) for at, name in enumerate(names) if name in map(plain, FLAGS))
        split, doubt = first(SPLIT_NAMES), ", and ".join(doubts)
        return cls(file, folder, image_id, split, tuple(captions), flags, doubt, header, described.keep)

    @property
    def complete(self) -> bool:
        return bool(self.captions and (self.file or self.id))

    @cached_property
    def _used(self) -> set[str]:
        fields = (self.file, self.folder, self.id, self.split, *self.captions, *self.flags)
        return {name for field in fields if field for name in self.header[field.at : field.at + 1]}

    def image(
        self, row: Sequence[Any], place: str, split: str | None = None, is_typed: bool = True
    ) -> CaptionedImage:
        image_id = parse_id(_present(self.id.of(row)), place) if self.id else None
        file = parse_file(_present(self.file.of(row)) if self.file else str(image_id), place)
        file = re.sub(r"#\d+$", "", file)  # Flickr's caption number
        if self.folder and (folder := _present(self.folder.of(row))):
            folder = parse_file(folder, place).rstrip("/")
            file = folder if folder.endswith(file) else f"{folder}/{file}"
        cells = [listed_captions(field.of(row)) for field in self.captions]
        items = [item for cell in cells for item in (cell if isinstance(cell, list) else [cell])]
        is_flagged = any(is_true(flag.of(row)) for flag in self.flags)
        found = {} if is_flagged else numbered_captions(items, place)
        captions = {at: text for at, text in found.items() if _present(text)}
        image = CaptionedImage(
            id=parse_id(file, place) if image_id is None else image_id,
            file=file,
            captions=tuple(captions.values()),
            split=(self.split and parse_split(_present(self.split.of(row)), place)) or split,
            place=place,
            flagged=is_flagged,
        )
        is_list = len(cells) > 1 or any(isinstance(cell, list) for cell in cells)
        record = dict(zip(self.header, row, strict=False))
        return with_cells(
            image, self.keep, record, items if is_list else None, captions, self._used, is_typed
        )


def _caption_kinds(names: Sequence[str]) -> dict[int, str]:
    for pattern in CAPTION_NAMES:
        if kinds := {at: match[1] for at, name in enumerate(names) if (match := pattern.fullmatch(name))}:
            return kinds
    return {}


def _present(value: Any) -> Any:
    return None if isinstance(value, str) and MISSING.fullmatch(value.strip()) else value


def listed_captions(cell: Any) -> Any:
    """Several captions in one cell, as JSON, pandas, R or SQL writes a list."""
    if not isinstance(cell, str) or not LIST.fullmatch(cell.strip()):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    strings = PYTHON_STRING.findall(cell)  # One by one, because numpy leaves out the commas.
    with suppress(ValueError, SyntaxError):
        return [ast.literal_eval(string) for string in strings] or cell
    return cell


def read_records(
    records: Iterable[tuple[str, Any]], described: Described, split: str | None = None
) -> Iterator[Mention]:
    """Objects, each with its place. A list counts as an object whose keys are 0, 1, 2 …"""
    layouts: dict[tuple[str, ...], Columns] = {}
    refusal, captioned = None, False
    for place, record in records:
        if isinstance(record, list):
            is_pair = len(record) == 2 and described == Described() and names_image(record[0])
            record = dict(zip(("image", "caption") if is_pair else map(str, count()), record, strict=False))
        if not isinstance(record, dict):
            yield f"{place}: expected an object with an image and a caption, but found {record!r:.60}"
            continue
        keys, row = tuple(record), list(record.values())
        columns = layouts.get(keys) or layouts.setdefault(keys, Columns.named(keys, described))
        if columns.doubt and columns.complete:
            raise described.refusal(place, record, columns.doubt)
        is_test = split_called(str(columns.split.of(row) if columns.split else split)) == "test"
        if not (columns.file or columns.id) or not (columns.captions or is_test):
            refusal = refusal or described.refusal(place, record)
            yield f"{place}: the image or the caption is missing. Its fields are {', '.join(keys):.200}"
            continue
        try:
            image = columns.image(row, place, split)
        except DataError as error:
            refusal = refusal or described.refusal(
                place, record, str(error).removeprefix(f"{place}: ").rstrip(".")
            )
            yield str(error)
        else:
            may_have_none = image.split in ("train", "test") and not described.caption
            captioned = captioned or bool(image.captions) or may_have_none
            refusal = refusal or (None if captioned else described.refusal(place, record))
            yield image
    if refusal and not captioned:
        raise refusal


def without_row_ids(mentions: Iterable[Mention]) -> Iterator[Mention]:
    """An id that changes between one image's rows numbers the rows, so the file name is the image's id."""
    mentions = list(mentions)
    rows = [row for row in mentions if not isinstance(row, str)]
    numbers_rows = len({(row.id, row.file) for row in rows}) > len({row.file for row in rows})
    return (
        replace(row, id=row.file) if numbers_rows and not isinstance(row, str) else row for row in mentions
    )
