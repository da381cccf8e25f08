"""From the text that a user wrote to a value of its key's type."""

import re
from contextlib import suppress
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import yaml

from datamodules.checks import choices_of, expected
from datamodules.io.paths import user_path
from datamodules.io.text_files import read_text
from guidecap.errors import ExperimentError
from lightning_modules.arguments import as_type, to_plain
from lightning_modules.options import Named

TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
NAMED_KEYS = ("optimiser", "strategy", "logger", "callbacks")  # Each may have a class's arguments under it.


class _Loader(yaml.SafeLoader):
    """Keeps the text of what YAML would change: 0042 is not 34, 1:30 not 90, and 1.10 may be a name."""

    def construct_scalar_or_text(self, node: yaml.ScalarNode) -> Any:
        value = literal(node.value)
        return value if as_text(value) == node.value else node.value

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode) and key.value != "<<"):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        for key, value in node.value:
            if _is_named(str(key.value)) and isinstance(value, yaml.CollectionNode):
                _tag_arguments(value)
        return super().construct_mapping(node, deep)


for tag in ("bool", "int", "float", "timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{tag}", _Loader.construct_scalar_or_text)
_Loader.add_constructor("!argument", lambda _, node: _untyped(node.value))


def _is_named(key: str) -> bool:
    return key.rpartition(".")[2] in NAMED_KEYS


def _tag_arguments(node: yaml.Node) -> None:
    """They have no known type, so only the quotes, which loading loses, tell '1.10' from 1.10."""
    if isinstance(node, yaml.CollectionNode):
        for each in node.value:
            _tag_arguments(each[1] if isinstance(each, tuple) else each)
    elif isinstance(node, yaml.ScalarNode) and not (node.style or node.tag.endswith(":null")):
        node.tag = "!argument"


class Dumper(yaml.SafeDumper):
    """Also quotes the text that `_Loader` alone would take for a number, such as 1e3."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if _untyped(text) == text else "'")


Dumper.add_representer(str, Dumper.represent_text)


def read_yaml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        data = yaml.load(text, _Loader) or {}
        data = to_plain(data) if isinstance(data, dict) else None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else str(path)
        problem = getattr(error, "problem", "it is nested too deeply")
        raise ExperimentError(f"{place}: not valid YAML: {problem}.") from error
    if data is None:
        raise ExperimentError(f"{path} should hold `key: value` lines.")
    return data


def literal(text: str) -> Any:
    """The number or truth value that `text` spells, or else the text."""
    for read in (int, lambda digits: int(digits, 0), float):
        with suppress(ValueError):
            return read(text)
    return TRUTH.get(text.lower(), text)


def as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def from_command_line(key: str, text: str, kind: Any) -> Any:
    """Paths and names stay exactly as typed. Lists and arguments are YAML."""
    if text == "None" and kind is not str:  # as a W&B agent writes it
        return None
    if kind is str or (kind == str | None and text != "null"):
        return text
    with suppress(yaml.YAMLError, RecursionError):
        if text[:1] in ("", "[", "{", "'", '"') or text in ("null", "Null", "NULL", "~"):
            node = yaml.compose(text, _Loader)
            if node and _is_named(key):
                _tag_arguments(node)
            return node and _Loader("").construct_document(node)
    return text


def typed(value: Any, kind: Any, key: str = "") -> Any:
    """Raises ValueError, with what was expected."""
    choices = choices_of(kind)
    try:
        has_arguments = _is_named(key) and isinstance(value, dict | list)  # `_Loader` has typed those.
        return to_plain(as_type(kind, value if has_arguments else _read(value, choices - {NoneType})))
    except (ValueError, OverflowError) as error:
        if kind in (Named, Named | None, list[Named]):
            raise ValueError("a name, with any arguments under it") from error
        words = [expected(kind).replace("True or False", "true or false")] if kind != dict[str, float] else []
        words += ["names with a number for each"] * (dict[str, float] in choices)
        raise ValueError(" or ".join(words)) from error


def _is_text(kind: Any) -> bool:
    is_choice = get_origin(kind) is Literal and all(isinstance(each, str) for each in get_args(kind))
    return is_choice or kind in (str, Path)


def _read(value: Any, choices: set[Any]) -> Any:
    if value is None or choices & {Any, dict[str, dict[str, Any]]}:
        return _numbers_within(value)
    if Path in choices and isinstance(value, str | Path):
        return str(user_path(value))
    if all(map(_is_text, choices)):
        return as_text(value) if isinstance(value, int | float | Path) else value
    if lists := [choice for choice in choices if get_origin(choice) in (list, tuple) and get_args(choice)]:
        item = get_args(lists[0])[0]
        items = (
            [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value
        )
        return [_read(each, choices_of(item)) for each in items] if isinstance(items, list) else items
    if not choices & {int, float, bool}:
        return _numbers_within(value)
    number = literal(value) if isinstance(value, str) else value
    if (isinstance(number, bool) and bool not in choices) or (
        isinstance(number, int) and abs(number) >= 2**63
    ):
        raise ValueError
    return number


def _numbers_within(value: Any, from_yaml: bool = False) -> Any:
    """For values of no known type, such as a user's options with no annotation."""
    if isinstance(value, dict):
        return {key: _numbers_within(each, True) for key, each in value.items()}
    if isinstance(value, list):
        return [_numbers_within(each, True) for each in value]
    if not isinstance(value, str):
        return value
    was_quoted = from_yaml and as_text(literal(value)) == value  # Or `_Loader` would have read it.
    return value if was_quoted else _untyped(value)


def _untyped(text: str) -> Any:
    return text if re.fullmatch(r"0\d+|(?i:nan|inf\w*)", text) else literal(text)
