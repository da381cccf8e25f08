"""Where a user's cached files are kept. It is in the lowest package, because every other may ask."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    """The folder `name` in `$GUIDECAP_CACHE`, `$XDG_CACHE_HOME/guidecap` or `~/.cache/guidecap`.

    The first of these that is set is used. The folder is not created.
    """
    root = os.environ.get("GUIDECAP_CACHE") or Path(
        os.environ.get("XDG_CACHE_HOME") or "~/.cache", "guidecap"
    )
    return Path(root, name).expanduser()
