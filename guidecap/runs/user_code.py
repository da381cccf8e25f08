"""Which source is a user's own, behind a method, metric, reward or callback."""

import ast
import inspect
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from caption_metrics.importing import importable_name
from guidecap.runs.provenance import LIBRARIES, PACKAGES, ROOT

NOT_THE_USERS = {
    *sys.stdlib_module_names,
    *(name.replace("-", "_") for name in LIBRARIES),
    "lightning_fabric",
}


class _Source(NamedTuple):
    digest: str
    imports: list[str]


_as_loaded: dict[str, tuple[ModuleSpec, _Source]] = {}


def sources_of(code: Any, named_in: str | None = None) -> list[str]:
    """A digest for each module that defines `code` or a base of it, and for the local ones that they import.

    An installed package counts, as a whole, only if it defines one of them.
    """
    kind: Any = code if inspect.isclass(code) or inspect.isroutine(code) else type(code)
    defining = {each.__module__ for each in getattr(kind, "__mro__", [kind])}
    defining |= {importable_name(named_in)} if named_in else set()
    waiting, found = sorted(defining), dict[str, str]()
    while waiting:
        if (name := waiting.pop()) in found or (top := name.partition(".")[0]) in NOT_THE_USERS:
            continue
        spec = _spec_of(name)
        path = Path(spec.origin).resolve() if spec and spec.origin else None
        if not (spec and path and path.is_file()):
            found |= {name: _token_for(kind)} if name in defining else {}
        elif top in PACKAGES and path.is_relative_to(ROOT.resolve() / top):
            continue
        elif not (installed := _installed_in(path)):
            found[name], imports = _source_of(spec)
            waiting += imports
        elif name in defining:
            found[top] = _package_digest(installed / path.relative_to(installed).parts[0])
    return sorted(found.values())


def _spec_of(name: str) -> ModuleSpec | None:
    """Imports nothing, as a module that is imported inside a function may be slow, or absent."""
    if module := sys.modules.get(name):
        file = vars(module).get("__file__")
        return vars(module).get("__spec__") or (ModuleSpec(name, None, origin=file) if file else None)
    if not (parent := name.rpartition(".")[0]):
        return PathFinder.find_spec(name)
    folders = (spec := _spec_of(parent)) and spec.submodule_search_locations
    with suppress(KeyError):  # A folder with no __init__.py, in a package that has not been imported.
        return PathFinder.find_spec(name, folders) if folders else None
    return None


def _installed_in(path: Path) -> Path | None:
    """By the folder's name, as a cluster's modules add other environments' libraries to the path."""
    return next((each for each in path.parents if each.name in ("site-packages", "dist-packages")), None)


def _package_digest(path: Path) -> str:
    files = sorted(path.rglob("*.py")) if path.is_dir() else [path]
    return xxhash.xxh3_64_hexdigest(b"".join(file.read_bytes() for file in files))


def _source_of(spec: ModuleSpec) -> _Source:
    """As it was first seen after its import, because an edit takes effect only when it is imported again."""
    if spec.name not in _as_loaded or _as_loaded[spec.name][0] is not spec:
        text, imports = Path(str(spec.origin)).read_bytes(), list[str]()
        with suppress(SyntaxError, ValueError):  # A compiled module counts byte for byte.
            tree = ast.parse(text)
            text, imports = ast.unparse(tree).encode(), [*_imports(tree, spec.parent or "")]
        _as_loaded[spec.name] = spec, _Source(xxhash.xxh3_64_hexdigest(text), imports)
    return _as_loaded[spec.name][1]


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


@cache
def _token_for(_kind: object) -> str:
    """Code with no file, as in a notebook, is the same only as itself."""
    return uuid.uuid4().hex
