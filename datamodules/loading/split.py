"""The images of one split that a model learns from or is validated on."""

from collections.abc import Container

import numpy as np

from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.vocabulary import Vocabulary


class Split:
    """A position in it is a place in both `indices`, which point into the dataset, and `references`."""

    def __init__(self, dataset: Dataset, name: str, vocabulary: Vocabulary, left_out: Container[int]) -> None:
        self.name = name
        self.indices = np.array([i for i in captioned(dataset, name) if i not in left_out], np.int64)
        if not len(self.indices):
            raise DataError(f"{dataset.path} has no captioned images in its {name} split, which is needed.")
        self.references = vocabulary.encode_images(dataset.images[index] for index in self.indices)


def captioned(dataset: Dataset, split: str) -> list[int]:
    return [index for index in dataset.indices(split) if dataset.images[index].tokenised]
