"""CIDEr-D of a whole split, as a torchmetrics Metric."""

import torch
from torch import Tensor
from torchmetrics import Metric

from caption_metrics.cider import CiderD
from datamodules.vocabulary import END, References

UNSCORED = -1.0


class CiderMetric(Metric):
    """Keeps one score for each image, so an image that two ranks both decode still counts once.

    Like the reported score, and unlike the reward, it does not count the end token.
    """

    higher_is_better = True
    is_differentiable = False
    full_state_update = False
    scores: Tensor

    def __init__(self, references: References) -> None:
        super().__init__()
        self.cider = CiderD(references.words, references.caption_lengths, references.captions_per_image)
        self.add_state("scores", torch.full((len(references.captions_per_image),), UNSCORED), "max")

    def update(self, tokens: Tensor, positions: Tensor) -> None:
        """`tokens` are (images, 1, time), filled with end tokens."""
        self.scores[positions] = self.cider(tokens, (tokens != END).sum(dim=2), positions)[:, 0]

    def compute(self) -> Tensor:
        return self.scores[self.scores != UNSCORED].mean()
