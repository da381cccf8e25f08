"""Scoring a study's finished runs, row by row."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from datamodules.dataset import Dataset
from experiments.evaluation import evaluate
from experiments.run_folder import RunFolder
from experiments.study import Study
from experiments.study_file import SCORES, Row

log = logging.getLogger(__name__)

COCO_FILE = re.compile(r"(COCO_(train|val|test)20\d\d_)?0\d{11}\.jpg", re.IGNORECASE)


@dataclass
class RowResult:
    name: str
    seeds: int  # how many finished
    values: dict[str, list[float]]  # by column: one for each seed, or one for the ensemble
    published: dict[str, float]


def collect_results(study: Study) -> list[RowResult]:
    """Scores and shares are ×100. Published figures are given only beside results on COCO."""
    images = Dataset(study.data).images
    on_coco = all(COCO_FILE.fullmatch(Path(image.file).name) for image in images)
    results = []
    for row, runs in zip(study.file.rows, study.row_runs, strict=True):
        finished = [run for run in runs if _finished(run, row)]
        groups = [[run] for run in finished] if not row.ensemble else [finished] if finished else []
        scored = [_score(study, row, group) for group in groups]
        # A column that only some seeds have, as METEOR may be, would be a mean of fewer than the row says.
        values = {
            column: [each[column] for each in scored] if all(column in each for each in scored) else []
            for column in study.file.columns
        }
        results.append(RowResult(row.name, len(finished), values, row.published if on_coco else {}))
    return results


def _finished(run: Path, row: Row) -> bool:
    folder = RunFolder(run)
    return RunFolder.holds_run(run) and folder.finished(row.stage or folder.record().stages[-1])


def _score(study: Study, row: Row, runs: list[Path]) -> dict[str, float]:
    file = study.file
    log.info("Scoring %s", ", ".join(str(run.relative_to(study.out)) for run in runs))
    scores = evaluate(
        runs,
        split=file.split,
        stage=row.stage,
        data=study.data,
        search={"beam": file.beam},
        metrics=file.metrics,
    ).scores
    values = scores.values | scores.statistics if scores else {}
    return {
        key: value * (100 if key in SCORES or key.endswith("_share") else 1) for key, value in values.items()
    }
