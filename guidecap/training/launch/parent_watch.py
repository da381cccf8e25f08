"""Ends a process with the guidecap process that started it.

After `kill -9`, a study's run would otherwise keep its folder's lock, and a rank that had not yet joined the
others would wait half an hour for them.
"""

import os
import threading
import time

VARIABLE = "GUIDECAP_PARENT"
SECONDS_BETWEEN_LOOKS = 0.5


def for_children() -> dict[str, str]:
    """What to add to the environment of a direct child."""
    return {VARIABLE: str(os.getpid())}


def end_with_parent() -> None:
    if parent := os.environ.pop(VARIABLE, None):
        threading.Thread(target=_watch, args=(int(parent),), name="parent-watch", daemon=True).start()


def _watch(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(SECONDS_BETWEEN_LOOKS)
    os._exit(1)
