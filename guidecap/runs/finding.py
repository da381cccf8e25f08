"""The runs in folders, such as a study's."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from datamodules.store.manifest import FEATURES, MANIFEST
from guidecap.errors import ExperimentError
from guidecap.runs.folder import RECORD, RunFolder


def is_dataset(path: Path) -> bool:
    return (path / FEATURES).is_dir() or (path / MANIFEST).exists()


def find_runs(paths: Iterable[Path], follow_links: bool = True) -> list[RunFolder]:
    """Each run once, at any depth. Other files are passed over, as `runs/*` matches those too."""
    runs, seen = [], set()
    for path in paths:
        if not path.exists():
            raise ExperimentError(f"{path} does not exist. Check the path.")
        for parent, folders, files in os.walk(path, followlinks=follow_links):
            place = Path(parent).resolve()
            if RECORD in files and place not in seen:
                runs.append(RunFolder(parent))
            inside = [] if RECORD in files or place in seen else folders
            folders[:] = sorted((name for name in inside if not name.startswith(".")), key=_natural)
            seen.add(place)
    return runs


def _natural(name: str) -> str:
    """Puts seed-2 before seed-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
