"""Flickr8k's and Flickr30k's token files: `name.jpg#0`, a tab, the caption."""

import re
from collections.abc import Iterator
from pathlib import Path

from datamodules.captions.records import CaptionedImage, parse_captions, parse_file
from datamodules.errors import DataError

TOKEN_LINE = re.compile(r"([^\t#]+\.\w+)#\d+(?:\s+(.*))?")


def read_tokens(text: str, path: Path) -> Iterator[CaptionedImage]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            place = f"{path}, line {number}"
            if not (match := TOKEN_LINE.fullmatch(line.strip())):
                raise DataError(
                    f"{place}: expected `name.jpg#0`, a tab and a caption, but found {line!r:.80}."
                )
            file = parse_file(match[1], place)
            yield CaptionedImage(file, file, parse_captions(match[2], place), place=place)
