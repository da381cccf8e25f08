"""Scoring a study's finished runs, row by row, and testing rows against their controls."""

import logging
import math
import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from caption_metrics import significance
from caption_metrics.counts import BLEU_ORDERS, MUTUAL_BLEU
from caption_metrics.scoring import COMPARED, Scores
from datamodules.dataset import Dataset
from datamodules.store.manifest import Manifest
from experiments.errors import ExperimentError
from experiments.evaluation.captioning import evaluate
from experiments.runs.folder import RunFolder, StageSummary
from experiments.runs.metrics_file import read_metrics
from experiments.studies.file import LOGGED, OTHER_COLUMNS
from experiments.studies.plan import Entry, Study
from experiments.studies.records import ResultRecord

log = logging.getLogger(__name__)

COCO_FILE = re.compile(r"(COCO_(train|val|test)20\d\d_)?0\d{11}\.jpg", re.IGNORECASE)
DECIMALS = 4  # of an image's score
# Of pycocoevalcap's scores only CIDEr is tested, and mBLEU's counts would make a record ten times as large.
UNTESTED = (*BLEU_ORDERS, *COMPARED, MUTUAL_BLEU)


@dataclass
class RowResult:
    name: str
    seeds: int  # how many finished
    values: dict[str, list[float]]  # by column: one for each seed, or one for the ensemble
    published: dict[str, float]
    # By the score's key and the control's name.
    differences: dict[tuple[str, str], significance.Difference | None] = field(default_factory=dict)


def check_scorable(study: Study) -> None:
    """Before hours of training."""
    pictures = study.data and Manifest.read(study.data).images_folder
    searches = [(study.file.beam or run.config.search.beam, run.config.search.sample) for run in study.runs]
    for metric in study.file.scorers:
        metric.check()
        if metric.needs_pictures and not (pictures and Path(pictures).is_dir()):
            raise ExperimentError(
                f"{metric.name} needs the pictures of {study.data}, "
                + (f"which are not at {pictures}." if pictures else "so prepare it with --images.")
            )
        if metric.needs_candidates and (1, False) in searches:
            raise ExperimentError(
                f"{metric.name} needs several captions of each image. Widen the study's beam."
            )


def collect_results(study: Study) -> list[RowResult]:
    """Scores and shares are ×100. Published figures are given only beside results on COCO."""
    images = Dataset(study.data).images if study.data else []
    on_coco = images and all(COCO_FILE.fullmatch(Path(image.file).name) for image in images)
    found = [[record for entry in row if (record := _result(study, entry))] for row in study.entries]
    by_name = {row.name: records for row, records in zip(study.file.rows, found, strict=True)}
    tested = ["CIDEr", *(key for key in study.file.columns if key not in (*UNTESTED, *OTHER_COLUMNS))]
    results = []
    for row, records in zip(study.file.rows, found, strict=True):
        scored = [_columns(record) for record in records]
        # A column that only some seeds have, as METEOR may be, would be a mean of fewer than the row says.
        values = {
            column: [each[column] for each in scored] if all(column in each for each in scored) else []
            for column in study.file.columns
        }
        seeds = sum(len(record.seeds) for record in records)
        differences = {
            (key, control): _difference(key, records, by_name[control])
            for key in tested
            for control in row.against
        }
        results.append(RowResult(row.name, seeds, values, row.published if on_coco else {}, differences))
    return results


def _result(study: Study, entry: Entry) -> ResultRecord | None:
    """From the record if it has all the columns, and otherwise from as many of the runs as have finished."""
    recorded = study.record_of(entry)
    for metric in study.file.scorers:
        if recorded and recorded.signature.get(metric.name, "") != metric.signature:  # Another model's, say.
            for key in metric.labels:
                recorded.scores.pop(key, None)
                recorded.per_image.pop(key, None)
            recorded.signature.pop(metric.name, None)
    lacks_logged = recorded and recorded.format_version < 3 and LOGGED.keys() & study.file.columns
    if (
        recorded
        and not lacks_logged
        and (study.file.labels.keys() & study.file.columns) <= recorded.scores.keys()
    ):
        return recorded
    finished = [job for job in entry.jobs if study.data and _finished(job.out, entry.stage)]
    if not finished or (recorded and finished != entry.jobs):
        return recorded
    record = _score(study, replace(entry, jobs=finished))
    if (
        record and recorded and record.per_image_cider == recorded.per_image_cider
    ):  # Other metrics' scores stay.
        for name in ("scores", "per_image", "signature"):
            setattr(record, name, getattr(recorded, name) | getattr(record, name))
    if record and entry.record_file and finished == entry.jobs:
        record.write(entry.record_file)
    return record


def _finished(run: Path, stage: str) -> bool:
    return RunFolder.holds_run(run) and RunFolder(run).finished(stage)


def _score(study: Study, entry: Entry) -> ResultRecord | None:
    file, folders = study.file, [RunFolder(job.out) for job in entry.jobs]
    log.info("Scoring %s", ", ".join(job.name for job in entry.jobs))
    scores = evaluate(
        [folder.path for folder in folders],
        split=file.split,
        stage=entry.stage,
        data=study.data,
        # Not the checkpoints' own, which is as it was when they were trained.
        search=asdict(entry.jobs[0].config.search) | {"beam": entry.settings["search.beam"]},
        metrics=file.scorers,
    ).scores
    if not (scores and study.dataset):
        return None
    trainers = (_trainer_of(folder, stage) for folder in folders for stage in folder.record().stages)
    codes = [launch["code"] for folder in trainers if folder for launch in folder.record().launches]
    # A run that is about to be lengthened still has the result of its shorter self.
    epochs = f"{entry.stage}.epochs"
    return ResultRecord(
        seeds=[job.config.seed for job in entry.jobs],
        settings=entry.settings | {epochs: folders[0].record().trained_with[epochs]},
        dataset=study.dataset,
        code=[code for place, code in enumerate(codes) if code not in codes[:place]],
        stages=_stages(folders[0], entry.stage) if len(folders) == 1 else {},
        scores=scores.values | scores.statistics,
        signature=scores.signature,
        per_image_cider=_per_image(scores, "CIDEr"),
        per_image={key: _per_image(scores, key) for key in scores.values if key not in UNTESTED},
    )


def _per_image(scores: Scores, key: str) -> list[Any]:
    by_id = scores.per_image.get(f"{key}_counts") or scores.per_image[key]
    return np.round([row for _, row in sorted(by_id.items())], DECIMALS).tolist()


def _trainer_of(folder: RunFolder, stage: str) -> RunFolder | None:
    """The run that trained a stage, which this one may have borrowed."""
    seen = set()  # A deleted source may since have been made again from its borrower.
    while (summary := folder.summary(stage)) and folder.path not in seen:
        if not summary.source:
            return folder
        seen.add(folder.path)
        folder = RunFolder(summary.source)
    return None


def _stages(folder: RunFolder, last: str) -> dict[str, dict[str, Any]]:
    """A borrowed stage is as its source trained it, and empty if that is gone."""
    names, stages = folder.record().stages, {}
    for name in names[: names.index(last) + 1]:
        trainer = _trainer_of(folder, name)
        summary = trainer and trainer.summary(name)
        kept = ("epochs", "seconds", "monitor", "best", "best_epoch") if summary else ()
        stages[name] = {key: getattr(summary, key) for key in kept}
        if name == last and trainer and summary:
            stages[name] |= _at_best_validation(trainer, name, summary)
    return stages


def _at_best_validation(folder: RunFolder, stage: str, summary: StageSummary) -> dict[str, float]:
    steps: dict[int, dict[str, Any]] = {}
    for row in read_metrics(folder.metrics):
        if row["stage"] == stage:
            steps.setdefault(row["step"], {}).update(row)
    for row in steps.values():
        score = row.get(summary.monitor or "", math.nan)
        if row["epoch"] == summary.best_epoch and math.isclose(score, summary.best or 0, rel_tol=1e-5):
            return {column: row[name] for column, name in LOGGED.items() if name in row}
    return {}


def _columns(record: ResultRecord) -> dict[str, float]:
    stages = list(record.stages.values())
    logged = {key: value for stage in stages[-1:] for key, value in stage.items() if key in LOGGED}
    values = {
        key: value * (100 if key not in OTHER_COLUMNS or key.endswith("_share") else 1)
        for key, value in (record.scores | logged).items()
    }
    if stages:
        if stages[-1]:
            values["val_cider"] = 100 * stages[-1]["best"]
        if all(stages):
            values["minutes"] = sum(stage["seconds"] for stage in stages) / 60
    return values


def _difference(
    key: str, records: list[ResultRecord], controls: list[ResultRecord]
) -> significance.Difference | None:
    """As `guidecap compare` finds it."""
    counts = [[record.counts(key) for record in group] for group in (records, controls)]
    if not (records and controls) or any(each is None for group in counts for each in group):
        return None
    if len({record.signature["references"] for record in (*records, *controls)}) > 1:
        raise ExperimentError("The records were scored against different references. Use another records=.")
    system, control = significance.resample({key: [np.array(group) for group in counts]})[key]
    ours, theirs = ([record.seeds[0] for record in group] for group in (records, controls))
    return significance.difference(system, control, (ours, theirs))
