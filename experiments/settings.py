"""Which settings shape a run's result, and so decide what may be resumed or shared."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from experiments.config import Config
from experiments.config_keys import Flat, flat_config
from experiments.methods import module_sections, stages_of

TRAINER = ("trainer.precision", "trainer.accumulate_*", "trainer.gradient_*", "trainer.limit_*")
ATTRIBUTE_MODEL = ("captions.*", "model.standardise", "ltg.words", "ltg.folds")
NETWORK = (
    *ATTRIBUTE_MODEL,
    *(
        "method",
        "model.embedding",
        "model.hidden",
        "model.attention",
        "review.*",
        "ltg.use_*",
        "hsg.embedding",
    ),
)


def shaping_settings(config: Config) -> Flat:
    """Leaves out paths, devices, logging, and whatever the method never reads."""
    stages, borrowed = stages_of(config), borrowed_stages(config)
    sections = ["captions", "options", *module_sections(config), *stages[len(borrowed) :]]
    patterns = ["method", "seed", *TRAINER, *(f"{section}.*" for section in sections)]
    patterns += [f"{stage}.source" for stage in borrowed]
    if "self_critical" not in stages:
        values = {
            key: value for key, value in flat_config(config).items() if key != "hsg.self_critical_weight"
        }
    else:
        values = flat_config(config)
    return matching(values | {f"{stage}.epochs": config.epochs(stage) for stage in stages}, patterns)


def borrowed_stages(config: Config) -> list[str]:
    """A stage with a `source` comes from that run together with every stage before it."""
    stages = stages_of(config)
    sourced = [index for index, stage in enumerate(stages) if config.stage(stage).source]
    return stages[: sourced[-1] + 1] if sourced else []


def structure(settings: Flat, stage: str) -> Flat:
    """What two runs must agree on for one to take `stage` from the other."""
    return matching(settings, ATTRIBUTE_MODEL if stage == "attributes" else NETWORK)


def matching(values: Flat, patterns: Iterable[str]) -> Flat:
    patterns = list(patterns)
    return {key: value for key, value in values.items() if any(fnmatchcase(key, each) for each in patterns)}


def differences(theirs: Flat, ours: Flat) -> str:
    """One line for each of their keys that we have changed."""
    changed = [key for key in theirs if theirs[key] != ours.get(key)]
    return "".join(f"\n  {key}: {theirs[key]} there, {ours.get(key, 'unused')} here" for key in changed)
