"""Each stage's training curves, thinned and titled for a page."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from guidecap.evaluation.compared_runs import ComparedRun
from guidecap.report.thinning import MetricsRow, thinned
from guidecap.runs.folder import RunFolder
from guidecap.runs.metrics_file import PLACE, read_metrics

FIRST = {
    "val/cider": "Validation CIDEr ×100, greedy",
    "val/loss": "Validation loss",
    "train/words": "Training loss on the words alone",
    "train/sample_reward": "Reward of the sampled captions",
    "train/loss": "Training loss, with every term",
}
LAST = {
    "train/baseline_reward": "Reward of the baseline",
    "train/advantage": "Advantage of the samples over the baseline",
    "train/policy": "Policy-gradient loss",
    "train/length": "Length of the sampled captions",
    "train/learning_rate": "Learning rate",
    "train/gradient_norm": "Gradient norm, before clipping",
    "train/images_per_second": "Images per second",
}
_SPELLINGS = {"train": "training term:", "val": "validation", "cider": "CIDEr ×100", "nll": "NLL", "kl": "KL"}


def stage_curves(runs: Sequence[ComparedRun]) -> list[dict[str, Any]]:
    """For each stage, a chart for each metric, with a line for each run that logged it."""
    rows: dict[str, dict[str, dict[int, list[MetricsRow]]]] = defaultdict(lambda: defaultdict(dict))
    borrowed: dict[str, list] = defaultdict(list)
    order: list[str] = []
    for place, run in enumerate(runs):
        if run.stage is None:  # An export or a results file
            continue
        folder = RunFolder(run.source.path)
        stages = folder.record().stages
        order = _merged(order, stages)
        stages = stages[: stages.index(run.stage) + 1]
        for stage in stages:
            if (summary := folder.summary(stage)) and summary.source:
                borrowed[stage].append({"run": place, "source": summary.source})
        for row in read_metrics(folder.metrics):
            for metric, value in row.items() if row["stage"] in stages else ():
                if metric not in PLACE:
                    scaled = value * (100 if metric.endswith("cider") else 1)
                    line = rows[row["stage"]][metric].setdefault(place, [])
                    line.append(MetricsRow(row["stage_step"], scaled, row["epoch"]))
    return [
        {
            "name": stage,
            "title": _capitalised(stage.replace("_", "-")),
            "charts": [_chart(metric, rows[stage][metric]) for metric in _ordered(rows[stage])],
            "borrowed": borrowed[stage],
        }
        for stage in order
        if rows[stage] or borrowed[stage]
    ]


def first_stage(stages: Sequence[dict[str, Any]]) -> str | None:
    """The one to open with: the last of those that the most runs have."""

    def runs(stage: dict[str, Any]) -> int:
        return max((len(chart["lines"]) for chart in stage["charts"]), default=0)

    return max(reversed(stages), key=runs)["name"] if stages else None


def _merged(known: Sequence[str], stages: Sequence[str]) -> list[str]:
    """Each new stage goes just before the one that follows it."""
    merged, place = list(known), len(known)
    for stage in reversed(stages):
        if stage not in merged:
            merged.insert(place, stage)
        place = merged.index(stage)
    return merged


def _chart(metric: str, lines: Mapping[int, Sequence[MetricsRow]]) -> dict[str, Any]:
    last_step = max(row.step for rows in lines.values() for row in rows)
    # What else a method logs while training is a term of its loss.
    words = " ".join(_SPELLINGS.get(word, word) for word in metric.replace("/", "_").split("_"))
    return {
        "metric": metric,
        "title": (FIRST | LAST).get(metric) or _capitalised(words),
        "lines": [{"run": run, "points": thinned(rows, last_step)} for run, rows in lines.items()],
    }


def _ordered(metrics: Mapping[str, Any]) -> list[str]:
    order = [
        *FIRST,
        *sorted(metrics.keys() - {*FIRST, *LAST}, key=lambda name: (not name.startswith("val/"), name)),
        *LAST,
    ]
    return [metric for metric in order if metric in metrics]


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
