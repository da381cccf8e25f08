"""COCO's caption annotations, and its image_info files, which have no captions."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from datamodules.captions.records import (
    CaptionedImage,
    parse_captions,
    parse_file,
    parse_id,
    parse_split,
    split_named_in,
)
from datamodules.errors import DataError

COCO_FOLDER = re.compile(r"(?:train|val|test)20\d\d")


def read_coco(document: dict[str, Any], path: Path) -> Iterator[CaptionedImage]:
    """Not pycocotools' index: it fails on captions beside "categories", and tells id 42 from "42"."""
    captions: dict[int | str, list[str]] = {}
    first_mention: dict[int | str, str] = {}
    for place, annotation in _objects(document, "annotations", path):
        if "caption" not in annotation:
            raise DataError(f'{place} has no "caption". Of COCO\'s files, use those named captions_*.json.')
        image_id = parse_id(annotation.get("image_id"), place)
        captions.setdefault(image_id, []).extend(parse_captions(annotation["caption"], place))
        first_mention.setdefault(image_id, place)

    split_of_file = split_named_in(path.stem)
    if not document.get("images"):
        for image_id, place in first_mention.items():
            yield CaptionedImage(image_id, str(image_id), tuple(captions[image_id]), split_of_file, place)
        return
    for place, image in _objects(document, "images", path):
        image_id = parse_id(image.get("id"), place)
        file = parse_file(image.get("file_name") or image.get("filename") or str(image_id), place)
        folder = COCO_FOLDER.search(file)
        split = (
            parse_split(image.get("split"), place)
            or split_of_file
            or split_named_in(folder[0] if folder else "")
        )
        yield CaptionedImage(image_id, file, tuple(captions.pop(image_id, ())), split, place)
    for image_id in captions:
        raise DataError(f'{first_mention[image_id]}: image_id {image_id} is not among the file\'s "images".')


def _objects(document: dict[str, Any], key: str, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    items = document.get(key) or []
    if not isinstance(items, list):
        raise DataError(f'{path}: "{key}" should be a list.')
    for number, item in enumerate(items):
        if not isinstance(item, dict):
            raise DataError(f"{path}, {key}[{number}]: expected an object, but found {item!r:.60}.")
        yield f"{path}, {key}[{number}]", item
