"""Ends a rank that has failed before it can wait for the others."""

import atexit
import os
import sys

import torch


def exit_without_teardown() -> None:
    """Lightning destroys the process group at exit, where NCCL waits for ranks that wait for this one.

    Exit handlers run last to first, and after the error has been printed.
    """
    if torch.distributed.is_initialized() and torch.distributed.get_world_size() > 1:
        atexit.register(_exit)


def _exit() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os._exit(1)
