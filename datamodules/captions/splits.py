"""Gives each image its split: from lists, else from the caption file, else by a seeded draw."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from operator import attrgetter
from pathlib import Path

from datamodules.captions.records import CaptionedImage, parse_id
from datamodules.errors import DataError
from datamodules.images.file_names import NameIndex
from datamodules.io.paths import user_path
from datamodules.io.text_files import read_text
from datamodules.problems import counted, listed

log = logging.getLogger(__name__)

FLICKR8K_LISTS = {"train": "trainimages.txt", "val": "devimages.txt", "test": "testimages.txt"}
MOST_HELD_OUT = 5_000
HEADING = re.compile(r"(image|file)?[ _]?(name|id|path)?s?", re.IGNORECASE)

Entry = tuple[int, str, list[str]]  # A list's line number, its text, and the files that it could mean.


class DrawnImage(CaptionedImage):
    """One whose split was drawn, and so may still be changed."""

    __slots__ = ()


def lists_beside(caption_file: Path) -> dict[str, Path]:
    """Flickr_8k.trainImages.txt and its fellows, or else all of train.txt, val.txt and test.txt."""
    caption_file = user_path(caption_file)
    files = {path.name.lower(): path for path in caption_file.parent.iterdir()}
    flickr8k = {split: files.get(f"flickr_8k.{name}") for split, name in FLICKR8K_LISTS.items()}
    plain = {split: files.get(f"{split}.txt") for split in FLICKR8K_LISTS}
    if any(flickr8k.values()):
        return {split: path for split, path in flickr8k.items() if path}
    found = {split: path for split, path in plain.items() if path and path != caption_file}
    return found if len(found) == len(plain) else {}


def split_by_lists(
    images: Sequence[CaptionedImage], lists: Mapping[str, Path], encoding: str | None = None
) -> list[CaptionedImage]:
    """With a training list, unlisted images are left out. Without one they train, as in Karpathy's split."""
    listed_as = _read_lists(images, lists, encoding)
    log.info("Read the splits from %s.", ", ".join(map(str, lists.values())))
    kept = []
    for image in images:
        if image.file in listed_as:
            kept.append(replace(image, split=listed_as[image.file]))
        elif image.split in ("val", "test") and image.split not in lists:
            kept.append(image)
        elif "train" not in lists:
            kept.append(replace(image, split="train" if image.split in (None, "train") else "restval"))
    if len(kept) < len(images):
        log.info("Left out %s that no split list names.", counted(len(images) - len(kept), "image"))
    return kept


def _read_lists(
    images: Sequence[CaptionedImage], lists: Mapping[str, Path], encoding: str | None
) -> dict[str, str]:
    files = NameIndex(image.file for image in images)
    by_id = {image.id: [image.file] for image in images}
    listed_as: dict[str, str] = {}
    problems = []
    for split, path in lists.items():
        lines = [line.strip().strip('",;').strip() for line in read_text(path, encoding).split("\n")]
        # A number may be one image's file name and another's id; then it is ambiguous.
        entries = [
            (number, name, sorted({*files.matches(name), *by_id.get(parse_id(name, str(path)), [])}))
            for number, name in enumerate(lines, 1)
            if name
        ]
        entries = _below_heading(entries)
        if not entries:
            problems.append(f"{path} names no images")
        for number, name, found in entries:
            if len(found) > 1:
                problems.append(f"{path}, line {number}: {name} could be {' or '.join(found[:3])}")
            elif not found:
                problems.append(f"{path}, line {number}: {name:.80} is not in the caption files")
            elif (other := listed_as.setdefault(found[0], split)) != split:
                problems.append(f"{path}, line {number}: {name} is also in {lists[other]}")
    if problems:
        raise DataError(f"The split lists need one image's file name or id on each line:\n{listed(problems)}")
    return listed_as


def _below_heading(entries: list[Entry]) -> list[Entry]:
    """Without a column's name, and any title above it."""
    for at, (_, name, found) in enumerate(entries):
        if found:
            break
        if HEADING.fullmatch(name):
            return entries[at + 1 :]
    return entries


def split_as_given(images: Sequence[CaptionedImage]) -> list[CaptionedImage]:
    if unsplit := [f"{image.place}: {image.file}" for image in images if not image.split and image.captions]:
        raise DataError(
            f"Some images have a split and these have none:\n{listed(unsplit)}\n"
            "Give them one, or use --val-list and --test-list, or --random-split."
        )
    return [image if image.split else replace(image, split="test") for image in images]


def split_at_random(images: Sequence[CaptionedImage], seed: int) -> list[CaptionedImage]:
    """A tenth of the captioned images each for validation and test, whatever the order of the file's rows."""
    files = [image.file for image in images if image.captions]
    files.sort(key=lambda file: _lot(seed, file))
    size = min(max(len(files) // 10, 1), MOST_HELD_OUT) if len(files) >= 3 else 0
    held_out = dict.fromkeys(files[:size], "val") | dict.fromkeys(files[size : 2 * size], "test")
    log.info(
        "Made a random split with seed %d: %d train, %d val, %d test. To choose the split yourself, use "
        "--val-list and --test-list.",
        *(seed, len(images) - 2 * size, size, size),
    )
    values = attrgetter(*(each.name for each in fields(CaptionedImage)))
    return [replace(DrawnImage(*values(image)), split=held_out.get(image.file, "train")) for image in images]


def keep_copies_together(
    images: Sequence[CaptionedImage], pictures: Sequence[int], seed: int
) -> Sequence[CaptionedImage]:
    """Deals a drawn split again, in the same order and sizes, with all copies of a picture in one split."""
    groups: dict[int, list[int]] = {}
    for at in sorted(range(len(images)), key=lambda at: _lot(seed, images[at].file)):
        groups.setdefault(pictures[at], []).append(at)
    if all(len({images[at].split for at in group}) == 1 for group in groups.values()):
        return images
    sizes, smallest = Counter(image.split for image in images), min(map(len, groups.values()))
    dealt, filled = list(images), Counter[str]()
    for group in groups.values():
        # A picture with very many copies, such as a placeholder, must not be all that is scored.
        fits = (
            s for s in ("val", "test") if filled[s] < sizes[s] and len(group) <= max(sizes[s] // 2, smallest)
        )
        can_be_scored = len(groups) >= 3 and all(images[at].captions for at in group)
        split = next(fits, "train") if can_be_scored else "train"
        filled[split] += len(group)
        for at in group:
            dealt[at] = replace(images[at], split=split)
    log.info(
        "Made a new random split that keeps the copies of an image (%d in all) in one split: %d train, %d "
        "val, %d test.",
        *(len(images) - len(groups), filled["train"], filled["val"], filled["test"]),
    )
    return dealt


def _lot(seed: int, file: str) -> bytes:
    return hashlib.sha256(f"{seed} {file}".encode()).digest()


def first_of_each_split(images: Sequence[CaptionedImage], limit: int) -> list[CaptionedImage]:
    """restval counts as train."""
    seen: Counter[str | None] = Counter()
    kept = []
    for image in images:
        split = "train" if image.split == "restval" else image.split
        seen[split] += 1
        if seen[split] <= limit:
            kept.append(image)
    return kept
