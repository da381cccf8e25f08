"""Images whose pictures are the same, pixel for pixel, in more than one split."""

import numpy as np

from datamodules.dataset import Dataset
from datamodules.problems import counted


def copies_across_splits(dataset: Dataset) -> dict[str, int]:
    """How many validation and test images have a copy in an earlier split, as in {"test in train": 2}."""
    pictures = {split: dataset.pictures[dataset.indices(split)] for split in ("train", "val", "test")}
    pairs = (("val", "train"), ("test", "train"), ("test", "val"))
    counts = {f"{one} in {other}": int(np.isin(pictures[one], pictures[other]).sum()) for one, other in pairs}
    return {pair: count for pair, count in counts.items() if count}


def copies_in_words(copies: dict[str, int]) -> str:
    parts = ((pair.partition(" in "), count) for pair, count in copies.items())
    return ", ".join(f"{counted(count, f'{one} image')} also in {other}" for (one, _, other), count in parts)
