"""A guide that knows only what the decoder could learn for itself."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, linear

from datamodules.batch import Images
from lightning_modules.guides.cache import cached
from lightning_modules.guides.guide import WordGuide, log_ratio
from lightning_modules.guides.training_set import TrainingSet

FOLDS, EPOCHS, LEAST_STEPS, BATCH_SIZE = 5, 8, 400, 128
LEARNING_RATE, WEIGHT_DECAY = 2e-3, 1.0


class Attributes(WordGuide):
    """A linear classifier of the share of an image's captions that have each word.

    A training image is scored out of fold, by a classifier that has not seen its captions.
    """

    mean: Tensor
    deviation: Tensor
    usual_share: Tensor
    weight: Tensor  # (vocabulary, pooled width)
    bias: Tensor
    # These are for training, and a checkpoint leaves them out.
    folds: Tensor | None  # (training images,)
    fold_weights: Tensor  # (folds, vocabulary, pooled width)
    fold_biases: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("folds", None, persistent=False)

    def fit(self, train: TrainingSet) -> None:
        deviation, mean = torch.std_mean(train.pooled.float(), dim=0, correction=0)
        self.register_buffer("mean", mean)
        self.register_buffer("deviation", deviation.square().mean().sqrt().clamp(min=1e-6))
        self.register_buffer("usual_share", train.usual_share)
        weight, bias = self.fit_folds(train)
        self.register_buffer("weight", weight.clone())
        self.register_buffer("bias", bias.clone())

    def fit_folds(self, train: TrainingSet) -> tuple[Tensor, Tensor]:
        """Keeps the folds' classifiers, which a loaded guide lacks. Returns the one that saw every fold."""
        folds = self.folds = train.identities[0] % FOLDS  # By its pixels, so an image's copies go with it.
        inputs = train.pooled, folds, train.captions, train.vocabulary.words, LEARNING_RATE, WEIGHT_DECAY
        learnt = cached(lambda: self._learn(train, folds), "attributes", *inputs)
        self.register_buffer("fold_weights", learnt["weights"][:FOLDS], persistent=False)
        self.register_buffer("fold_biases", learnt["biases"][:FOLDS], persistent=False)
        return learnt["weights"][FOLDS], learnt["biases"][FOLDS]

    def forward(self, images: Images, positions: Tensor | None = None) -> Tensor:
        inputs = (images.pooled - self.mean) / self.deviation
        if positions is None or self.folds is None:
            logits = linear(inputs, self.weight, self.bias)
        else:
            by_fold = _logits(inputs[:, None].expand(-1, FOLDS, -1), self.fold_weights, self.fold_biases)
            logits = by_fold.take_along_dim(self.folds[positions, None, None], dim=1).squeeze(1)
        return log_ratio(logits.sigmoid(), self.usual_share)

    @torch.enable_grad()
    def _learn(self, train: TrainingSet, folds: Tensor) -> dict[str, Tensor]:
        """One classifier without each fold, and a last one with them all."""
        inputs = ((train.pooled - self.mean) / self.deviation).to(train.device)
        sees = (folds[:, None] != torch.arange(FOLDS + 1)).to(inputs)
        # Each centres on its own images. Otherwise those that it leaves out would lie opposite to them.
        means = sees.T @ inputs / sees.sum(dim=0).clamp(min=1)[:, None]
        weights = inputs.new_zeros(FOLDS + 1, len(train.vocabulary), inputs.size(1)).requires_grad_()
        biases = self.usual_share.logit(eps=1e-6).repeat(FOLDS + 1, 1).to(inputs).requires_grad_()
        groups: list[dict[str, Any]] = [{"params": [weights]}, {"params": [biases], "weight_decay": 0}]
        optimiser = torch.optim.AdamW(groups, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
        steps = max(LEAST_STEPS, EPOCHS * len(train) // BATCH_SIZE)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        for batch in torch.randint(
            len(train), (steps, BATCH_SIZE), generator=torch.Generator().manual_seed(0)
        ):
            logits = _logits(inputs[batch, None] - means, weights, biases)
            shares = torch.from_numpy(train.image_words[batch.numpy()].toarray()).to(logits)
            targets = shares[:, None].expand_as(logits)
            optimiser.zero_grad()
            binary_cross_entropy_with_logits(
                logits, targets, sees[batch, :, None], reduction="sum"
            ).backward()
            optimiser.step()
            schedule.step()
        return {"weights": weights.detach(), "biases": _logits(-means[None], weights, biases)[0].detach()}


def _logits(inputs: Tensor, weights: Tensor, biases: Tensor) -> Tensor:
    """From (images, classifiers, width) to (images, classifiers, vocabulary)."""
    return torch.einsum("icw,cvw->icv", inputs, weights) + biases
