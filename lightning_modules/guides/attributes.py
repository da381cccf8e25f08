"""A guide that knows only what the decoder could learn for itself."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, linear

from datamodules.batch import Images
from lightning_modules.guides.cache import cached
from lightning_modules.guides.guide import WordGuide, log_ratio
from lightning_modules.guides.training_set import TrainingSet

STEPS, BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY = 400, 128, 2e-3, 1.0


class Attributes(WordGuide):
    """A linear classifier of the share of an image's captions that have each word."""

    mean: Tensor
    deviation: Tensor
    weight: Tensor  # (vocabulary, pooled width)
    bias: Tensor
    usual_share: Tensor

    def fit(self, train: TrainingSet) -> None:
        deviation, mean = torch.std_mean(train.pooled.float(), dim=0, correction=0)
        self.register_buffer("mean", mean)
        self.register_buffer("deviation", deviation.square().mean().sqrt().clamp(min=1e-6))
        self.register_buffer("usual_share", train.usual_share)
        inputs = train.pooled, train.captions, train.vocabulary.words, STEPS, LEARNING_RATE, WEIGHT_DECAY
        for name, learnt in cached(lambda: self._learn(train), "attributes", *inputs).items():
            self.register_buffer(name, learnt)

    def forward(self, images: Images, positions: Tensor | None = None) -> Tensor:
        share = linear(self._standardised(images.pooled), self.weight, self.bias).sigmoid()
        return log_ratio(share, self.usual_share)

    def _standardised(self, pooled: Tensor) -> Tensor:
        return (pooled - self.mean) / self.deviation

    @torch.enable_grad()
    def _learn(self, train: TrainingSet) -> dict[str, Tensor]:
        weight = torch.zeros(len(train.vocabulary), len(self.mean), requires_grad=True)
        bias = self.usual_share.logit(eps=1e-6).requires_grad_()
        groups: list[dict[str, Any]] = [{"params": [weight]}, {"params": [bias], "weight_decay": 0}]
        optimiser = torch.optim.AdamW(groups, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
        steps, generator = max(STEPS, 8 * len(train) // BATCH_SIZE), torch.Generator().manual_seed(0)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        for batch in torch.randint(len(train), (steps, BATCH_SIZE), generator=generator):
            logits = linear(self._standardised(train.pooled[batch]), weight, bias)
            shares = torch.from_numpy(train.image_words[batch.numpy()].toarray())
            optimiser.zero_grad()
            binary_cross_entropy_with_logits(logits, shares, reduction="sum").backward()
            optimiser.step()
            schedule.step()
        return {"weight": weight.detach(), "bias": bias.detach()}
