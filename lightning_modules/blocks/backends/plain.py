"""The backend that does the least arithmetic: a caption's row is dropped as soon as it ends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import torch
from torch import Tensor, nn

from datamodules.batch import Captions, Rows
from lightning_modules.blocks.backends.fused_lstm import FusedLstm
from lightning_modules.blocks.caption_decoder import State

# From the rows, their inputs and their state to the next state and any attention weights.
Step = Callable[[Rows, Tensor, State], tuple[State, Tensor | None]]
# Each layer's hidden states, and any attention weights.
Outputs = tuple[tuple[Tensor, ...], Tensor | None]


class LstmParts(Protocol):
    """What a backend uses of an `Lstm`."""

    @property
    def from_step(self) -> nn.Linear: ...

    @property
    def update(self) -> nn.Module: ...

    @property
    def kernels(self) -> FusedLstm: ...

    @property
    def watch(self) -> Callable[[Tensor], None] | None: ...

    def __call__(self, hidden: Tensor, cell: Tensor, *, known: Tensor) -> State: ...


@dataclass(frozen=True)
class Backend:
    """All that a block does differently from one device to another. Backends differ only in rounding."""

    words_between_checks: int
    fixed_shapes: bool
    has_graphs: ClassVar[bool] = False

    def rows(self, images: int, per_image: int, device: torch.device) -> Rows:
        """A row for each of the images' captions. Decoding may drop rows unless they are `whole`."""
        return Rows.at(torch.arange(images * per_image, device=device), per_image)

    def captions(self, tokens: Tensor, lengths: Tensor) -> Captions:
        """Decoded (images, per_image, time) tokens, in the form that a decoder should read them in."""
        return Captions.pad(tokens, lengths) if self.fixed_shapes else Captions.pack(tokens, lengths)

    def is_check_due(self, time: int) -> bool:
        """Whether decoding should ask, before this word, which captions have ended."""
        return time > 0 and time % self.words_between_checks == 0 and not self.fixed_shapes

    def chunk_sizes(self, captions: Captions) -> list[int]:
        """How to split the tokens for work that would otherwise make a very large tensor."""
        return captions.sizes

    def scan(self, step: Step, captions: Captions, inputs: Tensor, first_state: State) -> Outputs:
        """Takes `step` along captions.

        `inputs` and the results have a row for each token. `first_state` has a row for each image, and is
        each layer's hidden state and cell in turn.
        """
        rows, steps = captions.rows, []
        state = tuple(part.index_select(0, rows.image) for part in first_state)
        for current in inputs.split(captions.sizes):
            if len(current) < len(rows.slot):
                rows, state = rows.first(len(current)), tuple(part[: len(current)] for part in state)
            state, attention = step(rows, current, state)
            steps.append((state[::2], attention))
        return joined(steps, torch.cat)

    def lstm_cell(self, lstm: LstmParts, gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """The next hidden state and cell."""
        return lstm.update(gates, cell)

    def lstm_sequence(
        self,
        lstm: LstmParts,
        captions: Captions,
        inputs: Tensor,
        to_gates: nn.Linear,
        first_state: State,
        image_gates: Tensor | None,
    ) -> Tensor:
        """The work of `Lstm.run`."""
        known = to_gates(inputs)
        if image_gates is not None:
            known = known + image_gates.index_select(0, captions.image)
        [hidden], _ = self.scan(
            lambda _, gates, state: (lstm(*state, known=gates), None), captions, known, first_state
        )
        return hidden

    def widened(self, hidden: Tensor, dtype: torch.dtype) -> Tensor:
        """Hidden states as losses should see them, where `dtype` is that of the weights."""
        return hidden


def joined(steps: Sequence[Outputs], join: Callable[[list[Tensor]], Tensor]) -> Outputs:
    """The outputs of all the steps as one."""
    hidden = tuple(join(list(layer)) for layer in zip(*(layers for layers, _ in steps), strict=True))
    attention = [weights for _, weights in steps if weights is not None]
    return hidden, join(attention) if attention else None
