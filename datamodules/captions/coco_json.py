"""COCO's caption annotations, and its image_info files, which have no captions."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from datamodules.captions.fields import Described, Field
from datamodules.captions.kept_cells import with_cells
from datamodules.captions.records import (
    FLAGS,
    CaptionedImage,
    is_true,
    parse_captions,
    parse_file,
    parse_id,
    parse_split,
    split_named_in,
)
from datamodules.errors import DataError

COCO_FOLDER = re.compile(r"(?:train|val|test)20\d\d")


def is_coco(document: Any) -> bool:
    if not isinstance(document, dict):
        return False
    annotation, image = (_first_keys(document.get(key)) for key in ("annotations", "images"))
    if annotation:
        return bool(annotation & {"image_id", "bbox"})
    return (
        "id" in image
        and bool(image & {"file_name", "filename"})
        and not image & {"caption", "captions", "text"}
    )


def _first_keys(items: Any) -> set[str]:
    return set(items[0]) if isinstance(items, list) and items and isinstance(items[0], dict) else set()


def read_coco(document: dict[str, Any], path: Path, described: Described) -> Iterator[CaptionedImage]:
    """Not pycocotools' index: it fails on captions beside "categories", and tells id 42 from "42"."""
    described = described.below("annotations").below("images")
    captions: dict[int | str, list[str]] = {}
    annotations: dict[int | str, list[dict[str, Any]]] = {}  # One for each caption.
    flagged: Counter[int | str] = Counter()
    first_mention: dict[int | str, str] = {}
    for place, annotation in _objects(document, "annotations", path):
        if "bbox" in annotation and "caption" not in annotation and not described.caption:
            raise DataError(
                f'{place} has no "caption". COCO\'s captions are in the files named captions_*.json.'
            )
        caption = _field(annotation, described.caption or "caption", described, place)
        image_id = parse_id(annotation.get("image_id"), place)
        is_flagged = any(is_true(annotation.get(flag)) for flag in FLAGS)
        texts = () if is_flagged else parse_captions(caption, place)
        captions.setdefault(image_id, []).extend(texts)
        annotations.setdefault(image_id, []).extend([annotation] * len(texts))
        flagged[image_id] += is_flagged
        first_mention.setdefault(image_id, place)
    if described.caption and captions and not any(captions.values()):
        raise described.refusal(place, annotation)

    used = {
        "id",
        "image_id",
        "file_name",
        "filename",
        "split",
        *FLAGS,
        *map(str, (described.image, described.caption)),
    }
    split_of_file = split_named_in(path.stem)
    images = (
        _objects(document, "images", path)
        if document.get("images")
        else ((place, {"id": key}) for key, place in first_mention.items())
    )
    for place, image in images:
        image_id = parse_id(image.get("id"), place)
        name = image.get("file_name") or image.get("filename") or str(image_id)
        if described.image not in (None, "image_id"):
            name = _field(image, str(described.image), described, place)
        file = parse_file(name, place)
        folder = COCO_FOLDER.search(file)
        split = (
            parse_split(image.get("split"), place)
            or split_of_file
            or split_named_in(folder[0] if folder else "")
        )
        texts, own = tuple(captions.pop(image_id, ())), annotations.pop(image_id, [])
        record = CaptionedImage(image_id, file, texts, split, place, flagged[image_id])
        yield with_cells(record, described.keep, image, own, range(len(own)), used)
    for image_id in captions:
        raise DataError(f'{first_mention[image_id]}: image_id {image_id} is not among the file\'s "images".')


def _field(record: dict[str, Any], path: str, described: Described, place: str) -> Any:
    if path in record:
        return record[path]
    if not (fields := Field.matching(path, list(record))):
        raise described.refusal(place, record, f'there is no "{path}"')
    return fields[0].of(list(record.values()))


def _objects(document: dict[str, Any], key: str, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    items = document.get(key) or []
    if not isinstance(items, list):
        raise DataError(f'{path}: "{key}" should be a list.')
    for number, item in enumerate(items):
        if not isinstance(item, dict):
            raise DataError(f"{path}, {key}[{number}]: expected an object, but found {item!r:.60}.")
        yield f"{path}, {key}[{number}]", item
