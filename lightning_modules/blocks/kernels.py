"""The GPU kernels that torch would choose and that we avoid."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def use_stock_bmm() -> None:
    """For an inner size of 1, torch would compile a Triton kernel, which needs a C compiler and Python.h.

    Attention's backward pass has that size with one caption or sample for each image. So this holds for the
    whole process, as no block can wrap a backward pass.
    """
    if native := getattr(torch.backends, "python_native", None):  # torch 2.11 has only the stock kernel.
        native.disable_operations("bmm")


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """cuDNN plans again for each new shape, and with a mask over 64 keys it can give NaN gradients.

    The backward pass follows the forward one's choice. `sdpa_kernel` would also undo a user's own choices.
    """
    before = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(before)
