"""An LSTM whose inputs are split by when they become known."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from datamodules.batch import Captions
from lightning_modules.blocks.backends.choice import backend_for
from lightning_modules.blocks.backends.fused_lstm import FusedLstm
from lightning_modules.blocks.caption_decoder import State
from lightning_modules.blocks.fusable import Fusable
from lightning_modules.blocks.step_linear import StepLinear, unrolled


class LstmUpdate(Fusable):
    """Gates to the new state (Jiang et al. 2018, Eqs. 1 to 3)."""

    def compute(self, gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        sigmoid_gates, candidate = gates.split([3 * cell.size(1), cell.size(1)], dim=1)
        input_gate, forget_gate, output_gate = sigmoid_gates.sigmoid().chunk(3, dim=1)
        cell = forget_gate * cell + input_gate * candidate.tanh()
        return output_gate * cell.tanh(), cell


class Lstm(nn.Module):
    """An LSTM cell that multiplies only what depends on the previous step.

    Words and image vectors are known before the loop, so callers project them all at once and pass the
    result as `known`. The gates are in the order input, forget, output, candidate.

    Args:
        width: The width of the hidden state and of the cell.
        input_width: The total width of the `inputs` that each step is given, such as a context vector.
        bias: Whether the gates have a bias here. Set it if no `known` brings one.
    """

    watch: Callable[[Tensor], None] | None = None  # If set, it is called with the gates' pre-activations.

    def __init__(self, width: int, input_width: int = 0, bias: bool = False) -> None:
        super().__init__()
        self.width = width
        self.from_step = StepLinear(input_width + width, 4 * width, bias=bias)
        self.update, self.kernels = LstmUpdate(), FusedLstm(width)  # The backend uses one or the other.

    def forward(
        self, hidden: Tensor, cell: Tensor, *inputs: Tensor, known: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Takes one step.

        Args:
            hidden: The previous hidden state, (rows, width).
            cell: The previous cell, (rows, width).
            *inputs: Each is (rows, any width), and their widths add up to `input_width`.
            known: What is added to the gates' pre-activations, (rows, 4 × width).

        Returns:
            The next hidden state and cell, each (rows, width).
        """
        gates = self.from_step(torch.cat([*inputs, hidden], dim=1) if inputs else hidden)
        gates = gates if known is None else gates + known
        if self.watch:
            self.watch(gates)
        return backend_for(gates).lstm_cell(self, gates, cell)

    def run(
        self,
        captions: Captions,
        inputs: Tensor,
        to_gates: nn.Linear,
        first_state: State | None = None,
        image_gates: Tensor | None = None,
    ) -> Tensor:
        """Reads whole captions. This is for an LSTM with no `input_width` and no `bias`.

        Args:
            captions: They say which caption and time each token belongs to.
            inputs: One vector for each token, (tokens, any width).
            to_gates: Projects `inputs` to 4 × width, with a bias.
            first_state: The hidden state and the cell, each (images, width). They are zeros by default.
            image_gates: What is added to the gates at every word, (images, 4 × width).

        Returns:
            The hidden state after each token, (tokens, width).
        """
        state = first_state or (self.from_step.weight.new_zeros(len(captions.lengths), self.width),) * 2
        with unrolled(self):
            return backend_for(inputs).lstm_sequence(self, captions, inputs, to_gates, state, image_gates)
