"""Keeps a loader worker from collecting its parent's garbage."""

import gc
import os
from functools import cache


@cache
def hide_garbage_from_forks() -> None:
    """Garbage, such as an earlier stage's Trainer, holds CUDA objects, and a fork that frees one aborts.

    Collecting it beforehand would not do: validation's workers are forked after training has made more.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=gc.freeze, after_in_parent=gc.unfreeze)
