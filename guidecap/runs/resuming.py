"""Where an unfinished stage goes on from, and the best that it has to beat."""

import logging
from pathlib import Path

from callbacks.checkpoints import BEST, Best
from guidecap.errors import ExperimentError
from guidecap.runs.checkpoint_files import DamagedCheckpoint, read_checkpoint
from guidecap.runs.folder import RunFolder
from guidecap.runs.metrics_file import read_metrics

log = logging.getLogger(__name__)


def resume_point(folder: RunFolder, stage: str, is_rank_zero: bool) -> Path | None:
    """Only rank zero logs, or changes a file."""
    for path in (folder.last(stage), folder.previous(stage)):
        try:
            step = read_checkpoint(path)[1]["global_step"]
        except FileNotFoundError:
            continue
        except DamagedCheckpoint:
            if is_rank_zero:
                log.warning("%s is damaged. Going back to the checkpoint before it, if there is one.", path)
                path.replace(path.with_suffix(".damaged"))  # Or the next save would keep it as `previous`.
            continue
        if is_rank_zero:
            log.info("%s: resuming from step %d", stage, step)
        return path
    if folder.summary(stage):
        raise ExperimentError(
            f"{stage} cannot have more epochs, because its last.ckpt is missing or damaged."
        )
    if is_rank_zero and folder.begun(stage):
        log.warning(
            "%s starts again, because %s is missing. Its best.ckpt stays until it is beaten.",
            stage,
            folder.last(stage),
        )
    return None


def surviving_best(folder: RunFolder, stage: str, monitor: str, is_rank_zero: bool) -> Best | None:
    """The score of the best.ckpt that is there, which may be later than the point to resume from."""
    path = folder.best(stage)
    try:
        content = read_checkpoint(path)[1]
    except FileNotFoundError:
        return None
    if BEST in content:
        return Best(*content[BEST])
    for row in read_metrics(folder.metrics):  # Format 1 has the score only there.
        if (row["stage"], row["stage_step"]) == (stage, content.get("global_step")) and monitor in row:
            return Best(row[monitor], row["epoch"])
    if is_rank_zero:
        kept = path.replace(path.with_name("earlier-best.ckpt"))
        log.warning("The score of %s is not known, so it is kept as %s.", path, kept.name)
    return None
