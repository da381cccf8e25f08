"""CUDA graphs: a function's kernels are recorded once for each shape of input, then replayed at one go."""

import gc
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lightning_modules.blocks.backends.choice import backend_for, fixed_shapes

log = logging.getLogger(__name__)

Tensors = Sequence[Tensor]
TOLERANCE = 0.05  # Far above what the order of a sum changes in bf16, and far below another batch's result.


class CudaRecorder:
    """Its graphs share their memory, so each one's outputs hold only until the next replay of any."""

    def __init__(self) -> None:
        self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def __call__(self, work: Callable[[], Tensors]) -> tuple[Callable[[], None], Tensors]:
        gc.collect()  # An earlier stage's graph, if it were collected during the capture, would spoil it.
        graph, main = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        self.stream.wait_stream(main)
        try:
            with torch.cuda.stream(self.stream):  # torch.cuda.graph stays on it if the capture fails.
                work()  # Libraries set themselves up for a stream at their first call.
                _without_waiting(work)
                # The threads that pin batches and watch NCCL go on calling CUDA.
                with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                    outputs = work()
        finally:
            main.wait_stream(self.stream)
        return graph.replay, outputs


def _without_waiting(work: Callable[[], Tensors]) -> None:
    """Finds a wait for the host beforehand, because a capture that fails can spoil the random generator."""
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        work()
    finally:
        torch.cuda.set_sync_debug_mode(before)


@dataclass
class _Graph:
    inputs: Tensors
    replay: Callable[[], None]
    outputs: Tensors
    checked: bool = False


class Graphed:
    """Calls `function`, or replays it. After a mismatch or a failed capture it warns, and `works` is false.

    The first input says which device is meant. Outputs hold only until the next call.
    """

    def __init__(self, name: str, function: Callable[..., Tensors]) -> None:
        self.name, self.function, self.works = name, function, True
        self._graphs: dict[Any, _Graph] = {}
        self._record: CudaRecorder | None = None

    def __call__(self, *inputs: Tensor) -> Tensors:
        device, shape = inputs[0].device, tuple((each.shape, each.dtype) for each in inputs)
        graph = self._graphs.get(shape)
        if graph and graph.checked:
            return self._replay(graph, inputs)
        if self.works and backend_for(inputs[0]).has_graphs:
            with torch.random.fork_rng([device] if device.type == "cuda" else []):
                if graph is None:
                    self._capture(shape, [each.to(device, copy=True) for each in inputs])
                else:
                    replayed = [each.clone() for each in self._replay(graph, inputs)]
        outputs = self._run([each.to(device) for each in inputs])
        if graph:  # On other inputs than it was captured with, so that a value which it took as fixed shows.
            graph.checked = True
            if not agree(replayed, outputs):
                self.give_up("replaying its graph gave different results from running it")
        return outputs

    def check_again(self) -> None:
        for graph in self._graphs.values():
            graph.checked = False

    def give_up(self, reason: str) -> None:
        log.warning("cuda_graphs: %s continues without graphs, because %s.", self.name, reason)
        self.works, self._graphs, self._record = False, {}, None

    def _capture(self, shape: Any, inputs: Tensors) -> None:
        try:
            self._record = self._record or CudaRecorder()
            self._graphs[shape] = _Graph(inputs, *self._record(lambda: self._run(inputs)))
        except RuntimeError as error:
            self.give_up(f"it cannot be captured ({str(error).splitlines()[0]})")

    def _run(self, inputs: Tensors) -> Tensors:
        kind = inputs[0].device.type
        mixed = torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
        # A cast from autocast's cache would stay in the graph while its weight moved on.
        with fixed_shapes(), torch.autocast(kind, *mixed, cache_enabled=False):
            return self.function(*inputs)

    @staticmethod
    def _replay(graph: _Graph, inputs: Tensors) -> Tensors:
        for place, value in zip(graph.inputs, inputs, strict=True):
            place.copy_(value, non_blocking=True)
        graph.replay()
        return graph.outputs


def agree(found: Tensors, expected: Tensors) -> bool:
    """Whole numbers exactly. Others by their norms, of which the smallest may be nothing but rounding."""
    errors, sizes = [], []
    for one, other in zip(found, expected, strict=True):
        if not one.is_floating_point():
            if not torch.equal(one, other):
                return False
            continue
        one, other = (each.float().nan_to_num(0, 0, 0) for each in (one, other))
        errors.append((one - other).norm())
        sizes.append(other.norm())
    error, size = torch.stack(errors), torch.stack(sizes)
    return bool((error <= TOLERANCE * (size + 0.01 * size.mean())).all())
