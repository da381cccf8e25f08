"""The fields that a user names with --image-field and --caption-field, and the refusal that asks for them."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Self

from datamodules.captions.records import names_image, split_called
from datamodules.errors import DataError
from datamodules.problems import listed


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


@dataclass(frozen=True)
class Field:
    """A column, or a place inside one."""

    at: int
    steps: tuple[str, ...] = ()

    @classmethod
    def matching(cls, path: str, names: Sequence[str]) -> list[Self]:
        """`ref` also finds `Ref 1` and `ref_2`, and a name may have dots of its own."""
        parts = path.split(".")
        for cut in range(len(parts), 0, -1):
            name = ".".join(parts[:cut])
            found = [at for at, other in enumerate(names) if other.strip() == name]
            if not found and plain(name) and not name.isdecimal():
                found = [
                    at for at, other in enumerate(names) if re.fullmatch(rf"{plain(name)}\d*", plain(other))
                ]
            if found:
                return [cls(at, tuple(parts[cut:])) for at in found]
        return []

    def of(self, row: Sequence[Any]) -> Any:
        return _follow(row[self.at], self.steps)


def _follow(value: Any, steps: tuple[str, ...]) -> Any:
    """A number picks from a list, and a name goes into each of its items. None where the path ends early."""
    if not steps:
        return value
    if isinstance(value, dict):
        return _follow(value.get(steps[0]), steps[1:])
    if not isinstance(value, list):
        return None
    if re.fullmatch(r"-?[0-9]{1,9}", steps[0]):
        return _follow(value[int(steps[0])], steps[1:]) if -len(value) <= int(steps[0]) < len(value) else None
    found = (_follow(item, steps) for item in value)
    return [
        each for item in found for each in (item if isinstance(item, list) else [item]) if each is not None
    ]


@dataclass(frozen=True)
class Described:
    """Names or dotted paths. One that is None is looked for under its usual names."""

    image: str | None = None
    caption: str | None = None
    # The further fields to keep. With None, those that are left out are not even noted.
    keep: tuple[str, ...] | None = field(default=None, compare=False)

    def below(self, key: str) -> "Described":
        """A path may begin with the key under which the records sit."""
        image, caption = (path and path.removeprefix(f"{key}.") for path in (self.image, self.caption))
        return Described(image, caption, self.keep)

    def refusal(self, place: str, record: dict[str, Any], reason: str = "") -> "FieldsError":
        if not reason and (given := [path for path in (self.image, self.caption) if path]):
            reason = f"cannot read an image and a caption using {' and '.join(given)}"
        reason = reason or "cannot tell which fields hold the image and the caption"
        return FieldsError(f"{place}: {reason}", dict(islice(_leaves(record, ()), 200)))


class FieldsError(DataError):
    """Shows a record's fields, by their dotted paths, and the options that probably read it."""

    def __init__(self, problem: str, fields: dict[str, Any]) -> None:
        super().__init__(problem, fields)
        self.problem, self.fields = problem, fields
        texts = {path: str(value).strip() for path, value in fields.items()}
        self.image = max(texts, key=lambda path: _likeness_to_image(path, texts[path]), default="NAME")
        self.prose = {
            path: text
            for path, text in texts.items()
            if not (path == self.image or text.isdecimal() or split_called(text))
        }

    def __str__(self) -> str:
        caption = max(
            self.prose, key=lambda path: _likeness_to_caption(path, self.prose[path]), default="NAME"
        )
        return self.advising("--image-field", self.image, "--caption-field", caption)

    def advising(self, *options: str) -> str:
        return (
            f"{self.problem}. The fields are:\n"
            f"{listed([f'{path:.60}: {value!r:.60}' for path, value in self.fields.items()])}\nRun the "
            f"command again and name the right fields, as in: {shlex.join(options)}"
        )


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and len(path) < 6:
        for key, inner in value.items():
            yield from _leaves(inner, (*path, key))
    elif (
        isinstance(value, list)
        and len(value) == 2
        and all(isinstance(turn, dict) and turn.keys() & {"from", "role"} for turn in value)
    ):
        yield from _leaves({"0": value[0], "1": value[1]}, path)  # A question and its answer
    elif isinstance(value, list) and value:
        yield from _leaves(value[0], (*path, "0") if len(value) > 1 and names_image(value[0]) else path)
    else:
        yield ".".join(path), value


def _likeness_to_image(path: str, text: str) -> tuple[bool, ...]:
    is_named_so = (
        bool(re.search(word, path, re.IGNORECASE)) for word in ("im(g|age)|file|pic|photo", "key|id$")
    )
    return names_image(text), "://" not in text, *is_named_so, " " not in text, path != "id"


def _likeness_to_caption(path: str, text: str) -> tuple[bool, int, int]:
    return "<image>" not in text, text.count(" ") + sum(letter > "\u0e00" for letter in text), -len(path)
