"""Taking finished stages from another run, so that seeds and sweeps share what they have in common."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from datamodules.io.paths import user_path
from guidecap.config.declarations import keys_of
from guidecap.config.keys import Flat, changed, flat_config
from guidecap.config.methods import stages_of
from guidecap.config.schema import Config
from guidecap.config.shaping import (
    borrowed_stages,
    read_in,
    shapes_the_network,
    shaping_settings,
    stages_reading,
    with_defaults,
    without,
)
from guidecap.errors import ExperimentError
from guidecap.runs.earlier_defaults import earlier_defaults
from guidecap.runs.folder import RunFolder
from guidecap.runs.identity import weights_digest
from guidecap.runs.ingredients import after
from guidecap.runs.inheritance import with_inherited_network, with_teachers_paths
from lightning_modules.catalogue import END_TO_END


def source_checkpoint(config: Config, stage: str, fingerprint: str) -> Path:
    """The checkpoint that a borrowed stage comes from."""
    source, place = _source_of(config, stage)
    if source.record().fingerprint != fingerprint:
        raise ExperimentError(f"{place} was trained on another dataset.")
    if not source.finished(stage):
        raise ExperimentError(f"{place} has no finished {stage} stage. Train it first.")
    theirs = source.record().stages
    # Its encoder would come along, and nothing in this run's record would say so.
    if END_TO_END in theirs[: theirs.index(stage)] and END_TO_END not in stages_of(config):
        raise ExperimentError(
            f"{place} has an {END_TO_END} stage before {stage}, and this run has none. Give encoder=auto, "
            f"and leave {END_TO_END}.epochs out."
        )
    source.check_kept(stage)
    source.check_whole(stage)
    return source.best(stage)


def with_borrowed_settings(config: Config) -> tuple[Config, Flat]:
    """The config with the settings that trained its borrowed stages, and what to record of those stages.

    A setting that a later stage reads too may differ there, and the borrowed value is `STAGE.KEY`.
    """
    config = with_inherited_network(with_teachers_paths(config))
    stages, folder, recorded = stages_of(config), RunFolder(config.out), dict[str, Any]()
    for stage in reversed(borrowed_stages(config)):
        taken = bool(config.out and folder.holds_run(folder.path) and folder.summary(stage))
        source, place = _source_of(config, stage)
        if not (taken or source.holds_run(source.path)):
            continue  # A study may be about to train it.
        trained_with = (folder if taken else source).record().trained_with
        # A default that has changed since the source was trained is no conflict: the source's stands.
        earlier = earlier_defaults(config)
        config = changed(
            config,
            {
                key: value
                for key, value in read_in(earlier, config.method, [stage]).items()
                if trained_with.get(key) == value and shapes_the_network(key, config.method)
            },
        )
        recorded |= {key: value for key, value in trained_with.items() if key.startswith(f"{stage}.")}
        ours, carried, conflicts = flat_config(config), {}, ""
        # A trainer key that shapes nothing, such as the devices, is never recorded, so no default is implied.
        given = (key for key in config.given if not key.startswith("trainer."))
        theirs = with_defaults(trained_with, {*shaping_settings(config), *given}, config.method)
        for key in without(read_in(theirs, config.method, [stage]), ["seed", "*.source", "*.*.*"]):
            value = theirs.get(f"{stage}.{key}", theirs[key])
            if value == ours.get(key) or (key == f"{stage}.epochs" and value == config.epochs(stage)):
                continue
            whole = shapes_the_network(key, config.method)
            if not whole and stages_reading(key, config.method, stages[stages.index(stage) + 1 :]):
                recorded[f"{stage}.{key}"] = value
            elif key in config.given or key not in ours or (whole and key in keys_of()):
                conflicts += f"\n  {key}: {value} there, {ours.get(key, 'unused')} here"
            else:
                carried[key] = value
        if conflicts and not taken:  # Once it is taken, the run's own record is checked instead.
            raise ExperimentError(
                f"{place} was trained with different settings from this run:{conflicts}\nUse its values, or "
                f"train the {stage} stage again."
            )
        config = changed(config, carried)
    return config, recorded


def source_ids(config: Config) -> dict[str, str]:
    paths = {f"{stage}.source": config.stage(stage).source for stage in borrowed_stages(config)}
    sources = {key: RunFolder(user_path(path)) for key, path in paths.items() if path}
    return {key: source.record().id for key, source in sources.items() if RunFolder.holds_run(source.path)}


def borrowed_digests(config: Config, checkpoints: Mapping[str, Path]) -> dict[str, str]:
    """Of each stage's weights, and of the first weights and the user's code that trained them."""
    from guidecap.runs.checkpoint_files import read_checkpoint

    digests: dict[str, str] = {}
    for stage, path in checkpoints.items():
        theirs = without(_source_of(config, stage)[0].record().digests, ["data", "*.source"])
        digests = after(digests, read_in(theirs, config.method, [stage]))
        digests[f"{stage}.source"] = weights_digest(read_checkpoint(path)[1]["state_dict"])
    return digests


def _source_of(config: Config, stage: str) -> tuple[RunFolder, str]:
    borrowed = borrowed_stages(config)
    named = next(name for name in borrowed[borrowed.index(stage) :] if config.stage(name).source)
    source = RunFolder(user_path(str(config.stage(named).source)))
    return source, f"{named}.source={source.path}"
