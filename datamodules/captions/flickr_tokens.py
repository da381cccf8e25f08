"""Flickr8k's and Flickr30k's token files: `name.jpg#0`, a tab, the caption."""

import re
from collections.abc import Iterator
from pathlib import Path

from datamodules.captions.delimited import unquoted
from datamodules.captions.records import CaptionedImage, Mention, parse_captions, parse_file

# COCO-CN leaves out the extension, and Flickr8k-CN puts a language before the number.
TOKEN_LINE = re.compile(r"([^\t]{1,500}?\.\w+|[\w-]{0,200}\d)(?:#[a-z]+)?#\d+(?:[\s,;|](.*))?")
UNNUMBERED = re.compile(r'^([^\s,;|"]+\.(?:jpe?g|png|webp)):? +(?=[^\s,;|])', re.IGNORECASE | re.MULTILINE)
TITLE_LINES = 10


def numbered(text: str) -> str:
    """Lines of `name.jpg`, a space and the caption, as token lines."""
    return UNNUMBERED.sub(r"\1#0 ", text) if UNNUMBERED.match(text) else text


def first_token_line(text: str) -> int | None:
    """Counted from 0. Lines above it are a title, so they must not name an image."""
    for number, line in enumerate(text.split("\n", TITLE_LINES)[:TITLE_LINES]):
        if TOKEN_LINE.fullmatch(line.strip()):
            return number
        if re.search(r"\.(jpe?g|png)\b", line, re.IGNORECASE):
            break
    return None


def read_tokens(text: str, path: Path) -> Iterator[Mention]:
    start = first_token_line(text) or 0
    for number, line in enumerate(text.split("\n")[start:], start + 1):
        if not line.strip(" \t,;|"):
            continue
        place = f"{path}, line {number}"
        if not (match := TOKEN_LINE.fullmatch(line.strip().lstrip("\ufeff"))):
            yield f"{place}: expected `name.jpg#0`, a tab and a caption, but found {line!r:.80}."
        elif "\t" in (cell := match[2] or "").strip() and unquoted(cell) == cell:
            yield f"{place}: a tab follows the caption in {cell!r:.80}. Remove the columns after the caption."
        else:  # Quotes show that the file has been through a spreadsheet.
            file = parse_file(match[1], place)
            yield CaptionedImage(file, file, parse_captions(unquoted(cell), place), place=place)
