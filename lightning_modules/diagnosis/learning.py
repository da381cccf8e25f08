"""Signs that a decoder is not learning: saturated gates, and a loss that word frequencies alone match."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.batch import Batch
from datamodules.vocabulary import UNKNOWN, References
from lightning_modules.blocks.lstm import Lstm
from lightning_modules.diagnosis.measuring import Checks, Mean

SATURATED = 5.0  # Beyond it, a sigmoid passes on less than 3% of the gradient that it does at zero.
# The review steps are few beside a caption's words, so one share for both would hide them.
SHARES = {"decoder": "saturated_gates", "reviewer": "saturated_review_gates"}


@contextmanager
def counting_saturated_gates(network: nn.Module) -> Iterator[Checks]:
    """Gives the shares of saturated gates, which fill in as the network's LSTMs run."""
    shares: Checks = {}

    def count(name: str, gates: Tensor) -> None:
        total, items = shares.get(name, (0, 0))
        shares[name] = Mean(total + (gates.abs() > SATURATED).sum(), items + gates.numel())

    lstms = {place: each for place, each in network.named_modules() if isinstance(each, Lstm)}
    for place, lstm in lstms.items():
        for part in SHARES.keys() & place.split("."):
            lstm.watch = partial(count, SHARES[part])
    try:
        yield shares
    finally:
        for lstm in lstms.values():
            lstm.watch = None


class Unigram:
    """Predicts each token by its frequency in the training captions, and by nothing else."""

    def __init__(self, training: References, vocabulary_size: int) -> None:
        tokens = training.with_end().words
        counts = 1 + np.bincount(
            np.where(tokens < vocabulary_size, tokens, UNKNOWN), minlength=vocabulary_size
        )
        self.token_nll = torch.from_numpy(-np.log(counts / counts.sum())).float()

    def nll(self, batch: Batch) -> Mean:
        """Of a human caption, weighted as `val/loss` is."""
        captions = batch.captions
        self.token_nll = self.token_nll.to(captions.targets.device)
        total = captions.masked(self.token_nll[captions.targets]).sum()
        return Mean(total * batch.image_count / batch.caption_count, batch.image_count)
