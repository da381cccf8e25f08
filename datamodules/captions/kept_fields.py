"""`--keep`: from the caption files' cells and folders of arrays to each image's extra fields."""

import json
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import xxhash

from datamodules.captions.columns import MISSING
from datamodules.captions.records import CaptionedImage, Cells
from datamodules.errors import DataError
from datamodules.features.array_files import ArrayFile, arrays_in, read_array
from datamodules.features.feature_names import positions_by_name
from datamodules.images.file_names import stem_of
from datamodules.io.paths import user_path
from datamodules.store.extras import ExtraField

log = logging.getLogger(__name__)

Per = Literal["image", "caption"]
# Not 007 or a 20-digit id, which are names.
NUMBER = re.compile(
    r"[+-]?(?:(?:0|[1-9][0-9]{0,17})(?P<point>\.[0-9]*)?|(?P<bare>\.[0-9]+))(?P<e>[eE][+-]?[0-9]+)?"
)
NUMBER_AS_TYPED = re.compile(r"[+-]?\d[\d.,'\s]*%?")  # 1,5 and 1,250 could each be read in two ways.


@dataclass(frozen=True)
class Keep:
    """One --keep: NAME or NAME=FOLDER, where NAME may end in :image or :caption, and then in :text."""

    name: str
    per: Per | None = None
    folder: Path | None = None
    is_text: bool = False

    @classmethod
    def parse(cls, texts: Sequence[str]) -> list[Self]:
        parsed: dict[str, Self] = {}
        for text in dict.fromkeys(texts):
            if not (match := re.fullmatch(r"([^=]+?)(?::(image|caption))?(?:(:text)|=(.+))?", text)):
                raise DataError(f"--keep {text!r}: expected the name of a column, or NAME=FOLDER.")
            name, per, as_text, folder = match.groups()
            if name in parsed:
                raise DataError(f"--keep names {name} twice. Give each field a name of its own.")
            parsed[name] = cls(name, per, user_path(folder) if folder else None, bool(as_text))  # type: ignore[arg-type]
        return [parsed[name] for name in sorted(parsed)]


class _Column:
    def __init__(self, keep: Keep, images: Sequence[CaptionedImage]) -> None:
        self.name = keep.name
        rows = [row for image in images for row in image.rows]
        if not any(self.name in row.values for row in rows):
            unread = ", ".join(dict.fromkeys(name for image in images for name in image.unread))
            advice = f" Their other fields are: {unread:.300}." if unread else ""
            raise DataError(f"--keep {self.name}: the caption files have no such field.{advice}")
        listing = [row for row in rows if row.captions and self._cell(row) is not None]
        self._is_listed = keep.per != "image" and bool(listing) and all(map(self._has_one_each, listing))
        own = ({repr(self._cell(row)) for row, _ in image.caption_rows} for image in images)
        varies = self._is_listed or any(len(values) > 1 for values in own)
        self.per: Per = keep.per or ("caption" if varies else "image")
        if not (cells := [cell for image in images for cell in self._cells(image) if cell[0] is not None]):
            raise DataError(f"--keep {self.name}: that field is empty for every {self.per}.")
        kinds, others = set(), []
        for value, row in cells:
            if (numbers := _as_numbers(value, row.is_typed)) is None:
                others.append((value, row))
            else:
                kinds.add(numbers.dtype.kind)
        self._dtype = np.float64 if "f" in kinds else np.int64
        # A slip among numbers is refused, because it must not turn them all into text.
        words = sum(not _looks_like_number(*cell) for cell in others)
        are_codes = bool(others) and all(re.fullmatch("[0-9]+", str(value)) for value, _ in others)
        self._is_text = keep.is_text or (are_codes and "f" not in kinds) or 2 * words > len(cells)

    def _cell(self, row: Cells) -> Any:
        value = row.values.get(self.name)
        if not row.is_typed and isinstance(value, str) and value.lstrip().startswith("["):
            with suppress(ValueError, RecursionError):
                return json.loads(value)
        return _unless_blank(value.strip() if isinstance(value, str) else value)

    def _has_one_each(self, row: Cells) -> bool:
        return isinstance(value := self._cell(row), list) and len(value) == row.captions

    def _distinct(self, image: CaptionedImage) -> list[tuple[Any, Cells]]:
        cells = ((self._cell(row), row) for row in image.rows)
        return list({repr(cell[0]): cell for cell in cells if cell[0] is not None}.values())

    def _cells(self, image: CaptionedImage) -> list[tuple[Any, Cells]]:
        if self.per == "image":
            return self._distinct(image) or [(None, Cells({}, image.place))]
        rows = image.caption_rows or [(Cells({}, image.place), 0)] * len(image.captions)
        cells = [(self._cell(row), row, at) for row, at in rows]
        return [
            (_unless_blank(value[at]) if self._is_listed and row.captions and value else value, row)
            for value, row, at in cells
        ]

    def values(self, image: CaptionedImage) -> list[Any]:
        cells = self._cells(image)
        if self.per == "image" and len(cells) > 1:
            (first, here), (second, there) = cells[:2]
            raise DataError(
                f"{there.place}: {self.name} is {second!r:.40}, but at {here.place} it is {first!r:.40}. If "
                f"each caption has its own value, use --keep {self.name}:caption"
            )
        return [self._value(*cell) for cell in cells]

    def _value(self, value: Any, row: Cells) -> Any:
        if self._is_text:
            if value is None or isinstance(value, str):
                return (value or "").strip()
            return json.dumps(value, ensure_ascii=False, default=str)
        if value is None:
            raise DataError(f"{row.place}: {self.name} has no value. Give it a number")
        if (numbers := _as_numbers(value, row.is_typed)) is None:
            raise DataError(
                f"{row.place}: {self.name} is {value!r:.40}. Write a plain number, such as 1250.5, or keep "
                f"the field as text with --keep {self.name}:text"
            )
        if not np.isfinite(numbers := numbers.astype(self._dtype)).all():
            raise DataError(f"{row.place}: {self.name} holds NaN or infinity")
        return numbers if numbers.ndim else numbers.item()


def _looks_like_number(value: Any, row: Cells) -> bool:
    return not row.is_typed and isinstance(value, str) and bool(NUMBER_AS_TYPED.fullmatch(value))


def _unless_blank(value: Any) -> Any:
    is_blank = isinstance(value, str) and (not value.strip() or MISSING.fullmatch(value.strip()))
    return None if is_blank or value != value else value


def _as_numbers(value: Any, is_typed: bool) -> np.ndarray | None:
    """None for text. A table's cells are all text, so there a cell that spells a number is one."""
    if isinstance(value, list) and not is_typed:
        items = [_as_numbers(item, is_typed) for item in value]
        value = [None if item is None else item.tolist() for item in items]
    elif isinstance(value, str) and not is_typed:
        if match := NUMBER.fullmatch(value := value.strip()):
            value = float(value) if any(match.groups()) else int(value)
        value = {"true": 1, "false": 0}.get(str(value).lower(), value)
    with suppress(ValueError, OverflowError):
        if (numbers := np.array(value)).dtype.kind in "bif":
            return numbers if numbers.size else numbers.astype(np.int64)
    return None


class _ArrayFolder:
    def __init__(self, keep: Keep, folder: Path, images: Sequence[CaptionedImage]) -> None:
        self.name, self.folder = keep.name, folder
        self.per: Per = keep.per or "image"
        if not folder.is_dir():
            raise DataError(f"--keep {keep.name}={folder}: no such folder.")
        by_name = positions_by_name(images)
        self._files: dict[int | str, list[ArrayFile]] = {}
        for path in arrays_in(folder):
            if (position := by_name.get(stem_of(path.stem))) is not None:
                self._files.setdefault(images[position].id, []).append(path)
        # Before `prepare` leaves out any that have no words.
        self._captions = {image.id: image.captions for image in images}

    def values(self, image: CaptionedImage) -> list[Any]:
        if self.per == "caption" and not image.captions:
            return []
        if not (files := self._files.get(image.id)):
            stem = Path(str(image.id)).stem
            raise DataError(f"{image.place}: no {stem}.npy or .npz in {self.folder}")
        if len(files) > 1:
            raise DataError(
                f"{image.place}: both {' and '.join(sorted(map(str, files)))} match this image. Keep only one"
            )
        array = read_array(files[0], kinds="biuf")
        array = array.astype(array.dtype.newbyteorder("="))
        if self.per == "image":
            return [array]
        captions = self._captions[image.id]
        if array.shape[:1] != (len(captions),):
            raise DataError(
                f"{files[0]}: its shape is {array.shape}, but its first axis should have one entry for each "
                f"of the image's {len(captions)} captions"
            )
        return [array[at, ...] for at, caption in enumerate(captions) if caption in image.captions]


class KeptFields:
    """Made from all that the files name, so that a limit or a split list does not change a field's kind."""

    def __init__(self, keep: Sequence[Keep], images: Sequence[CaptionedImage]) -> None:
        self._sources = [
            _ArrayFolder(each, each.folder, images) if each.folder else _Column(each, images) for each in keep
        ]
        self.fields: dict[str, ExtraField] = {}
        self.digest = xxhash.xxh3_128()

    def checked(self, images: Sequence[CaptionedImage]) -> tuple[list[CaptionedImage], list[str]]:
        """The images that have every field, and a line for each other one. Fills `fields` and `digest`."""
        usable, problems = [], []
        for image in images:
            try:
                values = [source.values(image) for source in self._sources]
                for source, own in zip(self._sources, values, strict=True):
                    for value in own:
                        self._note(source.name, source.per, np.asarray(value), image)
            except DataError as error:
                problems.append(str(error))
            else:
                usable.append(image)
        for source in self._sources if usable else ():
            field = self.fields.setdefault(source.name, ExtraField(source.per, "text"))
            log.info("Keeping %s: %s.", source.name, in_words(field))
        return usable, problems

    def _note(self, name: str, per: Per, value: np.ndarray, image: CaptionedImage) -> None:
        new = ExtraField(per, "array" if value.ndim else "number", value.dtype.name, value.shape)
        if value.dtype.kind == "U":
            new = ExtraField(per, "text")
        old = self.fields.setdefault(name, new)
        if len(old.shape) != len(new.shape):
            raise DataError(
                f"{image.place}: its {name} has the shape {new.shape}, but earlier ones have {old.shape}. "
                "They all need the same number of axes"
            )
        if old != new:
            shape = tuple(
                one if one == other else None for one, other in zip(old.shape, new.shape, strict=True)
            )
            self.fields[name] = replace(old, dtype=np.result_type(old.dtype, new.dtype).name, shape=shape)
        self.digest.update(ascii((name, new)).encode() + value.tobytes())

    def extras(self, images: Iterable[CaptionedImage]) -> Iterator[dict[str, Any]]:
        for image in images:
            extras = {}
            for source in self._sources:
                values = [_in_form(value, self.fields[source.name]) for value in source.values(image)]
                extras[source.name] = values if source.per == "caption" else values[0]
            yield extras


def _in_form(value: Any, field: ExtraField) -> Any:
    if field.kind == "text":
        return value
    array = np.asarray(value, field.dtype)
    return array if field.kind == "array" else array.item()


def in_words(field: ExtraField) -> str:
    shape = "×".join("N" if length is None else str(length) for length in field.shape)
    what = {"number": "a number", "text": "text", "array": f"an array of {shape} {field.dtype}"}[field.kind]
    return f"{what} for each {field.per}"
