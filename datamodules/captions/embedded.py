"""Which rows are one image, where each row of captions holds a picture of its own."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import xxhash

from datamodules.captions.records import CaptionedImage
from datamodules.images.members import names_container, open_file
from datamodules.images.parquet_pictures import digest_in
from datamodules.io.progress import track


def container_labels(paths: Sequence[Path]) -> dict[Path, str]:
    """Each container's path below the folder that holds them all, which moving that folder keeps."""
    whole = {path: Path(os.path.abspath(path)) for path in paths if names_container(path.name)}  # noqa: PTH100 (a hub's cache is made of links)
    root = os.path.commonpath([path.parent for path in whole.values()]) if whole else ""
    return {path: absolute.relative_to(root).as_posix() for path, absolute in whole.items()}


def joined_by_picture(mentions: list[CaptionedImage]) -> list[CaptionedImage]:
    """A file may repeat a picture for each of its captions, or give different pictures one name.

    So rows of one split, with the same name or with none, are one image only if their bytes are the same.
    """
    names = {
        at: None if each.id == each.file else each.id for at, each in enumerate(mentions) if each.picture
    }
    rows = Counter(names.values())
    doubtful = [at for at, name in names.items() if rows[name] > 1]
    firsts: dict[tuple[object, ...], int] = {}
    first_of = {
        at: firsts.setdefault((names[at], mentions[at].split, _digest(mentions[at])), at)
        for at in (track(doubtful, "Comparing images that share a name", len(doubtful)) if doubtful else ())
    }
    pictures = Counter(name for name, *_ in firsts)
    joined = list(mentions)
    for at, first in first_of.items():
        own = mentions[first]
        joined[at] = replace(mentions[at], file=own.file, id=own.id if pictures[names[at]] == 1 else own.file)
    return joined


def _digest(mention: CaptionedImage) -> str:
    if digest := digest_in(mention.file):
        return digest
    with open_file(mention.picture or Path()) as file:
        return xxhash.xxh3_64_hexdigest(content) if (content := file.read()) else mention.file
