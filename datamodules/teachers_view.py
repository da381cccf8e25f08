"""A student's training images as a teacher sees them: the same pictures, in the teacher's own dataset."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from datamodules.batch import ImageExtras, Images
from datamodules.dataset import Dataset
from datamodules.store.manifest import PICTURES

PARTS = ("regions", "mask", "pooled", "ids", "pixels")
PART, FIELD = "teacher's ", "teacher's field "


@dataclass(frozen=True)
class TeachersView:
    read: Callable[[Iterable[int]], Images]  # from places in the teacher's dataset
    places: dict[int, int]  # those places, by the place in the student's dataset

    def __call__(self, indices: Iterable[int]) -> Images:
        return self.read([self.places[index] for index in indices])

    def added_to(self, images: Images, indices: Iterable[int]) -> Images:
        """As extra fields, which loaders, devices and CUDA graphs already carry."""
        theirs = self(indices)
        added = {PART + name: part for name in PARTS if (part := getattr(theirs, name)) is not None}
        added |= {FIELD + name: value for name, value in theirs.extras.items()}
        return images._replace(extras=ImageExtras(images.extras | added))


def teachers_images(images: Images) -> Images:
    """What `TeachersView.added_to` added."""
    extras = {
        name.removeprefix(FIELD): each for name, each in images.extras.items() if name.startswith(FIELD)
    }
    parts = {name: images.extras[PART + name] for name in PARTS if PART + name in images.extras}
    return Images(**parts, extras=ImageExtras(extras))


def same_pictures(ours: Dataset, indices: Sequence[int], theirs: Dataset) -> dict[int, int]:
    """The place in `theirs` of each of our images that it has.

    Ids and names recur in unrelated datasets, so they decide only where there are no pixels to compare.
    """
    marks: list[Callable[[Dataset, int], Hashable]] = [lambda dataset, at: dataset.pictures[at].item()]
    if not all(each.manifest.extractor and PICTURES in each.manifest.checksums for each in (ours, theirs)):
        marks.append(lambda dataset, at: (dataset.images[at].id, Path(dataset.images[at].file).stem))
    found: dict[int, int] = {}
    for mark in reversed(marks):
        places = {mark(theirs, at): at for at in range(len(theirs))}
        found |= {at: places[mark(ours, at)] for at in indices if mark(ours, at) in places}
    return found


def to_label(dataset: Dataset) -> list[int]:
    """The training images that have no captions, apart from copies of validation and test images."""
    held_out = set(dataset.pictures[dataset.indices("val") + dataset.indices("test")].tolist())
    uncaptioned = (index for index in dataset.indices("train") if not dataset.images[index].captions)
    return [index for index in uncaptioned if dataset.pictures[index].item() not in held_out]
