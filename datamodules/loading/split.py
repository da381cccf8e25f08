"""The images of one split that a model learns from or is validated on."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

import numpy as np

from datamodules.captions.cleaning import clean
from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.vocabulary import Vocabulary


class Split:
    """A position in it is a place in both `indices`, which point into the dataset, and `references`.

    The images that have only a teacher's `labels` come last, so the others keep their positions.
    """

    def __init__(
        self,
        dataset: Dataset,
        name: str,
        vocabulary: Vocabulary,
        left_out: Container[int],
        labels: Mapping[int, Sequence[str]],
    ) -> None:
        self.name = name
        if not (indices := [i for i in captioned(dataset, name) if i not in left_out]):
            raise DataError(
                f"{dataset.path} has no captioned images in its {name} split. Prepare it with some."
            )
        self.indices = np.array([*indices, *labels], np.int64)
        labelled = (
            replace(dataset.images[index], captions=tuple(own), tokenised=tuple(map(clean, own)))
            for index, own in labels.items()
        )
        self.references = vocabulary.encode_images([*(dataset.images[i] for i in indices), *labelled])


def captioned(dataset: Dataset, split: str) -> list[int]:
    return [index for index in dataset.indices(split) if dataset.images[index].tokenised]
