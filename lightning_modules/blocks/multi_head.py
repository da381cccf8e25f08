"""Multi-head attention (Vaswani et al. 2017), in parts, so that keys and values can be kept."""

import torch
from torch import Tensor, nn

from datamodules.batch import Rows
from lightning_modules.blocks.attention import Annotations
from lightning_modules.blocks.kernels import without_cudnn_attention
from lightning_modules.blocks.step_linear import StepLinear


class MultiHeadAttention(nn.Module):
    """The caller projects with `query` and `key_value`, and so decides what is projected only once."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.width = heads, heads * -(-width // heads)  # A head's width is rounded up.
        self.query, self.key_value = StepLinear(width, self.width), StepLinear(width, 2 * self.width)

    def project_kv(self, regions: Tensor, mask: Tensor) -> Annotations:
        keys, values = self.key_value(regions).chunk(2, dim=2)
        return Annotations(values, keys, ~mask)

    def forward(
        self,
        queries: Tensor,
        values: Tensor,
        keys: Tensor,
        padding: Tensor | None = None,
        causal: bool = False,
    ) -> Tensor:
        """(groups, queries, width) attend within their groups. `padding` is (groups, keys)."""
        mask = None if padding is None else ~padding[:, None, None]
        with without_cudnn_attention():
            attended = nn.functional.scaled_dot_product_attention(
                self._split(queries), self._split(keys), self._split(values), mask, is_causal=causal
            )
        return attended.transpose(1, 2).flatten(2)

    def over_regions(self, annotations: Annotations, rows: Rows, queries: Tensor) -> Tensor:
        """The (rows, width) queries go to their images, so the regions are never copied for each row."""
        attended = self(_by_image(queries, rows, len(annotations.keys)), *annotations)
        return attended.flatten(0, 1).index_select(0, rows.slot)

    def weights(self, annotations: Annotations, rows: Rows, queries: Tensor) -> Tensor:
        """What `over_regions` never shows: its (rows, regions) weights, as a mean over the heads."""
        keys = self._split(annotations.keys)
        scores = self._split(_by_image(queries, rows, len(keys))) @ keys.mT / keys.size(3) ** 0.5
        weights = scores.masked_fill(annotations.padding[:, None, None], -torch.inf).softmax(dim=3)
        return weights.mean(dim=1).flatten(0, 1).index_select(0, rows.slot)

    def _split(self, vectors: Tensor) -> Tensor:
        return vectors.unflatten(2, (self.heads, -1)).transpose(1, 2)  # (groups, heads, vectors, head width)


def _by_image(queries: Tensor, rows: Rows, images: int) -> Tensor:
    grid = queries.new_zeros(images * rows.per_image, queries.size(1)).index_copy(0, rows.slot, queries)
    return grid.unflatten(0, (images, rows.per_image))
