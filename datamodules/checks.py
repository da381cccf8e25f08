"""Checks of the values that a user gives. Each raises a ValueError that begins with the value's name."""

import math
import os
from collections.abc import Mapping
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

# What passes for each type, and its name in a message. NumPy's numbers pass for Python's.
KINDS: dict[Any, tuple[Any, str]] = {
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    bool: (bool, "True or False"),
    str: (str, "text"),
    Path: (str | os.PathLike, "a path"),
    Mapping: (Mapping, "a dict"),
}


def check_range(name: str, value: float | None, minimum: float, maximum: float = math.inf) -> None:
    if value is not None and not minimum <= value < math.inf:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")
    if value is not None and value > maximum:
        raise ValueError(f"{name} can be at most {maximum:,}, not {value:,}")


def check_type(name: str, value: object, hint: Any) -> None:
    """Only for a hint made of KINDS and None. Whoever takes anything else has to check it."""
    choices = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    kinds = [get_origin(choice) or choice for choice in choices if choice is not NoneType]
    if not all(kind in KINDS for kind in kinds) or (value is None and NoneType in choices):
        return
    if not any(isinstance(value, KINDS[kind][0]) for kind in kinds):
        expected = KINDS[Path][1] if Path in kinds else " or ".join(KINDS[kind][1] for kind in kinds)
        raise ValueError(f"{name} must be {expected}, not {value!r:.60}")
