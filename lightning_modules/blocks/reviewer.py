"""Review steps (Yang et al. 2016)."""

import torch
from torch import Tensor, nn

from datamodules.batch import Images
from lightning_modules.blocks.attention import Attention
from lightning_modules.blocks.backends.choice import backend_for
from lightning_modules.blocks.caption_decoder import State
from lightning_modules.blocks.first_state import ProjectedState
from lightning_modules.blocks.lstm import Lstm
from lightning_modules.blocks.step_linear import unrolled


class ReviewUnit(nn.Module):
    """The weights of one review step, or of all of them if they are shared."""

    def __init__(self, region_width: int, width: int, attention: int, guide_width: int) -> None:
        super().__init__()
        self.attention = Attention(region_width, width, attention)
        self.lstm = Lstm(width, input_width=region_width, bias=True)
        self.from_guide = nn.Linear(guide_width, 4 * width, bias=False) if guide_width else None


class Reviewer(nn.Module):
    """An attentive LSTM that reads no words. Its input is zero, or a guiding vector of `guide_width`."""

    def __init__(
        self,
        region_width: int,
        pooled_width: int,
        width: int,
        attention: int,
        steps: int,
        shared: bool,
        guide_width: int = 0,
    ) -> None:
        super().__init__()
        self.start = ProjectedState(pooled_width, width)
        self.steps_per_unit = steps if shared else 1
        self.units = nn.ModuleList(
            ReviewUnit(region_width, width, attention, guide_width) for _ in range(1 if shared else steps)
        )

    def forward(self, images: Images, guide: Tensor | None = None) -> tuple[Tensor, State, Tensor]:
        """Thought vectors (images, steps, width), the last state, and attention (images, steps, regions)."""
        rows = backend_for(images.pooled).rows(len(images.pooled), 1, images.pooled.device)
        hidden, cell = self.start(images.pooled)
        thoughts, attention = [], []
        with unrolled(self):
            for unit in self.units:
                assert isinstance(unit, ReviewUnit)
                annotations = unit.attention.annotate(images.regions, images.mask)
                known = unit.from_guide(guide) if unit.from_guide else None
                for _ in range(self.steps_per_unit):
                    context, weights = unit.attention(annotations, rows, hidden)
                    hidden, cell = unit.lstm(hidden, cell, context, known=known)
                    thoughts.append(hidden)
                    attention.append(weights)
        return torch.stack(thoughts, dim=1), (hidden, cell), torch.stack(attention, dim=1)
