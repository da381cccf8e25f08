"""Which images each rank reads, and when."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from datamodules.errors import DataError


class BatchPlan(NamedTuple):
    positions: np.ndarray
    image_count: float
    caption_count: float
    repeated: bool = False
    step: int | None = None  # the optimiser's, in training


@dataclass
class TrainingSampler:
    """An order that is a pure function of the seed and the optimiser steps taken.

    So a resumed run goes on with exactly the next batch, on any number of ranks, with no state to save.
    Images that do not fill a last step sit the epoch out.
    """

    positions: np.ndarray
    captions_per_image: np.ndarray
    batch_size: int  # over all ranks
    seed: int
    steps_taken: Callable[[], int] | None  # None: whole epochs, numbered by `set_epoch`
    rank: int = 0
    ranks: int = 1
    accumulate: int = 1
    max_batches: float | None = None
    reshuffle: bool = True
    epoch: int = 0

    def __post_init__(self) -> None:
        self.step_size = min(self.batch_size * self.accumulate, len(self.positions))
        if self.step_size < self.ranks * self.accumulate:
            raise DataError(
                f"A batch of {self.step_size // self.accumulate} images cannot be shared among {self.ranks} "
                "devices. Raise batch_size or use fewer devices."
            )
        self.steps = len(self.positions) // self.step_size
        self.steps = max(_limited(self.steps * self.accumulate, self.max_batches) // self.accumulate, 1)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.steps * self.accumulate

    def __iter__(self) -> Iterator[BatchPlan]:
        epoch, first_step = divmod(self.steps_taken(), self.steps) if self.steps_taken else (self.epoch, 0)
        order = np.random.default_rng([self.seed, epoch * self.reshuffle]).permutation(self.positions)
        shares = self.ranks * self.accumulate
        for step in range(first_step, self.steps):
            images = order[step * self.step_size : (step + 1) * self.step_size]
            captions = int(self.captions_per_image[images].sum())
            for share in np.array_split(images, shares)[self.rank :: self.ranks]:
                yield BatchPlan(
                    share, len(images) / shares, captions / shares, step=epoch * self.steps + step
                )


def evaluation_plans(
    captions_per_image: np.ndarray,
    batch_size: int,
    rank: int = 0,
    ranks: int = 1,
    max_batches: float | None = None,
) -> list[BatchPlan]:
    """Deals whole batches out in turn, so that they hold the same images on any number of ranks."""
    everything = np.arange(len(captions_per_image))
    batches = np.split(everything, range(batch_size, len(everything), batch_size))
    batches = batches[: _limited(len(batches), max_batches)]
    plans = [BatchPlan(batch, len(batch), int(captions_per_image[batch].sum())) for batch in batches]
    plans += [plans[-1]._replace(repeated=True)] * (-len(plans) % ranks)
    return plans[rank::ranks]


def _limited(batches: int, limit: float | None) -> int:
    """As in Lightning, an int is a count and a float is a share."""
    return max(int(batches * limit), 1) if isinstance(limit, float) else min(batches, limit or batches)
