"""Flickr8k's and Flickr30k's token files: `name.jpg#0`, a tab, the caption."""

import re
from collections.abc import Iterator
from pathlib import Path

from datamodules.captions.records import CaptionedImage, parse_captions, parse_file
from datamodules.captions.table import QUOTED
from datamodules.errors import DataError

TOKEN_LINE = re.compile(r"([^\t]{1,500}?\.\w+)#\d+(?:[\s,;|](.*))?")
TITLE_LINES = 10


def first_token_line(text: str) -> int | None:
    """Counted from 0. Lines above it are a title, so they must not name an image."""
    for number, line in enumerate(text.split("\n", TITLE_LINES)[:TITLE_LINES]):
        if TOKEN_LINE.fullmatch(line.strip()):
            return number
        if re.search(r"\.(jpe?g|png)\b", line, re.IGNORECASE):
            break
    return None


def read_tokens(text: str, path: Path) -> Iterator[CaptionedImage]:
    start = first_token_line(text) or 0
    for number, line in enumerate(text.split("\n")[start:], start + 1):
        if line.strip(" \t,;|"):
            place = f"{path}, line {number}"
            if not (match := TOKEN_LINE.fullmatch(line.strip().lstrip("\ufeff"))):
                raise DataError(
                    f"{place}: expected `name.jpg#0`, a tab and a caption, but found {line!r:.80}."
                )
            file = parse_file(match[1], place)
            yield CaptionedImage(
                file, file, parse_captions(_caption(match[2] or "", place), place), place=place
            )


def _caption(cell: str, place: str) -> str:
    if quoted := QUOTED.fullmatch(cell):  # The file has been through a spreadsheet.
        return quoted[1].replace('""', '"')
    if "\t" in cell.strip():
        raise DataError(f"{place}: a tab follows the caption in {cell!r:.80}. Remove the further columns.")
    return cell
