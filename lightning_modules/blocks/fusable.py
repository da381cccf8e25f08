"""The element-wise work of one word, which `torch.compile` can fuse."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn


class Fusable(nn.Module, ABC):
    """Runs `compute`, compiled with symbolic sizes once `fused` is set.

    torch compiles afresh for a single row and for each mix of inputs with and without gradients, and gives
    up after eight versions. So only two cases are compiled: everything has a gradient, or nothing has.
    """

    fused = False

    @abstractmethod
    def compute(self, *args: Any, **kwargs: Any) -> Any: ...

    def forward(self, *inputs: Tensor) -> Any:
        if not self.fused or any(len(each) == 1 for each in inputs):
            return self.compute(*inputs)
        compiled = _compile(type(self).compute)
        with_grad = [each.requires_grad for each in (*inputs, *self.parameters()) if each.is_floating_point()]
        if torch.is_grad_enabled() and any(with_grad):
            return compiled(self, *inputs) if all(with_grad) else self.compute(*inputs)
        with torch.no_grad():
            return compiled(self, *(each.detach() for each in inputs))


@cache
def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, dynamic=True)
