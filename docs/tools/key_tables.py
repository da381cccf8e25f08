"""The tables of config keys, from the fields and their docstrings.

A table follows a line such as `<!-- keys: model.* review.* -->`, and has a row for each field that matches.
"""

import ast
import inspect
import json
import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from fnmatch import fnmatch
from itertools import pairwise
from typing import Any, get_type_hints

from guidecap.config.schema import Config
from lightning_modules.arguments import to_plain
from lightning_modules.options import StageOptions

TABLE = re.compile(r"^(<!-- keys: (.*) -->\n)\n(?:\|.*\n)*", re.MULTILINE)


def with_tables(page: str) -> str:
    """The page with its tables as the fields now describe them. A key goes in the first table it matches."""
    waiting = dict(_rows())

    def table(found: re.Match[str]) -> str:
        keys = dict.fromkeys(key for pattern in found[2].split() for key in waiting if fnmatch(key, pattern))
        return f"{found[1]}\n| Key | Default | Meaning |\n|---|---|---|\n" + "".join(map(waiting.pop, keys))

    page = TABLE.sub(table, page)
    if waiting:
        raise ValueError(f"No table takes {', '.join(waiting)}. Add a pattern to a `<!-- keys: -->` line.")
    return page


def _rows() -> Iterator[tuple[str, str]]:
    """What all stages share is listed once, as `STAGE.*`."""
    hints, shared = get_type_hints(Config), _descriptions(StageOptions)
    sections = {f"{name}.": hint for name, hint in hints.items() if is_dataclass(hint)}
    for prefix, section in ({"": Config, "STAGE.": StageOptions} | sections).items():
        described, defaults = _descriptions(section), to_plain(section())  # type: ignore[operator]
        for name in (each.name for each in fields(section) if each.compare):
            key = prefix + name
            if f"{key}." in sections or key == "options":
                continue
            if name not in described:
                raise ValueError(f"{key} has no docstring. Write one under its field.")
            if prefix == "STAGE." or described[name] != shared.get(name):
                yield key, f"| `{key}` | {_shown(defaults[name])} | {described[name]} |\n"


def _descriptions(section: Any) -> dict[str, str]:
    """Python does not keep the docstring under a field, so it is read from the source."""
    described = {}
    for kind in filter(is_dataclass, reversed(section.__mro__)):
        definition: Any = ast.parse(inspect.getsource(kind)).body[0]  # type: ignore[arg-type]
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    described[name] = " ".join(text.split())
    return described


def _shown(default: Any) -> str:
    if default in ("", [], {}):
        return ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"
