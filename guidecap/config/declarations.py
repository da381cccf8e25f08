"""The keys that a method has: the built-in ones, and those that a user's class declares."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import MISSING, Field, field, fields, is_dataclass, make_dataclass
from functools import cache, partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, get_type_hints

from caption_metrics import importing
from guidecap.config.schema import Config
from guidecap.config.suggestions import nearest
from guidecap.errors import ExperimentError
from lightning_modules.arguments import check_names, keywords_of, sections_of, to_plain
from lightning_modules.catalogue import METHODS
from lightning_modules.options import StageOptions

if TYPE_CHECKING:
    from lightning_modules.base import CaptioningModule


class Key(NamedTuple):
    kind: Any
    default: Any  # MISSING if it has none that can be recorded
    metadata: Mapping[str, Any]


import_named = partial(importing.import_named, error=ExperimentError)


def check_method_name(method: str) -> None:
    if method not in METHODS and ":" not in method:
        raise ExperimentError(f"There is no method {method!r}.{nearest(method, METHODS)}")


def method_class(method: str) -> type["CaptioningModule"]:
    from lightning_modules.base import CaptioningModule

    check_method_name(method)
    kind = resolve_name(METHODS[method]) if method in METHODS else import_named(method, "method")
    if not (isinstance(kind, type) and issubclass(kind, CaptioningModule)):
        raise ExperimentError(f"method={method} is not a subclass of CaptioningModule.")
    return kind


def config_class(method: str) -> type[Config]:
    return _config_class(method_class(method)) if ":" in method else Config


def keys_of(method: str = "") -> dict[str, Key]:
    """By dotted name. For a built-in method it needs no torch."""
    return _keys(method_class(method) if ":" in method else None)


@cache
def _config_class(kind: type["CaptioningModule"]) -> type[Config]:
    try:
        check_names(kind)
    except ValueError as error:
        raise ExperimentError(f"{error}.") from error
    usual = get_type_hints(Config)
    own = {stage: StageOptions for stage in kind.stages if stage not in usual} | sections_of(kind)
    own.pop("options", None)
    for name in (*kind.stages, *own):
        if not name.isidentifier() or (name in kind.stages and not _is_a(usual | own, name, StageOptions)):
            raise ExperimentError(f"{kind.__name__} cannot have a stage called {name!r}. Rename it.")
        if name in own and name in usual and not _is_a(own, name, usual[name]):
            raise ExperimentError(f"{kind.__name__}'s `{name}` is the name of another setting. Rename it.")
    added = [(name, section, field(default_factory=section)) for name, section in own.items()]
    return make_dataclass("Config", added, bases=(Config,))


def _is_a(kinds: dict[str, Any], name: str, base: Any) -> bool:
    return is_dataclass(kinds[name]) and is_dataclass(base) and issubclass(kinds[name], base)  # type: ignore[arg-type]


@cache
def _keys(kind: type["CaptioningModule"] | None) -> dict[str, Key]:
    keys = _fields(_config_class(kind) if kind else Config)
    del keys["options"]
    if kind and "options" in sections_of(kind):
        return keys | _fields(sections_of(kind)["options"], "options.")
    for name, parameter in list(keywords_of(kind).items())[1:] if kind else ():
        if kind and name not in sections_of(kind):
            default = MISSING if parameter.default is parameter.empty else parameter.default
            guess = {bool: bool, str: str, int: int | float, float: int | float}.get(type(default))
            annotated = parameter.annotation is not parameter.empty and not isinstance(
                parameter.annotation, str
            )
            hint = parameter.annotation if annotated else guess | None if guess else Any
            keys[f"options.{name}"] = Key(hint, _recordable(default), {})
    return keys


def _fields(section: type, prefix: str = "") -> dict[str, Key]:
    keys, hints = dict[str, Key](), get_type_hints(section)
    for each in (each for each in fields(section) if each.compare and each.init):
        if not prefix and is_dataclass(hints[each.name]):
            keys |= _fields(hints[each.name], f"{each.name}.")
        else:
            keys[prefix + each.name] = Key(hints[each.name], _recordable(_default(each)), each.metadata)
    return keys


def _default(each: Field) -> Any:
    return each.default if each.default_factory is MISSING else each.default_factory()


def _recordable(default: Any) -> Any:
    with suppress(ValueError, RuntimeError):
        return default if default is MISSING else to_plain(default)
    return MISSING
