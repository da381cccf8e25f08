"""Karpathy's dataset_coco.json, dataset_flickr8k.json and dataset_flickr30k.json."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from datamodules.captions.kept_cells import with_cells
from datamodules.captions.records import CaptionedImage, numbered_captions, parse_file, parse_id, parse_split
from datamodules.errors import DataError

USED = frozenset(
    ("filename", "filepath", "cocoid", "imgid", "id", "split", "sentences", "sentids", "sentid", "tokens")
)


def is_karpathy(document: Any) -> bool:
    images = document.get("images") if isinstance(document, dict) else None
    first = images[0] if isinstance(images, list) and images else None
    return isinstance(first, dict) and {"sentences", "filename"} <= first.keys()


def read_karpathy(images: list[Any], path: Path, keep: tuple[str, ...] | None) -> Iterator[CaptionedImage]:
    for number, image in enumerate(images):
        place = f"{path}, images[{number}]"
        if not isinstance(image, dict) or not isinstance(image.get("sentences"), list):
            raise DataError(f'{place}: expected an object with "filename" and a list of "sentences".')
        file = parse_file(image.get("filename"), place)
        ids = [image[key] for key in ("cocoid", "imgid", "id") if image.get(key) is not None]
        captions = numbered_captions(map(_text, image["sentences"]), place)
        record = CaptionedImage(
            id=parse_id(ids[0], place) if ids else file,
            file=f"{image['filepath']}/{file}" if image.get("filepath") else file,
            captions=tuple(captions.values()),
            split=parse_split(image.get("split"), place),
            place=place,
        )
        yield with_cells(record, keep, image, image["sentences"], captions, USED)


def _text(sentence: object) -> object:
    if isinstance(sentence, dict) and "raw" not in sentence and isinstance(sentence.get("tokens"), list):
        return " ".join(map(str, sentence["tokens"]))
    return sentence
