"""The Python API. A line such as `<!-- api: package.module.Class method method -->` names each part of it.

In the repository, that line is followed by the signatures, the summaries and a link to the source. On the
site, mkdocstrings shows the whole docstrings instead.
"""

import re
from functools import cache
from pathlib import Path
from typing import Any

import griffe

from guidecap.runs.provenance import PACKAGES

ROOT = Path(__file__).parents[2]
ENTRY = re.compile(r"^(<!-- api: (\S+)(.*) -->\n)(?:(?:(?!<!--).*\n)*<!-- end -->\n)?", re.MULTILINE)


def with_api(page: str) -> str:
    def entry(found: re.Match[str]) -> str:
        whole = _packages()[found[2]]
        source = whole.filepath.relative_to(ROOT).as_posix()
        parts = [f"### {found[2]}", _line(whole), f"Its full description is in [`{source}`](../../{source})."]
        if members := found[3].split():
            parts.append("\n".join(f"- {_line(whole.all_members[name])}" for name in members))
        return found[1] + "\n" + "\n\n".join(parts) + "\n\n<!-- end -->\n"

    return ENTRY.sub(entry, page)


def for_mkdocstrings(page: str) -> str:
    return ENTRY.sub(lambda found: f"::: {found[2]}\n    options:\n      members: {found[3].split()}\n", page)


@cache
def _packages() -> griffe.ModulesCollection:
    """Read from the source, so torch is not imported."""
    loader = griffe.GriffeLoader(search_paths=[ROOT])
    for package in PACKAGES:
        loader.load(package)
    return loader.modules_collection


def _line(part: Any) -> str:
    if not part.docstring:
        raise ValueError(f"{part.path} has no docstring. Write one, since the reference shows it.")
    summary = " ".join(part.docstring.value.partition("\n\n")[0].split())
    return f"`{part.name}{_signature(part)}`: {summary}"


def _signature(part: Any) -> str:
    """Without the annotations, which would not fit a line."""
    if part.is_attribute or not (part.is_function or part.parameters):
        return ""
    shown: list[str] = []
    for parameter in part.parameters:
        kinds = griffe.ParameterKind
        if stars := {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(parameter.kind):
            shown.append(stars + parameter.name)
        elif parameter.name not in ("self", "cls"):
            if parameter.kind == kinds.keyword_only and not any(each.startswith("*") for each in shown):
                shown.append("*")
            shown.append(parameter.name + ("" if parameter.default is None else f"={parameter.default}"))
    return f"({', '.join(shown)})"
