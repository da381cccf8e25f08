"""A run that release 0.1.0 began goes on with that release's defaults, so its command still resumes it."""

from experiments.config.keys import changed
from experiments.config.schema import Config
from experiments.runs.folder import RunFolder

RELEASE = "0.1.0"
DEFAULTS = {  # Those that a preset has changed since.
    "ltg.start": "random",
    "model.init_range": 0.1,
    "model.lstm_init_range": None,
    "attributes.epochs": 10,
    "cross_entropy.optimiser": "adagrad",
}


def with_earlier_defaults(config: Config, folder: RunFolder) -> Config:
    if not RunFolder.holds_run(folder.path) or folder.record().launches[0]["code"]["version"] != RELEASE:
        return config
    trained_with = folder.record().trained_with
    kept = {key: value for key, value in DEFAULTS.items() if trained_with.get(key) == value}
    return changed(config, {key: value for key, value in kept.items() if key not in config.given})
