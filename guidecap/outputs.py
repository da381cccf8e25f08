"""An output may replace a file only if guidecap wrote that file and nobody has changed it since.

Its checksum shows that. A model card or a page carries it in a last comment, and any other file has it in a
hidden file beside it.
"""

import zlib
from pathlib import Path

from datamodules.io.atomic import atomic_file
from guidecap.errors import ExperimentError

_STAMP = b"\n<!-- guidecap: "


def check_replaceable(path: Path, option: str) -> None:
    """`option` is how the user chooses another place, such as "--out"."""
    if path.is_dir():
        raise ExperimentError(f"{path} is a folder. Give a file name for {option}.")
    if path.exists() and not (path.is_file() and _is_unchanged_output(path)):
        raise ExperimentError(
            f"{path} exists, and guidecap did not make it, or it has been edited. "
            f"Move it, or choose another {option}."
        )


def write_output(path: Path, content: bytes) -> None:
    """Call `check_replaceable` first, before the work that makes `content`."""
    if not _is_stamped(content) and _checksum(content) not in _recorded(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Appended first, so that a killed or concurrent writer leaves a file that is recognised.
        with checksums_file(path).open("ab") as file:
            file.write(_checksum(content) + b"\n")
    with atomic_file(path) as file:
        file.write(content)


def stamped(markup: bytes) -> bytes:
    """HTML or Markdown with its own checksum, so that it needs no hidden file."""
    return markup + _STAMP + _checksum(markup) + b" -->\n"


def checksums_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.guidecap")


def _is_unchanged_output(path: Path) -> bool:
    content = path.read_bytes()
    return not content or _is_stamped(content) or _checksum(content) in _recorded(path)


def _is_stamped(content: bytes) -> bool:
    return content == stamped(content.rpartition(_STAMP)[0])


def _recorded(path: Path) -> list[bytes]:
    return checksums_file(path).read_bytes().split() if checksums_file(path).is_file() else []


def _checksum(content: bytes) -> bytes:
    return b"%08x" % zlib.crc32(content)
