"""A user's `callbacks.py` or `datamodules/` beside their script hides our package of the same name."""

import sys
import warnings
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ALWAYS_NEEDED = ("caption_metrics", "datamodules", "lightning_modules")


def check_packages() -> None:
    """Says which file hides one. A script that only captions does not need `callbacks`, and may go on."""
    _search_working_folder_last()
    for package in (*ALWAYS_NEEDED, "callbacks"):
        spec = find_spec(package)
        if spec and spec.origin and (file := Path(spec.origin)).resolve().parent != ROOT / package:
            theirs = file.parent if spec.submodule_search_locations else file
            message = f"{theirs} hides guidecap's own `{package}` package"
            if package in ALWAYS_NEEDED:
                raise ImportError(f"{message}. Rename yours, or move it into a package of your own.")
            warnings.warn(f"{message}, so this script cannot train or evaluate. Rename yours.", stacklevel=3)


def _search_working_folder_last() -> None:
    """`python -m guidecap` puts it first, and that is also how Lightning starts a study's DDP ranks."""
    # While Python looks for the module that -m names, it is in orig_argv only.
    is_command = sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)] in ("guidecap", "guidecap.__main__")
    if is_command and not sys.flags.safe_path and Path(sys.path[0]).resolve() != ROOT:
        sys.path.append(sys.path.pop(0))
