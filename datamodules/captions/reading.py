"""Reads caption files of any known format, which it tells from their content."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from datamodules.captions.columns import without_row_ids
from datamodules.captions.delimited import rows_of
from datamodules.captions.embedded import container_labels, joined_by_picture
from datamodules.captions.fields import Described
from datamodules.captions.flickr_tokens import first_token_line, numbered, read_tokens
from datamodules.captions.folders import caption_files_in, read_sidecars
from datamodules.captions.json_files import read_json
from datamodules.captions.markers import marker_remover
from datamodules.captions.parquet import read_parquet
from datamodules.captions.records import FLAGS, CaptionedImage, Cells, Mention, split_called, split_named_in
from datamodules.captions.separators import parts_of, separator_in
from datamodules.captions.table import ROWS_ABOVE_HEADER, find_header, read_table, table_of
from datamodules.captions.webdataset import read_shard
from datamodules.captions.workbooks import read_workbook
from datamodules.errors import DataError
from datamodules.images.tar_shard import TAR_SUFFIXES
from datamodules.io.paths import user_path
from datamodules.io.progress import track
from datamodules.io.text_files import decode, read_bytes
from datamodules.limits import MAX_TABLE_LINES
from datamodules.problems import counted, listed

log = logging.getLogger(__name__)


def read_captions(
    files: Sequence[Path],
    *,
    image_field: str | None = None,
    caption_field: str | None = None,
    caption_separator: str | None = None,
    encoding: str | None = None,
    bad_rows: list[str] | None = None,
    keep: tuple[str, ...] | None = None,
    mixed: bool = False,
    pictures_in: Sequence[Path] = (),
    renamed: Callable[[int, list[CaptionedImage]], list[CaptionedImage]] | None = None,
) -> list[CaptionedImage]:
    """One record for each image, in the order of first mention. Broken rows raise, or go to `bad_rows`.

    `keep` names further fields to read. If it is given, even empty, those that are left out are logged.
    With `mixed`, the files are of several collections, each of which may number its images from 1.
    A Parquet file in `pictures_in`, or in one of those folders, names its images by the pictures inside it.
    `renamed` is given the position in `files` of each file, and its images, before any are joined by name.
    """
    positions = {
        file: position
        for position, path in enumerate(map(user_path, files))
        for file in (caption_files_in(path) if path.is_dir() else [path])
    }
    paths = list({path.resolve(): path for path in positions}.values())
    mentions: list[CaptionedImage] = []
    described, labels = Described(image_field, caption_field, keep), container_labels(paths)
    for path in track(paths, "Reading the files", len(paths)) if labels else paths:
        try:
            if path in labels and path.is_file():
                rows = list(_read_container(path, labels[path], described, encoding, pictures_in))
            else:
                rows = list(_read_file(path, described, encoding))
        except RecursionError:
            raise DataError(f"{path} is nested too deeply to read.") from None
        images = [row for row in rows if not isinstance(row, str)]
        broken = [row for row in rows if isinstance(row, str)]
        if broken and (bad_rows is None or not images):
            raise DataError(f"{counted(len(broken), 'row')} cannot be read:\n{listed(broken)}")
        if not images:
            raise DataError(f"{path} names no images.")
        if bad_rows is not None:
            bad_rows += broken
        images = _without_markers(_split(images, path, caption_separator), path)
        images = list(_placed(images, path, labels.get(path, ""), one_of_several=len(paths) > 1))
        images = renamed(positions[path], images) if renamed else images
        mentions += _with_own_ids(images, mentions, path) if mixed else images
    merged = _merged(joined_by_picture(mentions))
    if unread := dict.fromkeys(name.strip() for mention in mentions for name in mention.unread):
        log.info(
            "Ignoring these fields of the caption files: %.300s. To store one in the dataset, add --keep "
            "NAME.",
            ", ".join(unread),
        )
    if flagged := sum(mention.flagged for mention in mentions):
        emptied = sum(bool(image.flagged) and not image.captions for image in merged)
        log.info(
            "Left out %s marked %s, and %s that had no other caption.",
            *(counted(flagged, "caption"), " or ".join(FLAGS), counted(emptied, "image")),
        )
    return merged


def _read_container(
    path: Path, label: str, described: Described, encoding: str | None, pictures_in: Sequence[Path]
) -> Iterator[Mention]:
    """It may be far larger than memory."""
    if path.name.lower().endswith(TAR_SUFFIXES):
        return read_shard(path, label, described, encoding)
    holders = {each.resolve() for each in (path, *path.absolute().parents)}
    return read_parquet(None, path, described, label, any(each.resolve() in holders for each in pictures_in))


def _read_file(path: Path, described: Described, encoding: str | None) -> Iterator[Mention]:
    if path.is_dir():
        return read_sidecars(path, encoding)
    data = read_bytes(path)
    if data.startswith(b"PAR1"):
        return read_parquet(data, path, described)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):  # .xlsx or .ods, and .xls
        return without_row_ids(read_workbook(data, path, described))
    text = decode(data, path, encoding)
    del data
    if not text.strip(' \t\n,;|"'):
        raise DataError(f"{path} is empty.")
    if re.match(r"\s*((//|#|```).*\s+)?(\{|\[\s*[\[\]{\"])", text):  # JSON, even if a comment spoils it
        return read_json(text, path, described)
    if text.count("\n") > MAX_TABLE_LINES:
        raise DataError(f"{path} has over {MAX_TABLE_LINES:,} lines. Split it into several files.")
    lines = text.split("\n")
    delimiters = "\t,;|" + " " * text.startswith('"')  # R's write.table puts spaces between quoted cells.
    delimiter = next((each for each in delimiters if find_header(rows_of(lines, each), described)), None)
    if not delimiter and first_token_line(text := numbered(text)) is not None:
        return read_tokens(text, path)
    delimiter = delimiter or max(delimiters, key=lambda each: _rows_split_by(each, lines))
    table = table_of(list(rows_of(lines, delimiter)), described, f"{path}, line", delimiter)
    return without_row_ids(read_table(table))


def _rows_split_by(delimiter: str, lines: list[str]) -> int:
    return sum(len(row.cells) > 1 for row in islice(rows_of(lines, delimiter), ROWS_ABOVE_HEADER))


def _split(images: list[CaptionedImage], path: Path, given: str | None) -> list[CaptionedImage]:
    captions = [caption for image in images for caption in image.captions]
    captioned = {image.id for image in images if image.captions}
    if not (separator := separator_in(captions, len(captioned), path, given)):
        return images
    return [image.rewritten(lambda text: parts_of(text, separator)) for image in images]


def _without_markers(images: list[CaptionedImage], path: Path) -> list[CaptionedImage]:
    if not (bare := marker_remover([caption for image in images for caption in image.captions], path)):
        return images
    return [image.rewritten(lambda text: [bare(text)]) for image in images]


def _with_own_ids(
    images: list[CaptionedImage], earlier: list[CaptionedImage], path: Path
) -> list[CaptionedImage]:
    # Where both hold their pictures, those show whether one id is one image.
    files = {image.id: image.file for image in earlier if not (image.picture and images[0].picture)}
    if all(files.get(image.id, image.file) == image.file for image in images):
        return images
    log.info(
        "%s reuses the ids of images in an earlier file, so its images are identified by file name instead.",
        path,
    )
    ids = {image.file: image.id for image in earlier}
    return [replace(image, id=ids.get(image.file, image.file)) for image in images]


def _placed(
    images: list[CaptionedImage], path: Path, label: str, one_of_several: bool
) -> Iterator[CaptionedImage]:
    """Uses what the file's own name says: train.csv beside test.csv, train/metadata.jsonl or train/0.tar."""
    folder = path.absolute().parent.name
    in_split_folder = path.name.startswith("metadata.") and split_called(folder)
    split = split_named_in(folder if in_split_folder else path.stem) if one_of_several else None
    split = split or split_named_in(label.rpartition("/")[0])
    for image in images:
        if in_split_folder and one_of_several:  # Each such folder may number its images from 1.
            file = f"{folder}/{image.file}"
            image = replace(image, file=file, id=file if image.id == image.file else image.id)
        yield replace(image, split=split) if split and not image.split else image


def _merged(mentions: Iterable[CaptionedImage]) -> list[CaptionedImage]:
    images: dict[int | str, CaptionedImage] = {}
    by_file: dict[str, CaptionedImage] = {}
    parts: dict[int | str, list[CaptionedImage]] = {}
    for mention in mentions:
        first = images.setdefault(mention.id, mention)
        if first.file != mention.file:
            raise _conflict(mention, f"id {mention.id} is {mention.file}", f"it is {first.file}", first)
        if (other := by_file.setdefault(mention.file, mention)).id != mention.id:
            raise _conflict(mention, f"{mention.file} has id {mention.id}", f"it has id {other.id}", other)
        if mention.split and not first.split:
            images[mention.id] = replace(first, split=mention.split)
        elif mention.split and mention.split != first.split:
            raise _conflict(
                mention, f"{mention.file} is in {mention.split}", f"it is in {first.split}", first
            )
        parts.setdefault(mention.id, []).append(mention)
    return [_joined(image, parts[image.id]) for image in images.values()]


def _joined(image: CaptionedImage, parts: list[CaptionedImage]) -> CaptionedImage:
    if len(parts) == 1:
        return image
    rows = tuple(row for part in parts for row in part.rows)
    # A file with no fields, such as Flickr's tokens, may be given beside one that has them.
    caption_rows = (
        row
        for part in parts
        for row in part.caption_rows or [(Cells({}, part.place), 0)] * len(part.captions)
    )
    captions = tuple(caption for part in parts for caption in part.captions)
    return replace(image, captions=captions, rows=rows, caption_rows=tuple(caption_rows) if rows else ())


def _conflict(mention: CaptionedImage, here: str, there: str, earlier: CaptionedImage) -> DataError:
    return DataError(
        f"{mention.place}: {here}, but at {earlier.place} {there}. Give each image one id, file and split."
    )
