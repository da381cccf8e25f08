"""Making a run folder, or checking that an existing one holds this same experiment."""

import logging
import uuid
from dataclasses import asdict

import yaml

from datamodules.atomic import remove_partial_files, write_text
from experiments.config import Config
from experiments.errors import ExperimentError
from experiments.methods import stages_of
from experiments.provenance import describe_launch
from experiments.run_folder import RunFolder, RunRecord
from experiments.settings import differences, shaping_settings

log = logging.getLogger(__name__)


def stages_to_do(folder: RunFolder, config: Config, fingerprint: str) -> list[str]:
    """Refuses a folder that holds anything else. Writes nothing."""
    stages = stages_of(config)
    wanted = stages[: stages.index(config.until) + 1] if config.until else stages
    if not RunFolder.holds_run(folder.path):
        # Logs are allowed, because SLURM and shells open theirs before the command starts.
        strangers = folder.path.is_dir() and [
            path
            for path in folder.path.glob("[!.]*")
            if path.suffix not in (".log", ".out", ".err", ".sbatch")
        ]
        # Looking again: on another rank, the first process may just have made the run.
        if (strangers or folder.path.is_file()) and not RunFolder.holds_run(folder.path):
            raise ExperimentError(
                f"{folder.path} already exists and is not a run. Choose a new or empty out=."
            )
        return wanted
    record = folder.record()
    if record.fingerprint != fingerprint:
        raise ExperimentError(
            f"{folder.path} was trained on another dataset ({record.data}) than {config.data}. "
            "Choose another out=."
        )
    ours = _settings(folder, config)
    more_epochs = {key for key in ours if key.endswith(".epochs") and ours[key] > record.settings.get(key, 0)}
    for stage in _built_upon(folder, stages):
        if f"{stage}.epochs" in more_epochs and not folder.finished(stage, ours[f"{stage}.epochs"]):
            raise ExperimentError(
                f"{folder.path}: {stage} cannot have more epochs, because a later stage has already started "
                "from its result. Choose another out=."
            )
    theirs = {key: value for key, value in record.settings.items() if key not in more_epochs}
    if changed := differences(theirs, ours):
        raise ExperimentError(
            f"{folder.path} holds a run with other settings:{changed}\n"
            "Give the same settings to resume it, or another out=."
        )
    return [stage for stage in wanted if not folder.finished(stage, ours.get(f"{stage}.epochs"))]


def record_launch(folder: RunFolder, config: Config, fingerprint: str) -> None:
    """Only for the holder of the folder's lock."""
    remove_partial_files(folder.path)
    old = folder.record() if RunFolder.holds_run(folder.path) else None
    launch = describe_launch()
    if old and (before := old.launches[-1]["code"])["digest"] != launch["code"]["digest"]:
        log.warning(
            "The code has changed since this run was last started, from %s to %s.", before, launch["code"]
        )
    folder.write_record(
        RunRecord(
            id=old.id if old else uuid.uuid4().hex[:12],
            data=config.data,
            fingerprint=fingerprint,
            stages=stages_of(config),
            settings=_settings(folder, config),
            launches=[*(old.launches if old else []), launch],
        )
    )
    write_text(folder.config, yaml.safe_dump(asdict(config), sort_keys=False, allow_unicode=True))


def _built_upon(folder: RunFolder, stages: list[str]) -> list[str]:
    return [stage for index, stage in enumerate(stages) if any(map(folder.begun, stages[index + 1 :]))]


def _settings(folder: RunFolder, config: Config) -> dict:
    settings = shaping_settings(config)
    if config.trainer.max_epochs and RunFolder.holds_run(folder.path):
        # It names no stage, so raising it lengthens only those that can still grow.
        recorded = folder.settings()
        closed = (f"{stage}.epochs" for stage in _built_upon(folder, stages_of(config)))
        settings |= {key: recorded[key] for key in closed if key in recorded}
    return settings
