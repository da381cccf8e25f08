"""The folders that Apptainer must bind, since it shows a container little but the home folder."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from guidecap.errors import ExperimentError

PATH_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "GUIDECAP_WEIGHTS", "WANDB_DIR")
FILES_SEEN_IN_A_FOLDER = 200  # A folder of images may hold a link for each, all into the same few folders.


def binds_for(paths: Iterable[Path]) -> list[Path]:
    paths = {*paths, *(Path(os.environ[name]).absolute() for name in PATH_VARIABLES if os.environ.get(name))}
    # What is not there yet will be made in its parent.
    wanted = {next(each for each in (path, *path.parents) if each.exists()) for path in paths} | {Path.cwd()}
    wanted |= {target for path in wanted for target in _targets(path)}
    inner = [link for path in paths for link in _links_in(path)]
    inner.append(Path("~/.cache/huggingface/hub").expanduser())  # Often linked out of a small home folder
    wanted |= {each if each.is_dir() else each.parent for link in inner for each in _targets(link)}
    wanted.discard(Path("/"))
    outermost = sorted(path for path in wanted if not wanted & set(path.parents))
    for path in outermost:
        if re.search("[:,]", str(path)):
            raise ExperimentError(f"Apptainer cannot bind {path}. Use a path without a colon or a comma.")
    return outermost


def _targets(path: Path) -> Iterator[Path]:
    """Where each link on the way leads: the container has to follow every one."""
    while path.exists() and (link := next(filter(Path.is_symlink, [*path.parents[::-1], path]), None)):
        yield (path := Path(os.path.normpath(link.parent / link.readlink())) / path.relative_to(link))


def _links_in(folder: Path, depth: int = 2) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in islice((each for each in entries if each.name[0] != "."), FILES_SEEN_IN_A_FOLDER):
            if entry.is_symlink():
                yield Path(entry)
            if depth > 1 and entry.is_dir():
                yield from _links_in(Path(entry), depth - 1)
