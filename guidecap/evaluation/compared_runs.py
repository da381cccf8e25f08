"""What `compare` is given: models and results files, each with its captions, scores and settings."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from caption_metrics.catalogue import Metrics
from caption_metrics.scoring import Scores
from datamodules.captions.records import CaptionedImage
from datamodules.images.file_names import NameIndex
from datamodules.io.paths import user_path
from guidecap.errors import ExperimentError
from guidecap.evaluation.external.source import ExternalOptions, is_external
from guidecap.evaluation.results_file import ResultsLayout, score_file
from guidecap.runs.folder import RunFolder, RunRecord
from guidecap.runs.lineage import Lineage, lineage
from guidecap.runs.model_sources import HUB, is_export
from lightning_modules.catalogue import captioning_stages

log = logging.getLogger(__name__)

_JOB_FILES = {".log", ".out", ".err", ".sbatch"}


@dataclass(frozen=True)
class ComparedInput:
    """`PATH`, `RUN:STAGE`, or either after `NAME=`."""

    path: Path
    stage: str | None = None
    name: str | None = None

    @classmethod
    def parse(cls, text: str | Path) -> "ComparedInput":
        source = cls._existing(str(text))
        parts = str(text).split("=")
        for at in range(1, len(parts)):  # Both the name and the path may have = in them.
            name, rest = "=".join(parts[:at]), "=".join(parts[at:])
            if source is None and name and rest and (named := cls._existing(rest)):
                source = replace(named, name=name)
        if source is None:
            raise ExperimentError(f"{text} does not exist. Give runs, exports or COCO results files.")
        if source.path.suffix == ".ckpt":
            raise ExperimentError(f"{source.path} is a checkpoint. Give its run folder, as RUN or RUN:STAGE.")
        if source.is_run and not source._is_queued:
            RunFolder(source.path).record()  # Says why a folder is not a run, before any work.
        return source

    @classmethod
    def _existing(cls, text: str) -> "ComparedInput | None":
        """A path that exists is taken as it is, so a sweep's folders may have = and : in their names."""
        if user_path(text).exists() or text.startswith(HUB):
            return cls(user_path(text))
        run, _, stage = text.rpartition(":")
        return cls(user_path(run), stage) if run and user_path(run).is_dir() else None

    @property
    def is_model(self) -> bool:
        return self.path.is_dir() or self.on_hub

    @property
    def on_hub(self) -> bool:
        return str(self.path).startswith(HUB)

    @cached_property
    def is_external(self) -> bool:
        return is_external(self.path)

    @property
    def is_run(self) -> bool:
        return self.is_model and not (is_export(self.path) or self.is_external)

    @property
    def _is_queued(self) -> bool:
        """Until a job starts, its folder holds only its script and logs."""
        suffixes = {path.suffix for path in self.path.glob("[!.]*")}
        return bool(suffixes) and suffixes <= _JOB_FILES

    def why_no_model(self, stage: str | None) -> str | None:
        """None unless it is a run with nothing to evaluate. `stage` is for a run that names none itself."""
        if not self.is_run:
            return None
        if self._is_queued:
            return "it has not started"
        folder, stage = RunFolder(self.path), self.stage or stage
        stages = captioning_stages(folder.record().stages)
        if self.stage and self.stage not in stages:  # A mistake in the command, which evaluating it explains.
            return None
        if any(folder.best(name).exists() for name in ([stage] if stage else stages)):
            return None
        return f"it has no {stage or stages[0]} checkpoint"

    def trained_on(self) -> Path:
        return Path(RunFolder(self.path).record().data)

    def __str__(self) -> str:
        return f"{self.path}:{self.stage}" if self.stage else str(self.path)


@dataclass(frozen=True)
class ComparedRun:
    source: ComparedInput
    predictions: dict[int | str, str]
    references: dict[int | str, list[str]]
    scores: Scores
    settings: dict[str, Any] | None = None  # Without the seed. Only a run has them.
    seed: int | None = None
    lineage: Lineage = field(default_factory=Lineage)

    @property
    def stage(self) -> str | None:
        """The one that was evaluated. A run that is still training may since have begun another."""
        return self.settings["stage"] if self.settings else None


def scored_run(
    source: ComparedInput,
    split: str,
    data: Path | None,
    search: Mapping[str, Any] | None,
    metrics: Metrics,
    folder: Path | None,
    others: Sequence[ComparedInput] = (),
    unseen_only: bool = False,
    trust_code: bool = False,
    options: ExternalOptions | None = None,
) -> ComparedRun:
    # These import torch, which results files do not need.
    from guidecap.evaluation.captioning import evaluate
    from lightning_modules.decoding.search import Search

    log.info(f"Evaluating {source}")
    found = evaluate(
        [source.path],
        split=split,
        stage=source.stage,
        data=data,
        search=search,
        metrics=metrics,
        images_folder=folder,
        unseen_only=unseen_only,
        peers=[other.path for other in others if other.is_model and not other.is_external],
        trust_code=trust_code,
        options=options if source.is_external else None,
    )
    if found.scores is None:
        raise ExperimentError(f"The {split} images of {source} have no references. Try another --split.")
    if not source.is_run:  # Only a run keeps enough settings to tell whether another is a seed of it.
        return ComparedRun(source, found.predictions, found.references, found.scores)
    settings = _settings(RunFolder(source.path), source.stage, others)
    usual, used = vars(Search()), found.scores.signature
    settings |= {f"search.{key}": used.get(key, value) for key, value in usual.items()}
    seed = settings.pop("seed", None)
    origins = lineage(RunFolder(source.path))
    return ComparedRun(source, found.predictions, found.references, found.scores, settings, seed, origins)


def scored_file(
    source: ComparedInput,
    images: Sequence[CaptionedImage],
    split: str | None,
    metrics: Metrics,
    folder: Path | None,
    reading: ResultsLayout,
    only: Collection[int | str] | None = None,
) -> ComparedRun:
    """With `only`, its captions of other images than those are left out."""
    results = reading.predictions(source.path, images) if only is None else reading.predictions(source.path)
    if only is not None:
        files = NameIndex(image.file for image in images if image.id in only)
        results = [(name, caption) for name, caption in results if name in only or files.matches(str(name))]
    has_splits = len({image.split for image in images}) > 1
    found = score_file(
        source.path,
        images,
        metrics,
        split if has_splits else None,
        images_folder=folder,
        results=results,
    )
    return ComparedRun(source, found.predictions, found.references, found.scores)


def _settings(folder: RunFolder, stage: str | None, others: Sequence[ComparedInput]) -> dict[str, Any]:
    """What shaped the evaluated checkpoint, with the unrecorded defaults that one of `others` changes.

    `KEY_digest` is the content of what `KEY` only names: the first weights, or a user's code.
    """
    from guidecap.config.shaping import read_in, with_defaults, without  # It imports torch.

    record = folder.record()
    trained = [name for name in record.stages if folder.best(name).exists()]
    stage = stage or trained[-1]
    method, stages = record.settings["method"], record.stages[: record.stages.index(stage) + 1]
    theirs = [RunFolder(other.path).record() for other in others if other.is_run]
    keys = {key: None for other in theirs for key in other.trained_with}
    settings = read_in(with_defaults(record.trained_with, keys, method), method, stages)
    digests = read_in(without(record.digests, ["data", "*.source"]), method, stages)
    # The same files have other fingerprints where CPUs round their features differently.
    data = next((each.digests["data"] for each in theirs if _has_digest(each, record.fingerprint)), None)
    first = next((each for each in theirs if data and each.digests.get("data") == data), record)
    return {
        **settings,
        **{f"{key}_digest": digest for key, digest in digests.items()},
        "stage": stage,
        "dataset": first.fingerprint[:12],
    }


def _has_digest(record: RunRecord, fingerprint: str) -> bool:
    return record.fingerprint == fingerprint and "data" in record.digests
