"""Building and running a model of any size in little memory and time, for the sizes of its tensors alone.

Meta and fake tensors have no values, so they stop at a sampled caption or at a user's `if`. These are real
zeros, which the system backs with memory only once they are written to.
"""

import math
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
LARGE = 2**16  # numbers


def _zeros(shape: Iterable[int], dtype: torch.dtype) -> Tensor:
    shape = tuple(shape)
    return torch.from_numpy(np.zeros(math.prod(shape) * dtype.itemsize, np.uint8)).view(dtype).view(shape)


class HollowWeights(TorchDispatchMode):
    """Large weights that would be drawn at random stay zero."""

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator in (aten.uniform_.default, aten.normal_.default) and args[0].numel() >= LARGE:
            return args[0]
        result = operator(*args, **kwargs or {})
        if operator is aten.empty.memory_format and result.is_cpu and result.numel() >= LARGE:
            return _zeros(result.shape, result.dtype)
        return result


class HollowStep(TorchDispatchMode):
    """Skips the products with large matrices, and finds the most bytes that activations hold at once."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        super().__init__()
        # A tensor of a weight's shape is a gradient or a copy, which does not grow with the batch.
        self._weights = {tuple(sorted(each.shape)) for each in weights}
        self._live: dict[int, int] = {}
        self.held = self.peak = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator in (aten.mm.default, aten.addmm.default) and args[-1].numel() + args[-2].numel() >= LARGE:
            result = _zeros((args[-2].size(0), args[-1].size(1)), args[-1].dtype)
        elif operator is aten.mkldnn_linear.default:
            result = _zeros((args[0].size(0), args[1].size(0)), args[1].dtype).to_mkldnn()
        else:
            result = operator(*args, **kwargs or {})
        if not any(each.alias_info for each in operator._schema.returns):
            for tensor in tree_leaves(result):
                if isinstance(tensor, Tensor) and tensor.layout == torch.strided:
                    self._count(tensor)
        return result

    def _count(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        if id(storage) not in self._live and tuple(sorted(tensor.shape)) not in self._weights:
            self._live[id(storage)] = storage.nbytes()
            self.held += storage.nbytes()
            self.peak = max(self.peak, self.held)
            weakref.finalize(storage, self._release, id(storage))

    def _release(self, key: int) -> None:
        self.held -= self._live.pop(key)
