"""From caption files to the images that a dataset will hold."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from datamodules.captions import splits
from datamodules.captions.records import CaptionedImage
from datamodules.errors import DataError
from datamodules.limits import MAX_CAPTION_CHARACTERS
from datamodules.problems import counted, listed
from datamodules.tokenizers import words

log = logging.getLogger(__name__)


def select_images(
    images: Sequence[CaptionedImage],
    first_file: Path,
    lists: Mapping[str, Path],
    random_split: bool,
    seed: int,
    limit: int | None,
    encoding: str | None = None,
) -> tuple[list[CaptionedImage], list[str]]:
    """The usable images, each with its split, and a line for each one that is not usable."""
    if lists and random_split:
        raise DataError("--random-split cannot be combined with --train-list, --val-list or --test-list.")
    has_splits = any(image.split for image in images)
    if not (lists or has_splits or random_split):
        lists = splits.lists_beside(first_file)
    if lists:
        images = splits.split_by_lists(images, lists, encoding)
    elif random_split or (not has_splits and any(image.captions for image in images)):
        images = splits.split_at_random(images, seed)
    else:
        images = splits.split_as_given(images)
    images = [image for image in images if image.captions or not image.flagged]
    return _usable(splits.first_of_each_split(images, limit) if limit else images)


def _usable(images: Sequence[CaptionedImage]) -> tuple[list[CaptionedImage], list[str]]:
    usable, problems, wordless = [], [], []
    for image in images:
        if any(len(caption) > MAX_CAPTION_CHARACTERS for caption in image.captions):
            problems.append(
                f"{image.place}: {image.file} has a caption of over {MAX_CAPTION_CHARACTERS:,} characters"
            )
            continue
        may_lack_captions = image.split == "test" or (image.split != "val" and not image.captions)
        if image.split in ("train", "restval") and not all(map(words, image.captions)):
            wordless += [
                f"{image.place}: {caption!r:.60}" for caption in image.captions if not words(caption)
            ]
            image = image.rewritten(lambda caption: [caption] if words(caption) else [])
        if image.captions or may_lack_captions:
            usable.append(image)
        else:
            problems.append(f"{image.place}: {image.file} has no caption with a word in it")
    if wordless:
        log.warning(
            "Left out %s with no words:\n%s", counted(len(wordless), "training caption"), listed(wordless)
        )
    if bare := [image for image in usable if not image.captions and image.split != "test"]:
        log.warning(
            "Keeping %s with no caption, such as %s (%s). By default, training skips such images.",
            *(counted(len(bare), "training image"), bare[0].file, bare[0].place),
        )
    return usable, problems
