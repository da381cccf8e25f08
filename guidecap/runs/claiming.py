"""Making a run folder, or checking that an existing one holds this same experiment."""

import logging
import uuid
from contextlib import suppress

import yaml

from datamodules.io.atomic import remove_partial_files, write_text
from datamodules.io.lock import FolderLock
from guidecap.config.keys import Flat, as_yaml, changed
from guidecap.config.methods import stages_of
from guidecap.config.paths import agents_run_id
from guidecap.config.schema import Config
from guidecap.config.shaping import differences, read_in, shaping_settings
from guidecap.config.values import Dumper
from guidecap.errors import ExperimentError
from guidecap.runs.borrowing import source_ids, with_borrowed_settings
from guidecap.runs.folder import RunFolder, RunRecord
from guidecap.runs.ingredients import THEN, after
from guidecap.runs.metrics_file import read_metrics
from guidecap.runs.provenance import describe_launch, in_words
from lightning_modules.arguments import to_plain
from lightning_modules.decoding.search import Search

log = logging.getLogger(__name__)


def stages_to_do(folder: RunFolder, config: Config, fingerprint: str) -> list[str]:
    """Refuses a folder that holds anything else. Writes nothing."""
    config = with_borrowed_settings(config)[0]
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
            f"{folder.path} was trained on a different dataset ({record.data}) from {config.data}. Choose "
            "another out=."
        )
    ours = _settings(folder, config)
    _check_settings(folder, record, config, ours)
    to_do = [stage for stage in wanted if not folder.finished(stage, ours.get(f"{stage}.epochs"))]
    for stage in wanted if to_do else wanted[-1:]:
        folder.check_kept(stage)
    for stage in to_do:
        # Starting again would overwrite the finished stage's best checkpoint.
        if folder.summary(stage) and not (folder.last(stage).exists() or folder.previous(stage).exists()):
            raise ExperimentError(
                f"{stage} cannot have more epochs, because {folder.last(stage)} is missing, "
                "as it is after `guidecap clean`. Restore it, or train further in another out= "
                "with init= set to this run."
            )
    return to_do


def record_launch(
    folder: RunFolder, config: Config, fingerprint: str, digests: dict[str, str] | None = None
) -> None:
    """Only for the holder of the folder's lock. `digests` are of this launch's data, sources and code."""
    remove_partial_files(folder.path)
    old = folder.record() if RunFolder.holds_run(folder.path) else None
    launch = describe_launch()
    launch["until"] = config.until
    if old and (before := old.launches[-1]["code"])["digest"] != launch["code"]["digest"]:
        log.warning(
            "The code has changed since this run was last started, from %s to %s.",
            in_words(before),
            in_words(launch["code"]),
        )
    settings = _settings(folder, config)
    if old and (new := differences(old.settings, settings)):
        log.info(
            "These settings have changed, and apply to the rest of the training:%s",
            new.replace(" there,", " before,").replace(" here", " now"),
        )
    taken = {
        key: run
        for key, run in (old.source_ids if old else {}).items()
        if folder.begun(key.partition(".")[0])
    }
    run_id = old.id if old else None
    if run_id and _is_a_copy(folder):
        log.info("%s is a copy of run %s, and from here on has its own id in W&B.", folder.path, run_id)
        with suppress(FileNotFoundError):  # The original uploads these, and the copy sends its history anew.
            (folder.path / "wandb").rename(folder.path / f"wandb-{run_id}")
        run_id = None
    folder.write_record(
        RunRecord(
            id=agents_run_id() or run_id or uuid.uuid4().hex[:12],
            data=config.data,
            fingerprint=fingerprint,
            stages=stages_of(config),
            settings=settings,
            launches=[*(old.launches if old else []), launch],
            source_ids=source_ids(config) | taken,
            borrowed=with_borrowed_settings(config)[1],
            digests=after(used_digests(folder, config.method), digests or {}),
        )
    )
    write_text(folder.config, as_yaml(_as_run(config, settings)))
    folder.failure.unlink(missing_ok=True)


def record_search(folder: RunFolder, config: Config) -> None:
    """For a run with nothing left to train, whose search can still change."""
    written, search = folder.last_config(), to_plain(config.search)
    if written and to_plain(Search()) | (written.get("search") or {}) != search:
        with FolderLock(folder.path):
            text = yaml.dump(written | {"search": search}, Dumper=Dumper, sort_keys=False, allow_unicode=True)
            write_text(folder.config, text)
        log.info(
            "The run's search settings have changed, and `evaluate` and `caption` will use the new ones."
        )


def warn_of_edited_code(folder: RunFolder, digests: dict[str, str]) -> None:
    recorded = used_digests(folder, folder.settings()["method"]) if folder.holds_run(folder.path) else {}
    for key in sorted(recorded.keys() & digests.keys()):
        if digests[key] not in recorded[key].split(THEN):
            log.warning("The code of %s has been edited since it trained %s.", key, folder.path)


def used_digests(folder: RunFolder, method: str) -> dict[str, str]:
    """Those that have shaped a checkpoint. A mistake that was fixed before the first leaves no trace."""
    if not RunFolder.holds_run(folder.path):
        return {}
    record = folder.record()
    begun = [stage for stage in record.stages if folder.begun(stage)]
    used = read_in(record.digests, method, begun)
    return {key: digest for key, digest in used.items() if key != "data"}


def _is_a_copy(folder: RunFolder) -> bool:
    """Unlike a run that has moved, it is also still where it was last trained."""
    original = RunFolder(str(folder.last_config().get("out") or folder.path))
    with suppress(OSError, ExperimentError):
        return not original.path.samefile(folder.path) and original.record().id == folder.record().id
    return False


def _check_settings(folder: RunFolder, record: RunRecord, config: Config, ours: Flat) -> None:
    """What has shaped a stage cannot change, but for more epochs in the latest."""
    more_epochs = {
        key
        for stage in stages_of(config)
        if ours.get(key := f"{stage}.epochs", 0) > record.settings.get(key, 0)
    }
    for stage in _built_upon(folder, stages_of(config)):
        if f"{stage}.epochs" in more_epochs and not folder.finished(stage, ours[f"{stage}.epochs"]):
            raise ExperimentError(
                f"{folder.path}: {stage} cannot have more epochs, because a later stage has already started "
                "from its result. Choose another out=."
            )
    theirs = record.settings
    if theirs["method"] == config.method:
        logged = {row["stage"] for row in read_metrics(folder.metrics)}
        begun = [index for index, stage in enumerate(record.stages) if folder.begun(stage) or stage in logged]
        stages = record.stages[: max(begun, default=0) + 1]
        theirs, ours = (
            read_in(each, config.method, stages) | {"method": config.method} for each in (theirs, ours)
        )
    free = more_epochs | {key for key, _ in source_ids(config).items() & record.source_ids.items()}
    if found := differences(theirs | {key: ours[key] for key in free if key in ours}, ours):
        raise ExperimentError(
            f"{folder.path} holds a run with other settings:{found}\nUse the same settings to resume it, or "
            "choose another out=."
        )


def _as_run(config: Config, settings: Flat) -> Config:
    """The config, with each stage's own length if `trainer.max_epochs` came too late for some."""
    epochs = {f"{stage}.epochs": config.epochs(stage) for stage in stages_of(config)}
    recorded = {key: settings.get(key, count) for key, count in epochs.items()}
    return config if recorded == epochs else changed(config, recorded | {"trainer.max_epochs": None})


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
