"""A GPU's path through our code, on a CPU: the same operators, and graphs that replay what they recorded.

The tensors are real, because torch cannot run a backward pass on fake CUDA tensors without a driver.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from lightning_modules import graphs
from lightning_modules.blocks.backends.choice import forced_cuda_backend

WIDENED_ON_CUDA = {"softmax", "log_softmax", "sum", "cumsum", "exp", "log", "pow", "square", "layer_norm"}
CALLS_IN_A_REPLAY = 3  # the graph, and the random generator's seed and offset


@contextmanager
def emulated_gpu() -> Iterator[None]:
    with (
        torch.library._scoped_library("aten", "IMPL") as kernels,
        patch.object(graphs, "CudaRecorder", lambda: record),
        forced_cuda_backend(),
    ):
        kernels.impl("_thnn_fused_lstm_cell", _lstm_cell, "CPU")
        kernels.impl("_thnn_fused_lstm_cell_backward_impl", _lstm_cell_backward, "CPU")
        yield


class AsCudaDispatches(TorchFunctionMode):
    """Where torch picks other operators on CUDA than on a CPU."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is functional.dropout and kwargs["training"] and kwargs["p"]:
            return torch.native_dropout(args[0], kwargs["p"], True)[0]
        if function is torch.lstm_cell:
            inputs, (hidden, cell), from_input, from_hidden, *biases = args
            gates = functional.linear(inputs, from_input), functional.linear(hidden, from_hidden)
            others = (part.to(gates[0].dtype) for part in (cell, *biases))
            return torch.ops.aten._thnn_fused_lstm_cell(*gates, *others)[:2]
        widens = getattr(function, "__name__", "") in WIDENED_ON_CUDA and not kwargs.get("dtype")
        if widens and torch.is_autocast_enabled("cpu") and args[0].is_floating_point():
            args = (args[0].float(), *args[1:])
        return function(*args, **kwargs)


class Launches(TorchDispatchMode):
    """Counts the operators that start a kernel, so not views and not allocations."""

    count = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = operator.overloadpacket.__name__
        self.count += not (_is_a_view(operator) or "empty" in name or operator.namespace == "profiler")
        return operator(*args, **kwargs or {})


class _Recording(TorchDispatchMode):
    """As in a CUDA graph, a replay has the same memory and the same Python numbers as the capture."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, Any, Any, list[Any]]] = []

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator.overloadpacket.__name__ in ("_local_scalar_dense", "nonzero", "equal", "masked_select"):
            raise RuntimeError(f"{operator} makes the host wait")
        result = operator(*args, **kwargs or {})
        if not _is_a_view(operator):
            self.calls.append(
                tree_map_only(Tensor, Tensor.detach, (operator, args, kwargs or {}, tree_leaves(result)))
            )
        return result

    def replay(self) -> None:
        for _ in range(CALLS_IN_A_REPLAY):
            torch.zeros(0)  # for `Launches`
        with _disable_current_modes(), torch.no_grad(), torch.autocast("cpu", enabled=False):
            for operator, args, kwargs, places in self.calls:
                # oneDNN keeps what its backward pass needs only if gradients are on.
                with torch.set_grad_enabled("rnn" in operator.__name__):
                    results = tree_leaves(operator(*args, **kwargs))
                for place, result in zip(places, results, strict=True):
                    if isinstance(place, Tensor) and place is not result:
                        place.copy_(result)


def record(work: Callable[[], graphs.Tensors]) -> tuple[Callable[[], None], graphs.Tensors]:
    with _Recording() as recording:
        outputs = work()
    return recording.replay, outputs


def _is_a_view(operator: Any) -> bool:
    return operator.is_view or torch.Tag.inplace_view in operator.tags or "_unsafe_view" in operator.__name__


def _lstm_cell(gates: Tensor, more: Tensor, cell: Tensor, *biases: Tensor | None) -> tuple[Tensor, ...]:
    total = gates.float() + more + sum(bias for bias in biases if bias is not None)
    first, second, candidate, last = total.chunk(4, dim=1)
    active = first.sigmoid(), second.sigmoid(), candidate.tanh(), last.sigmoid()
    new_cell = active[1] * cell + active[0] * active[2]
    return tuple(
        each.to(gates.dtype) for each in (active[3] * new_cell.tanh(), new_cell, torch.cat(active, dim=1))
    )


def _lstm_cell_backward(
    to_hidden: Tensor | None,
    to_cell: Tensor | None,
    cell: Tensor,
    new_cell: Tensor,
    active: Tensor,
    biased: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    entering, keeping, candidate, leaving = active.float().chunk(4, dim=1)
    squashed = new_cell.float().tanh()
    through = torch.zeros_like(squashed) if to_hidden is None else to_hidden.float()
    into = through * leaving * (1 - squashed**2) + (0 if to_cell is None else to_cell)
    parts = (
        into * candidate * entering * (1 - entering),
        into * cell * keeping * (1 - keeping),
        into * entering * (1 - candidate**2),
        through * squashed * leaving * (1 - leaving),
    )
    gates = torch.cat(parts, dim=1).to(cell.dtype)
    return gates, (into * keeping).to(cell.dtype), gates.sum(dim=0) if biased else None
