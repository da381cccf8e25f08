"""An LSTM whose inputs are split by when they become known."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.batch import Captions
from lightning_modules.blocks.fusable import Fusable
from lightning_modules.blocks.launches import on_a_gpu
from lightning_modules.blocks.step_linear import StepLinear, unrolled

# cuDNN then copies the weights into its own order, which we have had to change anyway.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")


class LstmUpdate(Fusable):
    """Gates to the new state (Jiang et al. 2018, Eqs. 1 to 3)."""

    def compute(self, gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        switches, candidate = gates.split([3 * cell.size(1), cell.size(1)], dim=1)
        input_gate, forget_gate, output_gate = switches.sigmoid().chunk(3, dim=1)
        cell = forget_gate * cell + input_gate * candidate.tanh()
        return output_gate * cell.tanh(), cell


class Lstm(nn.Module):
    """Multiplies only what depends on the previous step: its own state and `input_width` more numbers.

    Words and image vectors are known before the loop, so callers project them all at once and pass the
    result as `known`. An LSTM with nothing known in advance takes its bias from here instead.
    """

    torchs_order: Tensor  # Torch's kernels have the candidate before the output gate.
    zero: Tensor  # Its bits are zeros of any type, so it need not be cast at each word.
    watch: Callable[[Tensor], None] | None = None  # If set, it is shown the gates' inputs.

    def __init__(self, width: int, input_width: int = 0, bias: bool = False) -> None:
        super().__init__()
        self.width = width
        self.from_step = StepLinear(input_width + width, 4 * width, bias=bias)
        self.update = LstmUpdate()
        order = torch.arange(4 * width).view(4, width)[[0, 1, 3, 2]].flatten()
        self.register_buffer("torchs_order", order, persistent=False)
        self.register_buffer("zero", torch.zeros(1, dtype=torch.long), persistent=False)

    def forward(
        self, hidden: Tensor, cell: Tensor, *inputs: Tensor, known: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        gates = self.from_step(torch.cat([*inputs, hidden], dim=1) if inputs else hidden)
        gates = gates if known is None else gates + known
        if self.watch:
            self.watch(gates)
        if not on_a_gpu(gates):
            return self.update(gates, cell)
        # One kernel each way. It adds two sets of gates, and like nn.LSTMCell keeps the cell in their type.
        gates, nothing = (
            _Swap.apply(gates, self.torchs_order, 1),
            self.zero.view(gates.dtype)[:1].expand_as(gates),
        )
        return torch.ops.aten._thnn_fused_lstm_cell(gates, nothing, cell.to(gates.dtype))[:2]

    def read(self, captions: Captions, inputs: Tensor, to_gates: nn.Linear) -> Tensor:
        """The hidden states along captions, from a zero state. Both have a row for each token."""
        if on_a_gpu(inputs):
            zeros = self.from_step.weight.new_zeros(captions.lengths.numel(), self.width)
            states = self.along(captions.by_time(inputs), to_gates.weight, to_gates.bias[None], zeros, zeros)
            return captions.by_token(states)
        hidden = cell = self.from_step.weight.new_zeros(captions.sizes[0], self.width)
        steps = []
        with unrolled(self):
            for gates in to_gates(inputs).split(captions.sizes):
                hidden, cell = self(hidden[: len(gates)], cell[: len(gates)], known=gates)
                steps.append(hidden)
        return torch.cat(steps)

    def along(self, inputs: Tensor, weight: Tensor, biases: Tensor, hidden: Tensor, cell: Tensor) -> Tensor:
        """All of (time, rows, width) inputs in one call to cuDNN, which has no bf16.

        `biases` is (groups, gates), for equal groups of rows. cuDNN takes only one bias, so they go in as the
        weights of one-hot inputs.
        """
        (time, rows, _), groups = inputs.shape, len(biases)
        with torch.autocast(inputs.device.type, enabled=False):
            group = torch.eye(groups, dtype=weight.dtype, device=weight.device)
            group = group.repeat_interleave(rows // groups, dim=0).expand(time, -1, -1)
            weights = (torch.cat([weight, biases.to(weight.dtype).T], dim=1), self.from_step.weight)
            inputs = torch.cat([inputs.to(weight.dtype), group], dim=2)
            states = torch.lstm(
                inputs,
                [part.to(weight.dtype)[None].contiguous() for part in (hidden, cell)],
                [_Swap.apply(each, self.torchs_order, 0) for each in weights],
                has_biases=False,
                num_layers=1,
                dropout=0.0,
                train=torch.is_grad_enabled(),
                bidirectional=False,
                batch_first=False,
            )[0]
            if self.watch:  # cuDNN keeps its gates to itself.
                before = torch.cat([hidden.to(states.dtype)[None], states[:-1]])
                self.watch(inputs @ weights[0].T + before @ weights[1].T)
            return states


class _Swap(torch.autograd.Function):
    """`index_select` by an order that undoes itself, so that its gradient is one launch and not two."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, order: Tensor, dim: int) -> Tensor:
        ctx.order, ctx.dim = order, dim
        return values.index_select(dim, order)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(ctx.dim, ctx.order), None, None
