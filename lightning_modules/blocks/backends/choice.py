"""The one place that chooses between a CPU's path and a GPU's."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from torch import Tensor

from lightning_modules.blocks.backends.cuda import CudaBackend
from lightning_modules.blocks.backends.plain import Backend

# Asking which captions have ended makes the host wait for a GPU, so it is asked only this often.
WORDS_BETWEEN_CHECKS = 3
WORDS_BETWEEN_CHECKS_ON_A_CPU = 1

_FIXED_SHAPES = ContextVar("fixed shapes", default=False)
_FORCED_CUDA = ContextVar("forced CUDA backend", default=False)


def backend_for(tensor: Tensor) -> Backend:
    """The backend for work on this tensor's device."""
    if tensor.is_cuda or _FORCED_CUDA.get():
        return CudaBackend(WORDS_BETWEEN_CHECKS, _FIXED_SHAPES.get())
    words = WORDS_BETWEEN_CHECKS_ON_A_CPU if tensor.is_cpu else WORDS_BETWEEN_CHECKS
    return Backend(words, _FIXED_SHAPES.get())


def fixed_shapes() -> AbstractContextManager[None]:
    """For a CUDA graph: inside, no size depends on the data, and the host reads no value."""
    return _switched_on(_FIXED_SHAPES)


def forced_cuda_backend() -> AbstractContextManager[None]:
    """For tests and benchmarks, which take a GPU's path on a CPU."""
    return _switched_on(_FORCED_CUDA)


@contextmanager
def _switched_on(mode: ContextVar[bool]) -> Iterator[None]:
    before = mode.set(True)
    try:
        yield
    finally:
        mode.reset(before)
