"""A linear layer that is applied once for each word, without paying for its weight once for each word."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

LARGE_WEIGHT = 2**20


class Tape:
    """Each step's input and output gradient, in the backward pass that is running."""

    def __init__(self) -> None:
        self._task = -1
        self._steps: list[tuple[Tensor, Tensor]] = []

    @property
    def steps(self) -> list[tuple[Tensor, Tensor]]:
        # A pass that wants only the inputs' gradients, or that fails, never collects what it left here.
        if (task := torch._C._current_graph_task_id()) != self._task:
            self._task, self._steps = task, []
        return self._steps


class StepLinear(nn.Linear):
    """`nn.Linear`, with the same results and the same gradients of every order.

    Autograd would build a weight-sized gradient at every step and add them up, and autocast would cast the
    weight at every step. Inside `unrolled`, both happen once for the whole caption. A decoder's loops
    are already inside it, so use this layer wherever `advance` or `step` would use `nn.Linear`.

    It maps (..., in_features) to (..., out_features), and its state dict is that of `nn.Linear`.

    Args:
        in_features: The width of the input.
        out_features: The width of the output.
        bias: Whether a learned bias is added. It is by default.
    """

    # By precision and gradient mode, either of which a loop may change as it goes.
    shared: dict[tuple[torch.dtype, bool], tuple[Tensor, Tape, Tensor | None]] | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        # torch.func's transforms cannot see through a tape.
        if self.shared is None or torch._C._are_functorch_transforms_active():
            return super().forward(inputs)
        if inputs.dim() != 2:
            return self.forward(inputs.reshape(-1, inputs.size(-1))).view(
                *inputs.shape[:-1], self.out_features
            )
        dtype = _working_dtype(self.weight)
        if (mode := (dtype, torch.is_grad_enabled())) not in self.shared:
            tape, cast = Tape(), None if self.bias is None else self.bias.to(dtype)
            self.shared[mode] = _WeightGradient.apply(self.weight.to(dtype), tape), tape, cast
        weight, tape, bias = self.shared[mode]
        outputs = _Product.apply(inputs.to(dtype), weight, tape)
        return outputs if bias is None else outputs + bias


@contextmanager
def unrolled(module: nn.Module) -> Iterator[None]:
    """Wraps a loop over the steps of `module`, so that its `StepLinear` layers share work between them."""
    layers = [layer for layer in module.modules() if isinstance(layer, StepLinear) and layer.shared is None]
    for layer in layers:
        layer.shared = {}
    try:
        yield
    finally:
        for layer in layers:
            layer.shared = None


class _Product(torch.autograd.Function):
    """One step. Its backward pass leaves the weight's share of the work on the tape."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, tape: Tape) -> Tensor:
        ctx.save_for_backward(inputs if weight.requires_grad else None, weight)
        ctx.tape = tape
        if _suits_onednn(weight):
            return nn.functional.linear(inputs.to_mkldnn(), weight).to_dense()
        return inputs @ weight.T

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        inputs, weight = ctx.saved_tensors
        to_inputs = gradient @ weight if ctx.needs_input_grad[0] else None
        if not ctx.needs_input_grad[1]:
            return to_inputs, None, None
        if torch.is_grad_enabled():  # create_graph: on the tape, the graph would hold itself alive.
            return to_inputs, gradient.T @ inputs, None
        ctx.tape.steps.append((inputs.detach(), gradient))
        return to_inputs, None, None


class _WeightGradient(torch.autograd.Function):
    """Every step depends on this node, so autograd reaches it last, when the tape is full."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, tape: Tape) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.tape = tape
        return weight.view_as(weight)

    @staticmethod
    def backward(ctx: Any, direct: Tensor | None) -> tuple[Tensor | None, None]:
        """`direct` is what came by the graph and not by the tape, as in a gradient's own gradient."""
        if not (steps := ctx.tape.steps):
            return direct, None
        inputs, gradients = (torch.cat(parts) for parts in zip(*steps, strict=True))
        steps.clear()
        taped = gradients.T @ inputs
        return taped if direct is None else taped + direct, None


def _working_dtype(weight: Tensor) -> torch.dtype:
    device = weight.device.type
    cast = torch.is_autocast_enabled(device) and weight.dtype != torch.float64
    return torch.get_autocast_dtype(device) if cast else weight.dtype


def _suits_onednn(weight: Tensor) -> bool:
    """On a CPU, oneDNN multiplies a few rows by a weight that is too large for the cache faster than BLAS."""
    plain = weight.is_cpu and weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return plain and weight.numel() >= LARGE_WEIGHT and torch.backends.mkldnn.is_available()
