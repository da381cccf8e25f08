"""Reads caption files of any known format, which it tells from their content."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from datamodules.captions.coco_json import read_coco
from datamodules.captions.flickr_tokens import read_tokens
from datamodules.captions.karpathy_json import read_karpathy
from datamodules.captions.records import CaptionedImage
from datamodules.errors import DataError
from datamodules.text_files import read_text


def read_captions(files: Sequence[Path]) -> list[CaptionedImage]:
    """One record for each image, in the order of first mention."""
    return _merged(image for path in files for image in _read_file(Path(path)))


def _read_file(path: Path) -> Iterator[CaptionedImage]:
    text = read_text(path)
    if not text.lstrip().startswith("{"):
        return read_tokens(text, path)
    document: Any = json.loads(text)
    if "annotations" in document:
        return read_coco(document, path)
    return read_karpathy(document["images"], path)


def _merged(mentions: Iterable[CaptionedImage]) -> list[CaptionedImage]:
    images: dict[int | str, CaptionedImage] = {}
    for mention in mentions:
        if first := images.get(mention.id):
            if first.file != mention.file:
                raise DataError(f"{mention.place}: id {mention.id} is used twice.")
            mention = replace(first, captions=first.captions + mention.captions)
        images[mention.id] = mention
    return list(images.values())
