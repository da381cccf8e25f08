"""Word detectors trained by multiple-instance learning (Fang et al. 2015)."""

import torch
from torch import Tensor, nn

from datamodules.batch import Images

FIRST_BIAS = -6.5  # Noisy-OR over dozens of undecided regions would start saturated at 1.
FAINT = 1e-6


def noisy_or(logits: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The log-probabilities that some region shows a word and that none does, each (images, words)."""
    precise = torch.promote_types(logits.dtype, torch.float32)
    logits = logits.to(precise).masked_fill(~mask[..., None], -torch.inf)
    absent = -nn.functional.softplus(logits).sum(dim=1)
    # When every region is faint, 1 − Π(1 − p) rounds to zero. It is then Σp, which log space can hold.
    exact = torch.log(-torch.expm1(absent.clamp(max=-FAINT)))
    return torch.where(absent > -FAINT, logits.logsumexp(dim=1), exact), absent


class AttributeModel(nn.Module):
    """The probability that each frequent word belongs in an image's captions.

    With `folds`, further detectors each leave one fold of the training images out. They describe those
    images to the captioner, which then meets attributes no surer in training than they are afterwards.
    """

    def __init__(self, region_width: int, words: int, folds: int = 0) -> None:
        super().__init__()
        self.words, self.folds = words, folds
        self.weight = nn.Parameter(torch.zeros(1 + folds, words, region_width))
        self.bias = nn.Parameter(torch.full((1 + folds, words), FIRST_BIAS))

    def forward(self, images: Images, training_positions: Tensor | None = None) -> Tensor:
        if training_positions is None or not self.folds:
            return self._detect(images, 0)[0].exp()
        unseen = torch.stack([self._detect(images, 1 + fold)[0] for fold in range(self.folds)])
        return unseen.take_along_dim((training_positions % self.folds).view(1, -1, 1), dim=0)[0].exp()

    def loss(self, images: Images, mentioned: Tensor) -> Tensor:
        """The main detector's binary cross-entropy against (images, words), summed."""
        return self._cross_entropy(images, mentioned, 0).sum()

    def fold_loss(self, images: Images, mentioned: Tensor, training_positions: Tensor) -> Tensor:
        losses = [
            self._cross_entropy(images, mentioned, 1 + fold) * (training_positions % self.folds != fold)
            for fold in range(self.folds)
        ]
        return torch.stack(losses).sum()

    def _cross_entropy(self, images: Images, mentioned: Tensor, detector: int) -> Tensor:
        return -torch.where(mentioned, *self._detect(images, detector)).sum(dim=1)

    def _detect(self, images: Images, detector: int) -> tuple[Tensor, Tensor]:
        logits = nn.functional.linear(images.regions, self.weight[detector], self.bias[detector])
        return noisy_or(logits, images.mask)
