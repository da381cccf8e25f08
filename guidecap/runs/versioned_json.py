"""Reading back a small record that guidecap wrote as JSON."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

from datamodules.io.text_files import read_text
from guidecap.errors import ExperimentError
from lightning_modules.arguments import as_type

Record = TypeVar("Record")


def read_versioned(path: Path, kind: Callable[..., Record], newest: int) -> Record:
    try:
        fields = json.loads(read_text(path, "utf-8"))
        if (version := fields.get("format_version", newest)) <= newest:
            return kind(**fields)
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise ExperimentError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    raise ExperimentError(f"{path} has format {version}, from a newer guidecap. Upgrade guidecap to read it.")


def typed_record(kind: type[Record]) -> Callable[..., Record]:
    """For `read_versioned`: makes the dataclass, and refuses a field of another type."""

    def build(**fields: Any) -> Record:
        for name, hint in get_type_hints(kind).items():
            try:
                fields |= {name: as_type(hint, fields[name])} if name in fields else {}
            except ValueError:
                raise ValueError(f"{name} cannot be {fields[name]!r:.40}") from None
        return kind(**fields)

    return build
