"""The digests of what a run's settings only name: its first weights and the user's code."""

from collections.abc import Mapping
from pathlib import Path

from guidecap.config.methods import matched_stages, stages_of, teacher_in_use
from guidecap.config.schema import Config
from guidecap.config.shaping import borrowed_stages
from guidecap.runs.identity import code_digest, weights_digest
from guidecap.runs.model_sources import HUB, read_model
from lightning_modules.options import Named, name_and_arguments

THEN = "+"  # between the digests of code that was edited in the course of a run


def code_digests(config: Config) -> dict[str, str]:
    """By the setting that names the code. Built-in code has none."""
    named: dict[str, list[Named]] = {"method": [config.method], "trainer.callbacks": config.trainer.callbacks}
    named |= {"guides": config.guides, "datamodule": [config.datamodule] if config.datamodule else []}
    named |= {"hsg.match": [config.hsg.match] if matched_stages(config) else []}
    for stage in stages_of(config)[len(borrowed_stages(config)) :]:
        named[f"{stage}.optimiser"] = [config.stage(stage).optimiser]
        named[f"{stage}.augment"] = config.stage(stage).augment
        if stage == "self_critical":
            named["self_critical.reward"] = [*sorted(config.self_critical.reward_weights)]
    digests = {
        key: [digest for each in names if (digest := code_digest(name_and_arguments(each)[0]))]
        for key, names in named.items()
    }
    return {key: ",".join(found) for key, found in digests.items() if found}


def current_digests(config: Config) -> dict[str, str]:
    """What a new run of `config` would record for its code, and for those sources that are still there."""
    digests = code_digests(config)
    for key, source in {"init": config.init, "hsg.teacher": teacher_in_use(config)}.items():
        if source and (source.startswith(HUB) or Path(source).expanduser().exists()):
            digests[key] = weights_digest(read_model(Path(source), None, config.trust_code).weights)
    return digests


def after(earlier: Mapping[str, str], now: Mapping[str, str]) -> dict[str, str]:
    """`now`, with each digest behind those that have already shaped the run."""
    joined = {key: f"{earlier[key]}{THEN}{now[key]}".split(THEN) for key in earlier.keys() & now.keys()}
    return {**earlier, **now} | {key: THEN.join(dict.fromkeys(each)) for key, each in joined.items()}
