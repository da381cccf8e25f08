"""Scores runs and results files, and tests every pair of systems. The result is plain data."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import combinations
from math import comb
from pathlib import Path
from typing import Any

import numpy as np

from caption_metrics import significance
from caption_metrics.catalogue import Metrics, load_metrics
from caption_metrics.counts import image_counts
from caption_metrics.errors import name_some
from caption_metrics.significance import Difference, Scope
from datamodules.captions.records import CaptionedImage
from datamodules.dataset import Dataset
from guidecap.errors import ExperimentError
from guidecap.evaluation.claims import lead_in_words, untested_in_words
from guidecap.evaluation.compared_runs import ComparedInput, ComparedRun, scored_file, scored_run
from guidecap.evaluation.external.source import ExternalOptions
from guidecap.evaluation.grouping import (
    check_comparable,
    differing_settings,
    group_seeds,
    shared_stages,
    system_names,
)
from guidecap.evaluation.results_file import ResultsLayout, pictures_of
from guidecap.evaluation.systems import Pair, System

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
QUICK_METRICS = ("bleu", "rouge", "cider")  # METEOR takes long to start, and would for each run.


@dataclass(frozen=True)
class Comparison:
    systems: list[System]
    skipped: dict[str, str]  # A metric that some run lacks -> why.
    labels: dict[str, str]  # Of the scores that tables show. The first is the deciding metric.
    pairs: list[Pair]  # The best system's come first.
    lower_is_better: list[str]  # Keys.
    references: list[CaptionedImage] = field(default_factory=list)  # What results files were scored against.
    left_out: dict[str, str] = field(default_factory=dict)  # A run that has no model -> why.

    def heading(self, key: str) -> str:
        return self.labels[key] + " ↓" * (key in self.lower_is_better)

    @property
    def deciding(self) -> str:
        return next(iter(self.labels))

    @property
    def best(self) -> System:
        return self.pairs[0].system if self.pairs else self.systems[0]

    @property
    def leads(self) -> list[Pair]:
        """The best system against each of the others."""
        return [pair for pair in self.pairs if pair.system is self.best]

    @property
    def rivals(self) -> list[System]:
        """The systems that are not significantly different from the best."""
        return [pair.against for pair in self.leads if not pair.significant(self.deciding)]

    @property
    def verdict(self) -> str:
        """Names the best system and its rivals, says if that judges methods, and names the runs left out."""
        key = self.deciding
        if self.pairs:
            title = f"{'lowest' if key in self.lower_is_better else 'best'} {self.labels[key]}"
            sentences = [*lead_in_words(self.leads, key, title), *untested_in_words(self.systems)]
        else:
            sentences = [
                f"{self.best.name} has a {self.labels[key]} of {100 * self.best.scores[key].value:.1f}."
            ]
        if self.left_out:
            sentences.append(f"Runs with no model are left out: {name_some([*self.left_out])}.")
        return " ".join(sentences)

    def to_json(self) -> dict[str, Any]:
        systems = [
            {
                "name": system.name,
                "runs": [
                    {
                        "path": str(run.source),
                        "seed": run.seed,
                        "notes": run.scores.notes,
                        **run.scores.values,
                    }
                    for run in system.runs
                ],
                "shared_stages": system.shared_stages,
                "scores": {key: asdict(found) for key, found in system.scores.items()},
                "differences": {key: asdict(found) for key, found in system.differences.items()},
                "settings": system.settings,
                "signature": system.signature,
            }
            for system in self.systems
        ]
        pairs = [
            {
                "system": pair.system.name,
                "against": pair.against.name,
                "differences": {
                    key: {**asdict(found), "holm_p_value": pair.holm[key]}
                    for key, found in pair.differences.items()
                },
            }
            for pair in self.pairs
        ]
        best = {
            "metric": self.deciding,
            "system": self.best.name,
            "not_told_from": [system.name for system in self.rivals],
            "judges_methods": {pair.compares for pair in self.leads} == {Scope.METHODS},
        }
        return {
            "format_version": FORMAT_VERSION,
            "level": significance.LEVEL,
            "resamples": significance.resamples_for(len(self.pairs)),
            "verdict": self.verdict,
            "best": best,
            "systems": systems,
            "pairs": pairs,
            "lower_is_better": self.lower_is_better,
            "skipped": self.skipped,
            "left_out": self.left_out,
        }


def compare(
    paths: Sequence[str | Path],
    *,
    references: Sequence[Path] = (),
    split: str | None = None,
    stage: str | None = None,
    data: Path | None = None,
    search: Mapping[str, Any] | None = None,
    metrics: Metrics = QUICK_METRICS,
    by: str | None = None,
    images_folder: Path | None = None,
    reading: ResultsLayout | None = None,
    unseen_only: bool = False,
    trust_code: bool = False,
    options: ExternalOptions | None = None,
) -> Comparison:
    """Takes run folders, exports, external models and results files, as `ComparedInput` spells them.

    Runs are evaluated on `split` (test by default) with `stage`, `data` and `search`. Files are scored
    against `references`, or else against the first run's. The score named `by` decides which is best.
    A run that has no model is named and left out.
    """
    sources, metrics, reading = (
        [ComparedInput.parse(path) for path in paths],
        load_metrics(metrics),
        reading or ResultsLayout(),
    )
    references, data = [path.expanduser() for path in references], data and data.expanduser()
    by = by and _key_called(by, {key: label for metric in metrics for key, label in metric.labels.items()})
    if images_folder and not images_folder.is_dir():
        raise ExperimentError(f"--images {images_folder}: no such folder.")
    sources, left_out = _with_models(sources, stage)
    if not any(source.is_model for source in sources):
        if not references and any(metric.needs_references for metric in metrics):
            raise ExperimentError(
                "Results files need references to be scored against. Give --references FILE."
            )
        if unseen_only or ((stage or data or search) and not left_out):
            raise ExperimentError(
                "--stage, --data, --beam and --unseen-only are for runs, not results files."
            )
    if references and all(source.is_model for source in sources):
        raise ExperimentError(
            "--references is for results files. A model is scored against its dataset's references, "
            "so use --data."
        )
    if options and not any(source.is_external for source in sources):
        options.refuse()
    images = reading.references(references)

    scored: dict[int, ComparedRun] = {}
    # External models and results files take the first run's dataset, so they come after it.
    for place, source in sorted(
        enumerate(sources), key=lambda item: (not item[1].is_model, item[1].is_external)
    ):
        if source.is_model:
            if source.is_external and (runs := [each for each in sources if each.is_run]):
                data = data or runs[0].trained_on()
            if not source.is_external or all(each.is_external for each in sources if each.is_model):
                source = replace(source, stage=source.stage or stage)
            run = scored_run(
                source,
                split or "test",
                data,
                search,
                metrics,
                images_folder,
                sources,
                unseen_only,
                trust_code,
                options,
            )
        else:
            images_folder = images_folder or pictures_of(references)
            if scored and (first := next(iter(scored.values()))).source.is_model:
                dataset = Dataset(data or first.source.trained_on())
                recorded = dataset.manifest.images_folder
                images_folder = images_folder or (Path(recorded) if recorded else None)
                own = (image for image in dataset.images if image.id in first.predictions)
                images = images or [CaptionedImage(image.id, image.file, image.captions) for image in own]
            only = first.predictions if unseen_only else None
            run = scored_file(source, images, split, metrics, images_folder, reading, only)
        scored[place] = run
        check_comparable(next(iter(scored.values())), run)
    comparison = compare_scored([scored[place] for place in sorted(scored)], by)
    return replace(comparison, references=images, left_out=left_out)


def _with_models(
    sources: Sequence[ComparedInput], stage: str | None
) -> tuple[list[ComparedInput], dict[str, str]]:
    """Those that can be scored, and why each of the others cannot."""
    left_out = {str(source): why for source in sources if (why := source.why_no_model(stage))}
    for run, why in left_out.items():
        log.warning(f"{run} is left out, because {why}.")
    kept = [source for source in sources if str(source) not in left_out]
    if not kept:
        raise ExperimentError(
            "None of these runs has a model to compare. `guidecap info RUN` shows a run's state."
        )
    return kept, left_out


def compare_scored(runs: Sequence[ComparedRun], by: str | None = None) -> Comparison:
    for run in runs:
        check_comparable(runs[0], run)
    if len({run.scores.signature["tokenizer"] for run in runs}) > 1:
        log.warning(
            "Some systems were scored with the official Java tokenizer and some with its Python port, "
            "so their scores may differ slightly."
        )
    keys = [key for key in runs[0].scores.values if all(key in run.scores.values for run in runs)]
    if not keys:
        raise ExperimentError("No metric could be computed for every system. Add cider to --metrics.")
    if by and by not in keys:
        raise ExperimentError(f"{by} could not be computed for every system. Give another --by.")
    ids = sorted(next(iter(runs[0].scores.per_image.values())))
    if len(ids) < 2:
        raise ExperimentError("One image is too few for a comparison. Use a split with more images.")

    groups = group_seeds(runs)
    resampled = significance.resample(
        {
            key: [
                np.stack([image_counts(run.scores.per_image, key, ids) for run in group]) for group in groups
            ]
            for key in keys
        },
        significance.resamples_for(comb(len(groups), 2)),
    )
    seeds = [[run.seed for run in group] for group in groups]
    shares = [bool(shared_stages(group)) for group in groups]

    def differences(ours: int, theirs: int) -> dict[str, Difference]:
        shared = shares[ours] or shares[theirs]
        return {
            key: significance.difference(each[ours], each[theirs], (seeds[ours], seeds[theirs]), shared)
            for key, each in resampled.items()
        }

    systems = []
    for place, (name, group, settings) in enumerate(
        zip(system_names(groups), groups, differing_settings(groups), strict=True)
    ):
        scores = {key: significance.estimate(each[place]) for key, each in resampled.items()}
        systems.append(System(name, group, scores, differences(place, 0) if place else {}, settings))

    first = runs[0].scores
    labels = {key: first.label(key) for key in (by, *first.labels) if key and key in keys}
    deciding = next(iter(labels))
    ranking = sorted(
        range(len(systems)),
        key=lambda place: systems[place].scores[deciding].value,
        reverse=deciding not in first.lower_is_better,
    )
    gaps = {places: differences(*places) for places in combinations(ranking, 2)}
    corrected = {key: significance.holm([gap[key].p_value for gap in gaps.values()]) for key in keys}
    pairs = [
        Pair(systems[ours], systems[theirs], gap, {key: corrected[key][at] for key in keys})
        for at, ((ours, theirs), gap) in enumerate(gaps.items())
    ]
    skipped = {metric: why for run in runs for metric, why in run.scores.skipped.items()}
    return Comparison(systems, skipped, labels, pairs, first.lower_is_better)


def _key_called(name: str, labels: Mapping[str, str]) -> str:
    for key, label in labels.items():
        if name.lower() in (key.lower(), label.lower()):
            return key
    raise ExperimentError(f"--by {name} is not among the scores of --metrics: {', '.join(labels.values())}.")
