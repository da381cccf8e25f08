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
    """The keys and values of each image's regions, which Xu et al. call annotations."""

    values: Tensor  # (images, regions, width)
    keys: Tensor  # (images, regions, attention width)
    padding: Tensor  # (images, regions), true where a region is padding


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
    """Scores each region as w · tanh(K·region + Q·hidden), and averages the regions by the scores' softmax.

    Call `annotate` once for a batch of images, and the module itself at each word. An image's captions,
    samples or beams all share one copy of its regions.

    Args:
        region_width: The width of a region, and so of the context vector.
        query_width: The width of the hidden state that attends.
        width: The width of the space in which the two are added.
    """

    def __init__(self, region_width: int, query_width: int, width: int) -> None:
        super().__init__()
        self.key = nn.Linear(region_width, width)
        self.query = StepLinear(query_width, width, bias=False)
        self.weights = AttentionWeights(width)

    def annotate(self, regions: Tensor, mask: Tensor) -> Annotations:
        """Projects the regions to their keys.

        Args:
            regions: (images, regions, region_width).
            mask: (images, regions), false where a region is padding.
        """
        keys = self.key(regions)
        return Annotations(regions.to(keys.dtype), keys, ~mask)

    def forward(self, annotations: Annotations, rows: Rows, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Attends once from each row.

        Args:
            annotations: What `annotate` returned.
            rows: Which image each row of `hidden` belongs to.
            hidden: (rows, query_width).

        Returns:
            The context vectors, (rows, region_width), and the attention weights, (rows, regions).
        """
        query = self.query(hidden)
        if rows.whole and not self.weights.fused:
            return self._by_broadcasting(annotations, rows, query)
        values, keys, padding = annotations
        weights = self.weights(keys, padding, rows.image, query)
        # The small weights go to their image's regions, so the large regions are never copied for each row.
        images, regions, _ = values.shape
        grid = weights.new_zeros(images * rows.per_image, regions).index_copy(0, rows.slot, weights)
        contexts = torch.bmm(grid.view(images, rows.per_image, regions).to(values.dtype), values)
        return contexts.flatten(0, 1).index_select(0, rows.slot), weights

    def _by_broadcasting(self, annotations: Annotations, rows: Rows, query: Tensor) -> tuple[Tensor, Tensor]:
        """The same for rows that fill their grid, where nothing need be gathered."""
        values, keys, padding = annotations
        energy = (keys[:, None] + query.view(len(keys), rows.per_image, 1, -1)).tanh_()
        scores = self.weights.score(energy).squeeze(3).masked_fill(padding[:, None], -torch.inf)
        weights = scores.softmax(dim=2, dtype=values.dtype)  # (images, per_image, regions)
        return torch.bmm(weights, values).flatten(0, 1), weights.flatten(0, 1)
