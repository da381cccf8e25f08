"""A config's paths in full, and a run folder named by its settings: `out=runs/{method}-{seed}`."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import xxhash

from datamodules.io.paths import user_path
from guidecap.config.keys import flat_config
from guidecap.config.schema import Config
from guidecap.config.shaping import shaping_settings, without
from guidecap.config.suggestions import nearest
from guidecap.config.values import as_text
from guidecap.errors import ExperimentError

PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w.]*(?::[^{}/]*)?)\}")


def agents_run_id() -> str | None:
    """The id that a W&B sweep has given this trial, and gives it again if it is requeued."""
    return os.environ.get("WANDB_RUN_ID") if os.environ.get("WANDB_SWEEP_ID") else None


def with_full_paths(config: Config, not_in_id: Sequence[str] = ()) -> Config:
    config = replace(config, data=str(user_path(config.data).absolute()))
    return replace(config, out=_filled(str(user_path(config.out).absolute()), config, not_in_id))


def check_name(asked: Config, config: Config) -> None:
    """`out` is filled before a source's settings are taken, and must not name a value that they replace."""
    before, after = flat_config(asked), flat_config(config)
    for key in set(PLACEHOLDER.findall(asked.out)) - asked.given:
        if before.get(key) != after.get(key):
            raise ExperimentError(
                f"out= has {{{key}}}, whose value this run inherits from its init= or STAGE.source. Add "
                f"{key}={after[key]} to the command."
            )


def _filled(out: str, config: Config, not_in_id: Sequence[str]) -> str:
    """A folder that exists with braces in its name keeps them."""
    values = flat_config(config)

    def fill(match: re.Match[str]) -> str:
        if Path(out[: match.end()] + out[match.end() :].partition("/")[0]).exists():
            return match[0]
        if match[1] == "id":
            shaping = without(shaping_settings(config), not_in_id)
            settings = json.dumps(shaping | {"data": config.data}, sort_keys=True)
            return agents_run_id() or xxhash.xxh3_64_hexdigest(settings.encode())[:8]
        if match[1] not in values:
            raise ExperimentError(
                f"out= has {match[0]}, which is not a setting.{nearest(match[1], [*values, 'id'])}"
            )
        return re.sub(r"[^\w.+-]", "_", as_text(values[match[1]]))

    return PLACEHOLDER.sub(fill, out)
