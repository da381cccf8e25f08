"""Collections that use the same file names, told apart by the order in which they are given."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from datamodules.captions.records import CaptionedImage, parse_id
from datamodules.features.reused import HeldImages
from datamodules.images.places import ImagePlaces
from datamodules.problems import counted

log = logging.getLogger(__name__)


def paired(
    captions: Sequence[Path], sources: HeldImages | ImagePlaces, position: int, images: list[CaptionedImage]
) -> list[CaptionedImage]:
    """An ambiguous name in a caption file goes to the source in the same position.

    It stays ambiguous, and is refused later, if anything suggests that the order means nothing.
    """
    if not 1 < len(captions) == len(sources.labels) or images[0].picture:
        return images
    path, own, candidates = Path(captions[position]), sources.labels[position], sources.candidates(images)
    held = Counter(label for names in candidates for label in sources.labels if _under(label, names))
    words = {path.stem, path.absolute().parent.name}
    likeness = {label: len(words.intersection(label.split("/"))) for label in sources.labels}
    if any(held[label] > held[own] or likeness[label] > likeness[own] for label in sources.labels):
        return images
    renamed, files = [], set()
    for image, names in zip(images, candidates, strict=True):
        if len(names) > 1 and len(ours := _under(own, names)) == 1:
            has_own_id = image.id not in (image.file, parse_id(image.file, image.place))
            renamed.append(replace(image, file=ours[0], id=image.id if has_own_id else ours[0]))
            files.add(ours[0])
        else:
            renamed.append(image)
    if files:
        log.info(
            "%s: taking %s from %s, because the two are in the same position among their options.",
            path,
            counted(len(files), "ambiguous name"),
            own,
        )
    return renamed


def _under(label: str, names: Sequence[str]) -> list[str]:
    return [name for name in names if name.startswith(f"{label}/")]
