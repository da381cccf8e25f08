"""Links from a dataset's folder to files that lie elsewhere."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from datamodules.features.reused import Held
from datamodules.limits import MAX_SHARDS

log = logging.getLogger(__name__)

IMAGE_LINKS = "images"


def link_features(held: Mapping[int, Held], folder: Path) -> tuple[list[list[Any]], list[str]] | None:
    """A shard's rows, and its LMDB files. None if the features have to be copied.

    The links are hard, so each dataset stays whole when the other is deleted.
    """
    _unlink(list(folder.glob("linked-*.mdb")))
    numbers: dict[Path, int] = {}
    rows = []
    for position, each in held.items():
        path, key, sizes = each.dataset.stored_as(each.at)
        rows.append(
            [position, key.hex(), each.checksum, each.picture, *sizes, numbers.setdefault(path, len(numbers))]
        )
    if not 0 < len(numbers) <= MAX_SHARDS:
        return None
    links = [folder / f"linked-{number}.mdb" for number in numbers.values()]
    try:
        for link, path in zip(links, numbers, strict=True):
            link.hardlink_to(path.resolve())
    except OSError as error:  # Another filesystem, or another user's file.
        log.info("Copying the features, because they cannot be linked (%s).", error.strerror)
        _unlink(links)
        return None
    return rows, [link.name for link in links]


def _unlink(links: Sequence[Path]) -> None:
    for link in links:
        link.unlink(missing_ok=True)


def one_image_folder(folders: Mapping[str, Path], dataset: Path) -> Path | None:
    """Where each image's `file` leads to its picture: the only folder, or one of links to several."""
    if not folders or "" in folders:
        return folders[""].resolve() if folders else None
    for label, folder in folders.items():
        (link := dataset / IMAGE_LINKS / label).parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):  # Another shard has made it, or there are no links here. Training needs none.
            link.symlink_to(folder.resolve(), target_is_directory=True)
    return dataset.resolve() / IMAGE_LINKS
