"""The usual names of columns and keys, shared by tables and JSON Lines."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from datamodules.captions.records import CaptionedImage, parse_captions, parse_file, parse_id, parse_split
from datamodules.errors import DataError

# Each in order of preference, without case, spaces or punctuation.
FILE_NAMES = (
    *("filename", "imagefilename", "imagefile", "imagepath", "imagename", "image", "imgpath", "imgname"),
    *("imgfile", "img", "filepath", "file", "path", "photo", "picture", "images"),
)
ID_NAMES = ("cocoid", "imageid", "imgid", "photoid", "id")
SPLIT_NAMES = ("split", "subset", "partition", "set")
CAPTION_NAME = re.compile(
    r"(?:image|raw)?(caption|text|sentence|comment|description|raw|prompt)(?:s|text)?\d*"
)
EXPECTED = "an image (image, file_name, image_id …) and a caption (caption, text, comment …)"


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


@dataclass(frozen=True)
class Columns:
    """Where each field is in a row."""

    file: int | None
    folder: int | None
    id: int | None
    split: int | None
    captions: tuple[int, ...]

    @classmethod
    def named(cls, header: Sequence[str], place: str) -> Self | None:
        """None unless the names include an image and a caption."""
        names = [plain(name) for name in header]
        kinds = {at: match[1] for at, name in enumerate(names) if (match := CAPTION_NAME.fullmatch(name))}
        if "caption" in kinds.values():
            kinds = {at: kind for at, kind in kinds.items() if kind == "caption"}
        if not kinds or not set(names) & {*FILE_NAMES, *ID_NAMES}:
            return None
        if len(set(kinds.values())) > 1:
            choices = " or ".join(header[at].strip() for at in kinds)
            raise DataError(f'{place}: the captions could be {choices}. Rename the right one to "caption".')
        file, image_id, split = (
            _first(names, wanted, place) for wanted in (FILE_NAMES, ID_NAMES, SPLIT_NAMES)
        )
        folder = _first(names, ("filepath", "folder"), place) if "filename" in names else None
        return cls(file, folder, image_id, split, tuple(kinds))

    def image(self, row: Sequence[object], place: str) -> CaptionedImage:
        image_id = None if self.id is None else parse_id(row[self.id], place)
        file = parse_file(str(image_id) if self.file is None else row[self.file], place)
        file = re.sub(r"#\d+$", "", file)  # Flickr's caption number
        if self.folder is not None and row[self.folder]:
            folder = parse_file(row[self.folder], place).rstrip("/")
            file = folder if folder.endswith(file) else f"{folder}/{file}"
        return CaptionedImage(
            id=parse_id(file, place) if image_id is None or self.file is None else image_id,
            file=file,
            captions=tuple(caption for at in self.captions for caption in parse_captions(row[at], place)),
            split=None if self.split is None else parse_split(row[self.split], place),
            place=place,
        )


def _first(names: list[str], wanted: Sequence[str], place: str) -> int | None:
    for name in wanted:
        if names.count(name) > 1:
            raise DataError(f"{place}: two columns are named {name}. Remove or rename one.")
        if name in names:
            return names.index(name)
    return None


def without_row_ids(rows: Iterable[CaptionedImage]) -> Iterator[CaptionedImage]:
    """An id that changes between one image's rows numbers the rows, so the file name is the image's id."""
    rows = list(rows)
    numbers_rows = len({(row.id, row.file) for row in rows}) > len({row.file for row in rows})
    return (replace(row, id=row.file) if numbers_rows else row for row in rows)
