"""Between dotted keys, as users write them, and the typed config."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, is_dataclass, replace
from typing import Any, get_type_hints

import yaml

from guidecap.config.declarations import config_class, keys_of, method_class
from guidecap.config.schema import Config
from guidecap.config.suggestions import nearest
from guidecap.config.values import Dumper, from_command_line, typed
from guidecap.errors import ExperimentError
from lightning_modules.arguments import from_plain, parameters_of, to_plain

Flat = dict[str, Any]


def flatten(nested: Mapping[str, Any]) -> Flat:
    """A key has at most a section and a name. Anything deeper is its value."""
    flat: Flat = {}
    for key, value in nested.items():
        is_section = isinstance(value, Mapping) and "." not in str(key)
        flat |= {f"{key}.{name}": each for name, each in value.items()} if is_section else {str(key): value}
    return flat


def nest(values: Flat) -> dict[str, Any]:
    """The opposite of `flatten`."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        section, dot, name = key.partition(".")
        tree[section] = tree.get(section, {}) | {name: value} if dot else value
    return tree


def flat_config(config: Config) -> Flat:
    return flatten(to_plain(config))


def as_yaml(config: Config) -> str:
    values = sorted(to_plain(config).items(), key=lambda item: isinstance(item[1], dict))
    return yaml.dump(dict(values), Dumper=Dumper, sort_keys=False, allow_unicode=True)


def key_types(method: str = "") -> dict[str, Any]:
    return {name: key.kind for name, key in keys_of(method).items()}


def checked(values: Flat, source: str, method: str | None = None) -> Flat:
    """The same keys with values of the right type. `source` names the place in an error.

    With no `method`, keys that a user's method might declare are left for when it is known.
    """
    kinds, result = key_types(method or ""), {}
    sections = {"options"} | {key.partition(".")[0] for key in kinds if "." in key}
    for key, value in values.items():
        if key in kinds or (method and _takes_any(method, key)):
            try:
                result[key] = typed(value, kinds.get(key, Any), key)
            except ValueError as error:
                raise ExperimentError(f"{source}: {key} must be {error}, not {value!r:.80}.") from error
        elif key in sections and value is None:  # YAML's reading of a section whose lines are all comments.
            continue
        elif method is None and "." in key and key.partition(".")[0] not in sections - {"options"}:
            result[key] = value
        else:
            raise ExperimentError(f"{source}: there is no setting {key}.{nearest(key, kinds)}")
    return result


def split_overrides(overrides: Iterable[str]) -> dict[str, str]:
    """`--key=value`, as a W&B agent writes it, is `key=value`."""
    texts = {}
    for override in overrides:
        key, equals, text = override.removeprefix("--").partition("=")
        if not equals:
            raise ExperimentError(
                f"{override!r} is not a setting. Write settings as key=value, such as seed=1."
            )
        texts[key] = text
    return texts


def parse_overrides(overrides: Iterable[str], method: str | None = None) -> Flat:
    kinds = key_types(method or "")
    values = {
        key: from_command_line(key, text, kinds.get(key)) for key, text in split_overrides(overrides).items()
    }
    return checked(values, "the command line", method)


def as_overrides(values: Flat) -> list[str]:
    """What `parse_overrides` reads back as these values."""
    return [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in values.items()
    ]


def build_config(values: Flat, given: Iterable[str] = ()) -> Config:
    """Keys that are left out take their defaults."""
    method = values.get("method", "")
    defaults = {name: key.default for name, key in keys_of(method).items() if key.default is not MISSING}
    sections = nest(defaults | values | {"given": frozenset(given)})
    for name, kind in get_type_hints(config_class(method)).items():
        if is_dataclass(kind):
            sections[name] = build_section(kind, sections.get(name, {}), f"{name}.")
    try:
        return config_class(method)(**sections)
    except ValueError as error:
        raise ExperimentError(f"{error}.") from error


def changed(config: Config, values: Flat) -> Config:
    return build_config(flat_config(config) | values, config.given)


def overridden(config: Config, values: Flat) -> Config:
    """As if checked `values`, but for `method` and `size`, had been given too. Other sections are shared."""
    fields = nest(values)
    for name in {key.partition(".")[0] for key in values if "." in key}:
        old = getattr(config, name)
        new = to_plain(old) | fields[name]
        fields[name] = build_section(type(old), new, f"{name}.") if is_dataclass(old) else new
    try:
        return replace(config, **fields, given=config.given | set(values))
    except ValueError as error:
        raise ExperimentError(f"{error}.") from error


def build_section(kind: Any, values: dict[str, Any], prefix: str) -> Any:
    try:
        return from_plain(kind, values)
    except (ValueError, TypeError) as error:
        raise ExperimentError(f"{prefix}{error}.") from error


def _takes_any(method: str, key: str) -> bool:
    """A constructor with `**kwargs` checks its own options."""
    if not (":" in method and key.startswith("options.")):
        return False
    return any(each.kind is each.VAR_KEYWORD for each in parameters_of(method_class(method)).values())
