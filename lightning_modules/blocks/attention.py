"""Additive attention over an image's regions (Xu et al. 2015)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from datamodules.batch import Rows
from lightning_modules.blocks.fusable import Fusable
from lightning_modules.blocks.kernels import use_stock_bmm
from lightning_modules.blocks.step_linear import StepLinear

use_stock_bmm()


class Annotations(NamedTuple):
    values: Tensor  # (images, regions, width)
    keys: Tensor  # (images, regions, attention width)
    padding: Tensor  # (images, regions)


class AttentionWeights(Fusable):
    """The element-wise part of attention."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = nn.Linear(width, 1, bias=False)

    def compute(self, keys: Tensor, padding: Tensor, image: Tensor, query: Tensor) -> Tensor:
        # In place, because this (rows, regions, width) tensor is the largest that a step makes.
        energy = keys.index_select(0, image).add_(query[:, None]).tanh_()
        return self.score(energy).squeeze(2).masked_fill(padding[image], -torch.inf).softmax(dim=1)


class Attention(nn.Module):
    def __init__(self, region_width: int, query_width: int, width: int) -> None:
        super().__init__()
        self.key = nn.Linear(region_width, width)
        self.query = StepLinear(query_width, width, bias=False)
        self.weights = AttentionWeights(width)

    def annotate(self, regions: Tensor, mask: Tensor) -> Annotations:
        keys = self.key(regions)
        return Annotations(regions.to(keys.dtype), keys, ~mask)

    def forward(self, annotations: Annotations, rows: Rows, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """The context vectors (rows, width) and the weights behind them (rows, regions)."""
        values, keys, padding = annotations
        if rows.whole and not self.weights.fused:
            energy = (keys[:, None] + self.query(hidden).view(len(keys), rows.per_image, 1, -1)).tanh_()
            scores = self.weights.score(energy).squeeze(3).masked_fill(padding[:, None], -torch.inf)
            weights = scores.softmax(dim=2, dtype=values.dtype)  # (images, per_image, regions)
            return torch.bmm(weights, values).flatten(0, 1), weights.flatten(0, 1)
        weights = self.weights(keys, padding, rows.image, self.query(hidden))
        # The small weights go to their image's regions, so the large regions are never copied for each row.
        images, regions, _ = values.shape
        grid = weights.new_zeros(images * rows.per_image, regions).index_copy(0, rows.slot, weights)
        contexts = torch.bmm(grid.view(images, rows.per_image, regions).to(values.dtype), values)
        return contexts.flatten(0, 1).index_select(0, rows.slot), weights
