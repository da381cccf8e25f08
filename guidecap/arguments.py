"""Checks that the Python functions accept only what the command line would accept."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, ParamSpec, TypeVar, get_origin

from pydantic import Field

from datamodules import limits
from datamodules.checks import Count, check, choices_of
from datamodules.io.paths import user_path
from guidecap.config.suggestions import nearest
from guidecap.errors import ExperimentError

Paths = str | Path | Iterable[str | Path]
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

PLAIN = {int, float, bool, str, Path, Mapping, NoneType}  # A function checks any other type itself.
RANGES: dict[str, Any] = {  # A name means the same in every function.
    "beam": Annotated[int, Field(ge=1, le=limits.MAX_CAPTIONS_PER_IMAGE)],
    "n_best": Annotated[int, Field(ge=1, le=limits.MAX_CAPTIONS_PER_IMAGE)],
    "grid": Annotated[int, Field(ge=1, le=limits.MAX_GRID)],
    "image_size": Annotated[int, Field(ge=limits.MIN_IMAGE_SIZE, le=limits.MAX_IMAGE_SIZE)],
    "regions": Annotated[int, Field(ge=1, le=limits.MAX_REGIONS)],
    "limit": Count,
    "seed": Annotated[int, Field(ge=-(2**63), le=2**64 - 1)],  # What torch takes.
}


def checked(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Refuses a number, a flag, text or a path that is not of its annotated type, or is out of range."""
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            if (parameter := signature.parameters[name]).kind is not parameter.VAR_KEYWORD:
                _check(parameter, value)
        return function(*args, **kwargs)

    return call


def check_keywords(function: Callable[..., Any], keywords: Mapping[str, Any]) -> None:
    """Checks the keywords that are passed on to `function`. None stands for one that is not given."""
    parameters = inspect.signature(function).parameters
    for name, value in keywords.items():
        if name not in parameters:
            raise ExperimentError(f"There is no option {name}.{nearest(name, parameters)}")
        if value is not None:
            _check(parameters[name], value)


def _check(parameter: inspect.Parameter, value: Any) -> None:
    kinds = {get_origin(choice) or choice for choice in choices_of(parameter.annotation)}
    is_path = Path in kinds and isinstance(value, str | os.PathLike)
    is_dict = Mapping in kinds and isinstance(value, Mapping)  # Its items are read where they are used.
    try:
        if kinds <= PLAIN and not (is_path or is_dict):
            check(parameter.name, value, parameter.annotation)
        if parameter.name in RANGES and value is not None:
            check(parameter.name, value, RANGES[parameter.name])
    except ValueError as error:
        raise ExperimentError(f"{error}.") from None


def path_list(paths: Paths) -> list[Path]:
    return [user_path(path) for path in one_or_several(paths)]


def one_or_several(paths: Paths) -> list[str | Path]:
    """The paths as a list, with `~` and variables not expanded."""
    given = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str | bytes) else [paths]
    if wrong := [path for path in given if not isinstance(path, str | os.PathLike)]:
        raise ExperimentError(f"Expected a path or a list of paths, but got {wrong[0]!r:.60}.")
    return given


def optional_path(path: str | Path | None) -> Path | None:
    return None if path is None else user_path(path)
