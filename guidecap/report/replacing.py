"""A report or a plot may take the place of an earlier one, but never of a file of the user's."""

import re
from pathlib import Path

from guidecap.errors import ExperimentError

MARK = "Made by guidecap"  # In the file's metadata.

# Where each kind has it. A page that quotes a report, or a paper that includes a plot, has it elsewhere.
_PAGE = rb'\s*<!doctype html>.{0,100}<meta name="generator" content="MARK'
_OPENINGS = {
    ".html": _PAGE,
    ".htm": _PAGE,
    ".png": rb"\x89PNG.{0,100}tEXtSoftware\x00MARK",
    ".svg": rb"<\?xml.{0,1000}<dc:title>MARK</dc:title>",
    ".pdf": rb"%PDF-1\.\d\n%\xac\xdc \xab\xba\n.*/Creator \(MARK\)",  # The second line is Matplotlib's.
}


def check_replaceable(path: Path, option: str) -> None:
    if path.is_dir():
        raise ExperimentError(f"{option} {path} is a folder. Give a file name.")
    if path.exists() and not (path.is_file() and _is_ours(path)):
        raise ExperimentError(f"{option} {path} exists, and guidecap did not make it. Give another name.")


def _is_ours(path: Path) -> bool:
    content, opening = path.read_bytes(), _OPENINGS[path.suffix.lower()]
    return not content or bool(re.match(opening.replace(b"MARK", MARK.encode()), content, re.DOTALL))
