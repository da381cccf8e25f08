"""A study's command line: its own keys, settings with several values, and settings for every run."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any, get_origin

from guidecap.config.keys import Flat, key_types, parse_overrides, split_overrides
from guidecap.errors import ExperimentError

OWN_KEYS = ("seeds", "records", "metrics", "split", "unseen_only")
# Paths and names may have commas of their own, as the folders of a study's runs do.
ONE_VALUE = (
    "data",
    "out",
    "init",
    "*.source",
    "wandb.*",
    "loader.local_folder",
    "search.prefix",
    "hsg.teacher*",
)
MOST_RUNS = 10_000


@dataclass(frozen=True)
class CommandLine:
    own: dict[str, str]
    grid: dict[str, list[Any]]
    settings: Flat

    @staticmethod
    def parse(overrides: Sequence[str]) -> "CommandLine":
        texts = {"seeds" if key == "seed" else key: text for key, text in split_overrides(overrides).items()}
        own = {key: texts.pop(key) for key in OWN_KEYS if key in texts}
        parts = {key: _parts(key, text) for key, text in texts.items()}
        check_size(math.prod(map(len, parts.values())))
        values = {
            key: [parse_overrides([f"{key}={part}"])[key] for part in each] for key, each in parts.items()
        }
        grid = {key: each for key, each in values.items() if len(each) > 1}
        return CommandLine(own, grid, {key: each[0] for key, each in values.items() if key not in grid})

    @property
    def seeds(self) -> list[int] | None:
        if (text := self.own.get("seeds")) is None:
            return None
        try:
            return [int(seed) for seed in text.strip("[]").split(",")]
        except ValueError as error:
            raise ExperimentError(f"seeds={text} should list whole numbers, such as seeds=0,1,2.") from error


def check_size(runs: int) -> None:
    if runs > MOST_RUNS:
        raise ExperimentError(
            f"This study has at least {runs:,} runs (rows × grid × seeds), and the limit is {MOST_RUNS:,}. "
            "Give fewer values or seeds, or sample them with a W&B sweep."
        )


def _parts(key: str, text: str) -> list[str]:
    """Split at the commas that no bracket encloses."""
    if any(fnmatch(key, pattern) for pattern in ONE_VALUE) or get_origin(key_types().get(key)) is list:
        return [text]
    parts = [""]
    for piece in re.split("(,)", text):
        depth = sum(map(parts[-1].count, "[{")) - sum(map(parts[-1].count, "]}"))
        if piece == "," and not depth:
            parts.append("")
        else:
            parts[-1] += piece
    if len(parts) > 1 and not all(parts):
        raise ExperimentError(f"{key}={text} has an empty value. Write it with no spaces, as in {key}=1,2.")
    return parts
