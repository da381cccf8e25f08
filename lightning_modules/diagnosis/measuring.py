"""Figures that are means over a split, and what a method makes of them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from datamodules.batch import Batch, Captions
from lightning_modules.blocks.captioner import Reading
from lightning_modules.cider_metric import TextCider

Figure = float | list[float] | dict[str, float]


class Mean(NamedTuple):
    """One batch's share of a mean. Vectors are means place by place."""

    total: Tensor
    items: Tensor | float  # how many the total is over


Checks = dict[str, Mean]


class Probe(NamedTuple):
    """Batches as the captioner is given them, each of two images or more."""

    train: Iterable[Batch]
    val: Iterable[Batch]
    cider: TextCider  # against the validation images' captions


class Diagnosis(NamedTuple):
    figures: dict[str, Figure]
    findings: list[str]  # plain sentences


def measure(checks: Callable[[Batch], Checks], batches: Iterable[Batch]) -> dict[str, Tensor]:
    """Each check's mean over all the batches. A mean of nothing is 0."""
    found = [checks(batch) for batch in batches]
    means = {}
    for name in found[0]:
        total, count = (sum(parts) for parts in zip(*(each[name] for each in found), strict=True))
        means[name] = torch.where(torch.as_tensor(count) > 0, total / count, 0)
    return means


def nll(reading: Reading, batch: Batch) -> Mean:
    """A human caption's negative log-likelihood."""
    return Mean(reading.nll(reading.run(batch.captions)).sum(), batch.caption_count)


def shuffled(captions: Captions) -> Captions:
    """Gives each image its neighbour's captions."""
    return Captions.pack(captions.unpack(captions.targets).roll(1, 0), captions.lengths.roll(1, 0))
