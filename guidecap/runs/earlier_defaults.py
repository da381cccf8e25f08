"""What release 0.1.0 began goes on with that release's defaults, so that its command still resumes it."""

from typing import Any

from guidecap.config.keys import Flat, changed, flat_config
from guidecap.config.paths import with_full_paths
from guidecap.config.schema import Config
from guidecap.runs.folder import RunFolder

ADDED_KEYS = ("captions.tokenizer", "ltg.start")  # The release recorded neither.


def is_earlier(code: dict[str, Any]) -> bool:
    """`code` is a launch's."""
    return bool(code["version"] == "0.1.0")


def begun_earlier(folder: RunFolder) -> bool:
    return RunFolder.holds_run(folder.path) and is_earlier(folder.record().launches[0]["code"])


def earlier_defaults(config: Config) -> Flat:
    """The values that its preset had then, for the keys that the user has not given."""
    today, earlier = flat_config(config), dict[str, Any]({"captions.tokenizer": "letters"})
    if "ltg" in config.method or ":" in config.method:
        earlier["ltg.start"] = "random"
    if today["attributes.epochs"] == 50:
        earlier["attributes.epochs"] = 10
    if today["cross_entropy.optimiser"] == {"adagrad": {"initial_accumulator_value": 1e-4}}:
        earlier["cross_entropy.optimiser"] = "adagrad"
    if today["model.lstm_init_range"] and "model.lstm_init_range" not in config.given:
        earlier |= {"model.init_range": today["model.lstm_init_range"], "model.lstm_init_range": None}
    return {key: value for key, value in earlier.items() if key not in config.given}


def with_its_folder(config: Config) -> Config:
    """The config with full paths, and with the release's defaults if the release began its run."""
    # The defaults come first, since `out` may be named after them.
    earlier = with_full_paths(changed(config, earlier_defaults(config)), not_in_id=ADDED_KEYS)
    return earlier if begun_earlier(RunFolder(earlier.out)) else with_full_paths(config)
