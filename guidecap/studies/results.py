"""Scoring a study's finished runs, row by row, and testing rows against their controls."""

import logging
import math
import re
from dataclasses import asdict, dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from caption_metrics import significance
from caption_metrics.counts import BLEU_ORDERS, MUTUAL_BLEU
from caption_metrics.metric import Metric
from caption_metrics.scoring import COMPARED, Scores
from datamodules.dataset import Dataset
from datamodules.store.manifest import Manifest
from guidecap.config.methods import stages_of
from guidecap.config.shaping import borrowed_stages, matching, read_in, without
from guidecap.errors import ExperimentError
from guidecap.evaluation.captioning import evaluate
from guidecap.evaluation.held_out import check_source
from guidecap.runs.folder import RunFolder, StageSummary
from guidecap.runs.identity import code_digest
from guidecap.runs.ingredients import after
from guidecap.runs.metrics_file import read_metrics
from guidecap.studies.file import LOGGED, OTHER_COLUMNS, StudyFile
from guidecap.studies.inputs import check_alike
from guidecap.studies.records import ResultRecord
from guidecap.studies.study import Entry, Study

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
    shares_stage: bool = False  # Its seeds do.
    training_copies: int = 0  # scored images that the training split has too


def check_scorable(study: Study) -> None:
    """Before hours of training."""
    pictures = study.data and Manifest.read(study.data).images_folder
    searches = [(study.file.beam or run.config.search.beam, run.config.search.sample) for run in study.runs]
    check_held_out(study)
    for metric in study.file.scorers:
        metric.check()
        if metric.needs_pictures and not (pictures and Path(pictures).is_dir()):
            raise ExperimentError(
                f"{metric.name} needs the image files of {study.data}, "
                + (
                    f"which are not at {pictures}."
                    if pictures
                    else "which has none. Prepare the dataset with --images."
                )
            )
        if metric.needs_candidates and (1, False) in searches:
            raise ExperimentError(
                f"{metric.name} needs several captions of each image. Set the study's `beam` to 2 or more."
            )


def check_held_out(study: Study) -> None:
    """No `init=` model or teacher may have been trained on the images that will be scored."""
    if study.data and study.dataset and not study.file.unseen_only:
        for source, trusted in study.first_models.items():
            check_source(source, Dataset(study.data), study.file.split, trusted)


def collect_results(study: Study) -> list[RowResult]:
    """Scores and shares are ×100. Published figures are given only beside results on COCO."""
    images = Dataset(study.data).images if study.data else []
    on_coco = images and all(COCO_FILE.fullmatch(Path(image.file).name) for image in images)
    found = [[record for entry in row if (record := _result(study, entry))] for row in study.entries]
    check_alike(record for records in found for record in records)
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
        published = row.published if on_coco else {}
        copies = max((record.signature.get("training_copies", 0) for record in records), default=0)
        results.append(
            RowResult(row.name, seeds, values, published, differences, _share_a_stage(records), copies)
        )
    return results


def _result(study: Study, entry: Entry) -> ResultRecord | None:
    """From the record if it has all the columns, and otherwise from as many of the runs as have finished."""
    recorded = study.record_of(entry)
    finished = [job for job in entry.jobs if study.data and _finished(job.out, entry)]
    whole = finished == entry.jobs
    for metric in study.file.scorers:
        if recorded and _is_stale(metric, recorded, can_rescore=whole):
            if not whole and metric.labels.keys() & recorded.scores.keys():
                log.warning(
                    "The metric %s has changed since it scored %s, and that run no longer exists, so its "
                    "old score is left out.",
                    metric.name,
                    entry.record_file,
                )
            recorded.forget(metric)
    if recorded and _has_columns(recorded, study.file):
        return recorded
    if not finished or (recorded and not whole):
        return recorded
    record = _score(study, replace(entry, jobs=finished))
    if record and recorded and record.per_image_cider == recorded.per_image_cider:
        for name in ("scores", "per_image", "signature", "metric_digests"):  # Other metrics' scores stay.
            setattr(record, name, getattr(recorded, name) | getattr(record, name))
    if record and entry.record_file and whole:
        record.write(entry.record_file)
    return record


def _has_columns(record: ResultRecord, file: StudyFile) -> bool:
    too_old = record.format_version < 3 and LOGGED.keys() & file.columns
    return not too_old and (file.labels.keys() & file.columns) <= record.scores.keys()


def _is_stale(metric: Metric, record: ResultRecord, can_rescore: bool) -> bool:
    """Where the record cannot tell, its scores are trusted only if there is no run to score again."""
    then, now = record.metric_digests.get(metric.name), code_digest(metric)
    if record.signature.get(metric.name, "") != metric.signature or (then and then != now):
        return True
    return can_rescore and (metric.reads_files or then != now)


def _finished(run: Path, entry: Entry) -> bool:
    """With the epochs that the study asks for now, which may be more than the run was last given."""
    epochs = entry.config.epochs(entry.stage)
    return RunFolder.holds_run(run) and RunFolder(run).finished(entry.stage, epochs)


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
        unseen_only=file.unseen_only,
        peers=list(study.first_models) if file.unseen_only else [],
    ).scores
    if not (scores and study.dataset):
        return None
    trainers = (_trainer_of(folder, stage) for folder in folders for stage in folder.record().stages)
    codes = [launch["code"] for folder in trainers if folder for launch in folder.record().launches]
    return ResultRecord(
        seeds=[job.config.seed for job in entry.jobs],
        settings=entry.settings,
        dataset=study.dataset,
        code=[code for place, code in enumerate(codes) if code not in codes[:place]],
        stages=_stages(folders[0], entry.stage) if len(folders) == 1 else {},
        scores=scores.values | scores.statistics,
        signature=scores.signature,
        per_image_cider=_per_image(scores, "CIDEr"),
        per_image={key: _per_image(scores, key) for key in scores.values if key not in UNTESTED},
        digests=reduce(after, (_digests(folder, entry) for folder in folders)),
        metric_digests={each.name: digest for each in file.scorers if (digest := code_digest(each))},
    )


def _digests(folder: RunFolder, entry: Entry) -> dict[str, str]:
    """Of the sources and code that the row names. The stages that the study shares are not among them."""
    stages = stages_of(entry.config)
    used = read_in(folder.record().digests, entry.config.method, stages[: stages.index(entry.stage) + 1])
    named = [f"{stage}.source" for stage in borrowed_stages(entry.config)]
    return without(used, ["data", "*.source"]) | matching(used, named)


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
        raise ExperimentError(
            "The study's records were scored against different references. Choose another records=."
        )
    system, control = significance.resample({key: [np.array(group) for group in counts]})[key]
    ours, theirs = ([record.seeds[0] for record in group] for group in (records, controls))
    return significance.difference(
        system, control, (ours, theirs), _share_a_stage(records) or _share_a_stage(controls)
    )


def _share_a_stage(seeds: list[ResultRecord]) -> bool:
    """A row's seeds have the same settings, so a source that those name is common to all."""
    common = (matching(record.settings, ["across_seeds", "init", "*.source"]) for record in seeds)
    taught = any("hsg.teacher" in record.digests for record in seeds)
    return len(seeds) > 1 and (taught or any(any(each.values()) for each in common))
