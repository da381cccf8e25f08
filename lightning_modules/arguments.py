"""A method's constructor is its declaration: its sections of settings, and its hyper-parameters."""

import inspect
from abc import ABCMeta
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter
from pydantic_core import PydanticSerializationError, to_jsonable_python

from lightning_modules.catalogue import END_TO_END, BuiltInSections
from lightning_modules.options import DataShape, StageOptions


def parameters_of(method: type) -> dict[str, inspect.Parameter]:
    """The constructor's parameters. The first is the dataset's shape."""
    signature = inspect.signature(method.__init__)  # type: ignore[misc]
    with suppress(NameError):  # An annotation may name what is imported only for type checking.
        signature = inspect.signature(method.__init__, eval_str=True)  # type: ignore[misc]
    return dict(list(signature.parameters.items())[1:])


def keywords_of(method: type) -> dict[str, inspect.Parameter]:
    """Those that have a name of their own, unlike `*args` and `**kwargs`."""
    parameters = parameters_of(method).items()
    return {
        name: each for name, each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    }


@cache
def sections_of(method: type) -> dict[str, type]:
    """The parameters that are annotated with a dataclass, or have the name of a built-in section."""
    built_in = get_type_hints(BuiltInSections)
    kinds = {
        name: parameter.annotation if is_dataclass(parameter.annotation) else built_in.get(name)
        for name, parameter in list(parameters_of(method).items())[1:]
    }
    return {name: kind for name, kind in kinds.items() if isinstance(kind, type)}


def check_names(method: Any) -> None:
    """Raises ValueError if a constructor's parameter or a stage has a name that means something else."""
    built_in = get_type_hints(BuiltInSections)
    for name, parameter in list(keywords_of(method).items())[1:]:
        if name not in built_in or is_dataclass(parameter.annotation):
            continue
        of_a_stage, hint = built_in[name] is StageOptions, parameter.annotation
        other_type = not (hint in (parameter.empty, Any, built_in[name] | None) or isinstance(hint, str))
        other_default = not isinstance(parameter.default, built_in[name] | type(None) | type(parameter.empty))
        if of_a_stage or other_type or other_default:
            raise ValueError(
                f"{method.__name__}'s option `{name}` clashes with the `{name}.*` settings of the built-in "
                f"{'stage' if of_a_stage else 'section'}. Rename it, for example to `{name}_name`"
            )
    if END_TO_END in method.stages:
        raise ValueError(f"{method.__name__}'s stage `{END_TO_END}` has a built-in one's name. Rename it")
    for stage in {"reading", "trace", "rollout"} & set(method.stages):
        raise ValueError(
            f"{method.__name__}'s stage `{stage}` clashes with the hook {stage}_terms. Rename it"
        )


@cache
def _adapter(kind: Any) -> TypeAdapter:
    return TypeAdapter(tuple[kind], config=ConfigDict(arbitrary_types_allowed=True))


def as_type(kind: Any, value: Any) -> Any:
    return _adapter(kind).validate_python((value,))[0]


def from_plain(kind: type, values: Mapping[str, Any]) -> Any:
    """A dataclass from what JSON holds. Keys that are left out take their defaults."""
    hints = get_type_hints(kind)
    return kind(**{name: as_type(hints.get(name, Any), value) for name, value in values.items()})


def to_plain(value: Any) -> Any:
    """What JSON, YAML and `torch.load(weights_only=True)` can all hold."""
    if is_dataclass(value):
        return {each.name: to_plain(getattr(value, each.name)) for each in fields(value) if each.compare}
    return to_jsonable_python(value)


class KeepsHyperParameters(ABCMeta):
    """Fills `hparams` with plain values, and takes those back for dataclasses: `Method(**hparams)` works."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        signature = inspect.Signature(list(parameters_of(cls).values()))
        kinds = {next(iter(signature.parameters), "shape"): DataShape} | sections_of(cls)
        for name in kinds.keys() & kwargs.keys():
            if isinstance(kwargs[name], Mapping):
                kwargs[name] = from_plain(kinds[name], kwargs[name])
        module = super().__call__(*args, **kwargs)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        named = {name: value for name, value in bound.arguments.items() if name in keywords_of(cls)}
        plain = {}
        for name, value in (named | kwargs).items():
            with suppress(PydanticSerializationError):  # Such as a network, which the caller must give again.
                plain[name] = to_plain(value)
        module.save_hyperparameters(plain)
        module.after_construction()
        return module
