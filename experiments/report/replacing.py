"""A report or a plot may take the place of an earlier one, but never of a file of the user's."""

from pathlib import Path

from experiments.errors import ExperimentError

MARK = "Made by guidecap"  # In the file's metadata.


def check_replaceable(path: Path, option: str) -> None:
    if path.is_dir():
        raise ExperimentError(f"{option} {path} is a folder. Give a file name.")
    if path.exists() and not (path.is_file() and _is_ours(path)):
        raise ExperimentError(f"{option} {path} exists, and guidecap did not make it. Give another name.")


def _is_ours(path: Path) -> bool:
    content = path.read_bytes()
    return not content or MARK.encode() in content
