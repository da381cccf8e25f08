"""A user's `module:name`. It is in this package because every other may import from here."""

import sys
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from caption_metrics import working_folder


def import_named(name: str, key: str, error: type[Exception] = ValueError) -> Any:
    """What `module:name` names, from the working folder or else from an installed package.

    Args:
        name: The text that the user wrote.
        key: The setting that holds it, for the message.
        error: The kind of exception to raise if it cannot be imported.
    """
    module, colon, attribute = name.partition(":")
    try:
        if not colon:
            raise ValueError("it has no colon")
        return resolve_name(f"{importable_name(module)}:{attribute}")
    except (ImportError, AttributeError, ValueError) as cause:
        advice = "Write it as module:name, and install the module or run from its folder."
        if isinstance(cause, ImportError) and cause.name and _is_hidden(cause.name):
            top = cause.name.partition(".")[0]
            advice = (
                f"Your module `{top}` has the same name as an installed package, which Python imports "
                "instead. Rename yours."
            )
        problem = str(cause).replace(f"{working_folder.__name__}.", "")
        raise error(f"{key}={name} cannot be imported ({problem}). {advice}") from cause


def importable_name(module: str) -> str:
    """The name under which Python finds the user's `module`, even if an installed one has the same name."""
    # Last on the path, or a user's `tokenizers.py` would break the libraries that import theirs later.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    return f"{working_folder.__name__}.{module}" if _is_hidden(module) else module


def _is_hidden(module: str) -> bool:
    """The working folder has this module, and an import statement would look for it elsewhere."""
    parts = module.split(".")
    path = Path(*parts)
    if not (Path(f"{path}.py").is_file() or (path / "__init__.py").is_file()):
        return False
    spec = find_spec(parts[0])
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    own = {Path(parts[0]).resolve(), Path(f"{parts[0]}.py").resolve()}
    return own.isdisjoint(Path(place).resolve() for place in places)
