"""A linear layer that is applied once for each word, without paying for its weight once for each word."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

Tape = list[tuple[Tensor, Tensor]]  # each step's input and output gradient

LARGE_WEIGHT = 2**20


class StepLinear(nn.Linear):
    """`nn.Linear` on (rows, width) inputs, with the same results and gradients.

    Autograd would build a weight-sized gradient at every step and add them up, and autocast would cast the
    weight at every step. Inside `unrolled`, both happen once for the whole caption.
    """

    shared: tuple[Tensor, Tape] | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        if self.shared is None:
            return super().forward(inputs)
        weight, tape = self.shared
        outputs = _Product.apply(inputs.to(weight.dtype), weight, tape)
        return outputs if self.bias is None else outputs + self.bias.to(weight.dtype)


@contextmanager
def unrolled(module: nn.Module) -> Iterator[None]:
    """Wraps a loop over the steps of `module`."""
    layers = [layer for layer in module.modules() if isinstance(layer, StepLinear) and layer.shared is None]
    for layer in layers:
        device = layer.weight.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else layer.weight.dtype
        tape: Tape = []
        layer.shared = _WeightGradient.apply(layer.weight.to(dtype), tape), tape
    try:
        yield
    finally:
        for layer in layers:
            layer.shared = None


class _Product(torch.autograd.Function):
    """One step. Its backward pass leaves the weight's share of the work on the tape."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, tape: Tape) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        ctx.tape = tape
        if _suits_onednn(weight):
            return nn.functional.linear(inputs.to_mkldnn(), weight).to_dense()
        return inputs @ weight.T

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, None, None]:
        inputs, weight = ctx.saved_tensors
        if ctx.needs_input_grad[1]:
            ctx.tape.append((inputs.detach(), gradient))
        return gradient @ weight if ctx.needs_input_grad[0] else None, None, None


class _WeightGradient(torch.autograd.Function):
    """Every step depends on this node, so autograd reaches it last, when the tape is full."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, tape: Tape) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.tape = tape
        return weight.view_as(weight)

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor, None]:
        inputs, gradients = (torch.cat(steps) for steps in zip(*ctx.tape, strict=True))
        ctx.tape.clear()
        return gradients.T @ inputs, None


def _suits_onednn(weight: Tensor) -> bool:
    """On a CPU, oneDNN multiplies a few rows by a weight that is too large for the cache faster than BLAS."""
    plain = weight.is_cpu and weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return plain and weight.numel() >= LARGE_WEIGHT and torch.backends.mkldnn.is_available()
