"""How far a run has come, from its small files alone, so that asking needs no torch."""

from dataclasses import replace
from operator import itemgetter
from typing import Any

from guidecap.runs.folder import RunFolder, StageSummary
from guidecap.runs.metrics_file import Row, read_metrics


def summarise_run(folder: RunFolder) -> dict[str, Any]:
    record, rows = folder.record(), read_metrics(folder.metrics)
    stages = {
        stage: _stage(folder, stage, [row for row in rows if row["stage"] == stage])
        for stage in record.stages
    }
    return {
        "format_version": record.format_version,
        "id": record.id,
        "method": record.settings["method"],
        "seed": record.settings["seed"],
        "finished": all(map(folder.finished, record.stages))
        and not any(each["problem"] for each in stages.values()),
        "stopped_at": folder.stopped_at(),
        "data": record.data,
        "fingerprint": record.fingerprint,
        "digests": record.digests,
        "stages": stages,
        "launches": record.launches,
        "settings": record.settings,
    }


def _stage(folder: RunFolder, stage: str, rows: list[Row]) -> dict[str, Any]:
    summary = folder.summary(stage)
    if summary and folder.finished(stage):
        state = "borrowed" if summary.source else "stopped early" if summary.stopped_early else "finished"
        seconds = None if summary.source else summary.seconds
    else:
        state = "unfinished" if rows or folder.begun(stage) else "not begun"
        summary, seconds = _so_far(rows), None
    if problem := folder.damage(stage):
        state = "damaged"
    return {
        "state": state,
        "problem": problem,
        "epochs": summary.epochs,
        "planned_epochs": folder.settings().get(f"{stage}.epochs"),
        "steps": summary.steps,
        "seconds": seconds,
        "monitor": summary.monitor,
        "best": summary.best,
        "best_epoch": None if summary.best is None else summary.best_epoch,
        "source": summary.source,
    }


def _so_far(rows: list[Row]) -> StageSummary:
    summary = StageSummary(steps=rows[-1]["stage_step"] if rows else 0)
    for monitor, choose in (("val/cider", max), ("val/loss", min)):  # Stages that caption have the first.
        if validated := [row for row in rows if monitor in row]:
            best = choose(validated, key=itemgetter(monitor))
            epochs = validated[-1]["epoch"]
            return replace(
                summary, epochs=epochs, monitor=monitor, best=best[monitor], best_epoch=best["epoch"]
            )
    return summary
