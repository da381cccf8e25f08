"""Paths as users write them, where no shell has expanded them: in quotes, after `=`, or in YAML."""

import os
import re
from pathlib import Path

from datamodules.errors import DataError

# After a space, as in "prices in $US", the sign is text.
VARIABLE = re.compile(r"(?<! )\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` and `$NAME` expanded. A name that is on disk as it is written stays as it is."""

    def value_of(variable: re.Match[str]) -> str:
        name = variable[1] or variable[2]
        if not os.environ.get(name):
            raise DataError(f"{path}: the variable ${name} is not set. Set it, or write the path in full.")
        return os.environ[name]

    if not isinstance(path, str | os.PathLike):
        raise DataError(f"Expected a path, but got {path!r:.60}.")
    whole = Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on ~draft.csv)
    if "$" not in str(whole):
        return whole
    found = next((each for each in (whole, *whole.parents) if os.path.lexists(each)), Path())
    rest = VARIABLE.sub(value_of, str(whole.relative_to(found)))
    return Path(f"{found}/{rest}" if found.parts else rest)
