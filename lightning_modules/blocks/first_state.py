"""Ways to start a decoder from the pooled image."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_modules.blocks.lstm import State


class ProjectedState(nn.Linear):
    """One projection of the global vector starts both the hidden state and the cell."""

    def forward(self, pooled: Tensor) -> State:  # type: ignore[override]
        projected = super().forward(pooled).to(pooled.dtype)  # Cells stay in full precision.
        return projected, projected


class StateTransformation(nn.Module):
    """Estimates the teacher's first state from the image alone (Wu and Mooney 2019)."""

    def __init__(self, pooled_width: int, width: int, layers: int) -> None:
        super().__init__()
        self.layers = layers
        self.network = nn.Sequential(
            nn.Linear(pooled_width, layers * width), nn.ReLU(), nn.Linear(layers * width, layers * width)
        )

    def forward(self, pooled: Tensor) -> State:
        return with_empty_cells(self.network(pooled).to(pooled.dtype).chunk(self.layers, dim=1))


def with_empty_cells(hidden: Sequence[Tensor]) -> State:
    return tuple(part for layer in hidden for part in (layer, torch.zeros_like(layer)))
