"""Torch's own LSTM kernels, fed with our weights and our order of gates."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

# cuDNN then copies the weights into its own order, which we have had to change anyway.
warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")


class FusedLstm(nn.Module):
    """It has no weights. It is a module so that its two constants move to the device with the model."""

    torchs_order: Tensor  # Torch's kernels have the candidate before the output gate.
    zero: Tensor  # Its bits are zeros of any type, so it need not be cast at each word.

    def __init__(self, width: int) -> None:
        super().__init__()
        order = torch.arange(4 * width).view(4, width)[[0, 1, 3, 2]].flatten()
        self.register_buffer("torchs_order", order, persistent=False)
        self.register_buffer("zero", torch.zeros(1, dtype=torch.long), persistent=False)

    def cell(self, gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """One kernel each way. It adds two sets of gates, and keeps the cell in their type."""
        zeros = self.zero.view(gates.dtype)[:1].expand_as(gates)
        gates = _Swap.apply(gates, self.torchs_order, 1)
        return torch.ops.aten._thnn_fused_lstm_cell(gates, zeros, cell.to(gates.dtype))[:2]

    def sequence(
        self,
        inputs: Tensor,
        weights: tuple[Tensor, Tensor],
        biases: Tensor,
        state: Sequence[Tensor],
        watch: Callable[[Tensor], None] | None,
    ) -> Tensor:
        """The hidden states along (time, rows, width) inputs, from one call to cuDNN, which has no bf16.

        `weights` multiply the inputs and the hidden state. `biases` is (groups, gates), for equal groups of
        rows. cuDNN takes only one bias, so they go in as the weights of one-hot inputs.
        """
        (time, rows, _), groups = inputs.shape, len(biases)
        from_input, from_hidden = weights
        dtype = from_input.dtype
        with torch.autocast(inputs.device.type, enabled=False):
            group = torch.eye(groups, dtype=dtype, device=from_input.device)
            group = group.repeat_interleave(rows // groups, dim=0).expand(time, -1, -1)
            from_input = torch.cat([from_input, biases.to(dtype).T], dim=1)
            inputs = torch.cat([inputs.to(dtype), group], dim=2)
            first = [part.to(dtype)[None].contiguous() for part in state]
            hidden = torch.lstm(
                inputs,
                first,
                [_Swap.apply(each, self.torchs_order, 0) for each in (from_input, from_hidden)],
                has_biases=False,
                num_layers=1,
                dropout=0.0,
                train=torch.is_grad_enabled(),
                bidirectional=False,
                batch_first=False,
            )[0]
            if watch:  # cuDNN keeps its gates to itself.
                watch(inputs @ from_input.T + torch.cat([first[0], hidden[:-1]]) @ from_hidden.T)
            return hidden


class _Swap(torch.autograd.Function):
    """`index_select` by an order that undoes itself, so that its gradient is one launch and not two."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, order: Tensor, dim: int) -> Tensor:
        ctx.order, ctx.dim = order, dim
        return values.index_select(dim, order)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(ctx.dim, ctx.order), None, None
