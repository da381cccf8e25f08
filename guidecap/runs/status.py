"""What became of each of many runs. It reads only their small files, so that hundreds answer at once."""

import os
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import itemgetter
from pathlib import Path
from typing import Literal

from datamodules.errors import DataError
from datamodules.io.lock import LEASE
from guidecap.errors import ExperimentError
from guidecap.runs.folder import RunFolder, StageSummary
from guidecap.runs.liveness import live_folders
from guidecap.runs.metrics_file import Row, read_metrics

KILLED = "It was killed before it could save, and will resume from its last checkpoint."


@dataclass
class RunStatus:
    path: str
    state: Literal["running", "stopped", "failed", "finished"] = "stopped"
    reason: str | None = None  # why it failed or stopped, where that is known
    stage: str | None = None  # the one that it is in, or ended with
    until: str | None = None  # set if `until=` leaves stages out
    epochs: float = 0  # done in that stage
    planned_epochs: int | None = None
    steps: int = 0
    progress: float = 0.0  # the share of all the epochs that it has to train
    monitor: str | None = None
    best: float | None = None
    seconds_left: float | None = None
    later_stages: list[str] = field(default_factory=list)  # `seconds_left` gives them this stage's pace
    bytes: int = 0


def statuses(folders: Sequence[RunFolder]) -> list[RunStatus]:
    live = live_folders([folder.path for folder in folders])
    return [status_of(folder, folder.path in live) for folder in folders]


def status_of(folder: RunFolder, running: bool) -> RunStatus:
    """A run whose records cannot be read has failed, and does not hide the others."""
    status = RunStatus(str(folder.path), bytes=size_of(folder.path))
    try:
        _read(folder, status)
    except (ExperimentError, DataError, OSError) as error:
        status.state, status.reason = "failed", str(error)
    return replace(status, state="running", reason=None) if running else status


def size_of(path: Path) -> int:
    files = (Path(parent, name) for parent, _, names in os.walk(path) for name in names)
    size = 0
    for file in files if path.is_dir() else [path]:
        with suppress(FileNotFoundError):  # A running job replaces its files.
            size += file.lstat().st_size
    return size


def _read(folder: RunFolder, status: RunStatus) -> None:
    record = folder.record()
    planned = {stage: record.settings.get(f"{stage}.epochs", 0) for stage in record.stages}
    stages, to_do = (
        record.stages,
        [each for each in record.stages if not folder.finished(each, planned[each])],
    )
    if not stages:
        raise ExperimentError(f"{folder.path} has no stages in its run.json. Restore it from a copy.")
    if to_do and (until := folder.until()) in stages[:-1]:
        status.until, stages = until, stages[: stages.index(until) + 1]
        to_do = [each for each in to_do if each in stages]
    stage = status.stage = to_do[0] if to_do else stages[-1]
    status.planned_epochs, status.later_stages = planned[stage], to_do[1:]
    summary = None if to_do else folder.summary(stage)
    reached = summary or folder.progress_in(stage)
    reached = reached or so_far([row for row in read_metrics(folder.metrics) if row["stage"] == stage])
    status.epochs, status.steps = reached.epochs, reached.steps
    status.monitor, status.best = reached.monitor, reached.best
    if not to_do:
        status.state, status.progress, status.seconds_left = "finished", 1.0, 0.0
        folder.check_kept(stage)
        if not zipfile.is_zipfile(folder.best(stage)):  # Checking every byte would take too long.
            folder.check_whole(stage)
        return
    trained = [each for each in stages if not ((done := folder.summary(each)) and done.source)]
    left = sum(planned[each] for each in to_do) - status.epochs
    status.progress = 1 - left / max(sum(planned[each] for each in trained), 1)
    status.seconds_left = None if isinstance(reached, StageSummary) else reached.seconds_left
    if folder.failure.exists():
        reason = folder.failure.read_text("utf-8", errors="replace").strip()
        status.state, status.reason = (
            "failed",
            reason or "The reason could not be recorded. The disk may be full.",
        )
    elif (folder.path / LEASE).exists():
        status.reason = KILLED


def so_far(rows: list[Row]) -> StageSummary:
    """Of an unfinished stage, from its rows in metrics.csv."""
    summary = StageSummary(steps=rows[-1]["stage_step"] if rows else 0)
    for monitor, choose in (("val/cider", max), ("val/loss", min)):  # Stages that caption have the first.
        if validated := [row for row in rows if monitor in row]:
            best = choose(validated, key=itemgetter(monitor))
            epochs = validated[-1]["epoch"]
            return replace(
                summary, epochs=epochs, monitor=monitor, best=best[monitor], best_epoch=best["epoch"]
            )
    return summary
