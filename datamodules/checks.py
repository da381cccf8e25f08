"""A user's value is held to its annotation by pydantic, and a refusal is worded as one sentence."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from enum import EnumType
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

Count = Annotated[int, Field(ge=1)]
CountOrZero = Annotated[int, Field(ge=0)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, lt=1)]

TYPE_NAMES = {
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    str: "text",
    list: "a list",
    Path: "a path",
    Mapping: "a dict",
}
RULES = {  # By the type of pydantic's error.
    "greater_than": "must be above {gt:,}",
    "greater_than_equal": "must be at least {ge:,}",
    "less_than": "must be below {lt:,}",
    "less_than_equal": "can be at most {le:,}",
    "finite_number": "must be a finite number",
    "value_error": "{error}",
}


class Checked:
    """The base of a dataclass whose fields are checked against their annotations when it is made.

    A subclass checks what involves several fields in its own `__post_init__`, after calling this one.
    """

    def __post_init__(self) -> None:
        for name, hint, default in _checked_fields(type(self)):  # type: ignore[arg-type]
            if (value := getattr(self, name)) is not default:
                check(name, value, hint)


def check(name: str, value: Any, hint: Any) -> None:
    """Raises a ValueError that begins with `name`. NumPy's numbers pass for Python's."""
    is_numpy = type(value).__module__ == "numpy" and value.ndim == 0
    try:
        _adapter(hint).validate_python((value.item() if is_numpy else value,), strict=True)
    except ValidationError as refusal:
        error = refusal.errors()[0]
        raise ValueError(f"{name} {_rule(hint, error)}, not {error['input']!r:.60}") from None


def expected(hint: Any) -> str:
    """What `hint` accepts, in words."""
    choices = choices_of(hint)
    kinds = {get_origin(choice) or choice for choice in choices} - ({int} if float in choices else set())
    if names := [name for kind, name in TYPE_NAMES.items() if kind in kinds]:
        return TYPE_NAMES[Path] if Path in kinds else " or ".join(names)
    values = [each for choice in choices if get_origin(choice) is Literal for each in get_args(choice)]
    values += [each.value for choice in choices if isinstance(choice, EnumType) for each in choice]  # type: ignore[var-annotated]
    words = [str(value) for value in values if value != ""]
    return f"one of {', '.join(words)}" if len(words) > 2 else " or ".join(words) or str(hint)


def choices_of(hint: Any) -> set[Any]:
    """The members of a union, without their constraints."""
    if get_origin(hint) is Annotated:
        return choices_of(get_args(hint)[0])
    if get_origin(hint) in (Union, UnionType):
        return {choice for member in get_args(hint) for choice in choices_of(member)}
    return {hint}


def _rule(hint: Any, error: Any) -> str:
    """Text in an `Annotated` words the rule of a union, for which pydantic has one error for each member."""
    if wording := [each for each in getattr(hint, "__metadata__", ()) if isinstance(each, str)]:
        return f"must be {wording[0]}"
    if error["type"] not in RULES:
        return f"must be {expected(hint)}"
    limits = error.get("ctx", {}).items()
    return RULES[error["type"]].format(
        **{
            name: int(each) if isinstance(each, float) and each.is_integer() else each
            for name, each in limits
        }
    )


@cache
def _adapter(hint: Any) -> TypeAdapter:
    # In a tuple, because a bare dataclass or model would refuse the config.
    return TypeAdapter(tuple[hint], config=ConfigDict(arbitrary_types_allowed=True))


@cache
def _checked_fields(kind: Any) -> list[tuple[str, Any, Any]]:
    """A field that is a dataclass has checked itself."""
    hints = get_type_hints(kind, include_extras=True)
    own = (each for each in fields(kind) if each.init and not is_dataclass(hints[each.name]))
    return [(each.name, hints[each.name], each.default) for each in own]
