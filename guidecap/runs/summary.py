"""How far a run has come, from its small files alone, so that asking needs no torch."""

from dataclasses import asdict
from typing import Any

from guidecap.runs.folder import RunFolder
from guidecap.runs.metrics_file import Row, read_metrics
from guidecap.runs.status import so_far, statuses


def summarise_run(folder: RunFolder) -> dict[str, Any]:
    record, rows = folder.record(), read_metrics(folder.metrics)
    stages = {
        stage: _stage(folder, stage, [row for row in rows if row["stage"] == stage])
        for stage in record.stages
    }
    (status,) = statuses([folder])
    if status.state != "finished" and status.stage and stages[status.stage]["state"] != "damaged":
        current = stages[status.stage]  # It may have got further than its last row in metrics.csv.
        current["steps"] = max(current["steps"], status.steps)
        if status.state == "failed" and current["state"] in ("not begun", "unfinished"):
            current["state"] = "failed"
        elif current["state"] == "not begun" and folder.progress_in(status.stage):
            current["state"] = "unfinished"
    return asdict(status) | {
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
        summary, seconds = so_far(rows), None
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
