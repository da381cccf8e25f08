"""COCO's files, through pycocotools. It is imported when it is used, and its prints are discarded."""

import io
import json
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pycocotools.coco import COCO


def read_instances(path: Path) -> "COCO":
    # COCO(path) would keep the outlines, which are most of the file and take gigabytes.
    return _indexed(json.loads(path.read_bytes(), object_hook=lambda item: item | {"segmentation": None}))


def load_results(
    results: Iterable[tuple[int | str | None, str]], ids: Iterable[int | str]
) -> dict[int | str, list[str]]:
    """Each image's captions, from (id, caption) pairs. Raises KeyError if one's id is not among `ids`."""
    entries: Any = [{"image_id": image, "caption": caption} for image, caption in results]
    if not entries:
        return {}
    references = _indexed({"info": {}, "images": [{"id": image} for image in ids]})
    try:
        with redirect_stdout(io.StringIO()):
            by_image: Any = references.loadRes(entries).imgToAnns
    except AssertionError as error:
        raise KeyError(str(error)) from error
    return {image: [entry["caption"] for entry in own] for image, own in by_image.items()}


def _indexed(dataset: Any) -> "COCO":
    from pycocotools.coco import COCO

    coco = COCO()
    coco.dataset = dataset
    with redirect_stdout(io.StringIO()):
        coco.createIndex()
    return coco
