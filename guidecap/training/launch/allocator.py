"""Keeps a CPU's training steps from asking the kernel for their memory again and again."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h
NEVER = -1


def keep_freed_memory() -> None:
    """glibc hands large tensors back when they are freed, so each step would fault in all their pages anew.

    It holds for the whole process, whose memory then stays at its peak.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, NEVER)
