"""Captioning a split and scoring it. Both are kept in the run folder, under everything that shapes them."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from caption_metrics.scoring import METRICS, Scores, score_captions
from datamodules.atomic import write_json
from datamodules.batch import Images
from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.progress import Progress
from experiments.errors import ExperimentError
from experiments.loading import TrainedModel, describe, load_model
from experiments.run_folder import RunFolder
from experiments.wandb_run import WandbRun
from lightning_modules.decoding.search import Search

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
BATCH_SIZE = 50


@dataclass(frozen=True)
class Evaluation:
    predictions: dict[int | str, str]
    references: dict[int | str, list[str]]
    scores: Scores | None  # None if the split has no references


def evaluate(
    runs: Sequence[Path],
    *,
    split: str = "test",
    stage: str | None = None,
    data: Path | None = None,
    search: Mapping[str, Any] | None = None,
    metrics: Sequence[str] = METRICS,
    predictions_file: Path | None = None,
    seed: int = 0,
) -> Evaluation:
    """Several runs are an ensemble. `seed` matters only when sampling."""
    if split not in ("val", "test"):
        raise ExperimentError(f"The split must be val or test, not {split!r}.")
    models = [load_model(Path(run), stage) for run in runs]
    dataset, chosen = _dataset_for(models, Path(runs[0]), data), models[0].search(search)
    indices = dataset.indices(split)
    if not indices:
        raise DataError(f"{dataset.path} has no {split} images.")
    images = [dataset.images[index] for index in indices]
    inputs = {
        "format_version": FORMAT_VERSION,
        "version": version("guidecap"),
        "checkpoints": [_digest(model.path) for model in models],
        "dataset": dataset.manifest.fingerprint,
        "split": split,
        "search": asdict(chosen) | ({"seed": seed} if chosen.sample else {}),
    }
    store = _Store(Path(runs[0]), f"{split}-{models[0].header.stage}", inputs)
    results = store.read("predictions.json")
    if results is None:
        captions = _caption_all(models, dataset, indices, chosen, seed)
        results = [
            {"image_id": image.id, "caption": text} for image, text in zip(images, captions, strict=True)
        ]
        store.write("inputs.json", inputs)
        store.write("predictions.json", results)
    if predictions_file:
        write_json(predictions_file, results, indent=None)
    predictions = {result["image_id"]: result["caption"] for result in results}
    references = {image.id: list(image.captions) for image in images if image.captions}
    if not references:
        return Evaluation(predictions, references, None)
    name = f"scores-{'-'.join(sorted(metrics))}.json"
    own_data = dataset.manifest.fingerprint == models[0].header.fingerprint
    if saved := store.read(name):
        scores = Scores.from_json(saved)
    else:
        training = (text for index in dataset.indices("train") for text in dataset.images[index].captions)
        scores = score_captions(
            {key: predictions[key] for key in references},
            references,
            metrics,
            training_captions=training if own_data else None,
            signature=_signature(models, split, chosen),
        )
        if not scores.skipped:  # Next time Java may be there.
            store.write(name, scores.to_json())
    if store.folder and own_data and len(models) == 1:
        config, usual = models[0].config, asdict(models[0].config.search)
        changed = [f"{key}={value}" for key, value in asdict(chosen).items() if value != usual[key]]
        wandb = WandbRun(config, RunFolder(runs[0]))
        wandb.report_scores(models[0].header.stage, ",".join([split, *changed]), scores.values)
    return Evaluation(predictions, references, scores)


class _Store:
    """One evaluation's files. A lone checkpoint or a read-only run keeps none."""

    def __init__(self, run: Path, label: str, inputs: dict[str, Any]) -> None:
        key = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:12]
        self.folder = RunFolder(run).evaluations / f"{label}-{key}" if run.is_dir() else None

    def read(self, name: str) -> Any:
        try:
            return json.loads((self.folder / name).read_bytes()) if self.folder else None
        except (OSError, ValueError):
            return None

    def write(self, name: str, value: Any) -> None:
        try:
            if self.folder:
                write_json(self.folder / name, value, indent=None)
        except OSError as error:
            log.warning("The evaluation cannot be kept in %s: %s.", self.folder, error.strerror)
            self.folder = None


def _dataset_for(models: Sequence[TrainedModel], run: Path, data: Path | None) -> Dataset:
    first = models[0]
    for other in models[1:]:
        if other.header.words != first.header.words:
            raise ExperimentError(
                f"{first.path} and {other.path} have different vocabularies ({len(first.vocabulary)} and "
                f"{len(other.vocabulary)} words). An ensemble needs the same training captions and min_count."
            )
    trained_on = Path(RunFolder(run).record().data if run.is_dir() else first.config.data)
    if data is None and not trained_on.exists():
        raise ExperimentError(
            f"{run} was trained on {trained_on}, which is not there. Give its place with --data."
        )
    dataset = Dataset(data or trained_on)
    if data is None and dataset.manifest.fingerprint != first.header.fingerprint:
        raise ExperimentError(
            f"{trained_on} is no longer the dataset that {run} was trained on. Name the one to use with --data."
        )
    for model in models:
        model.check_fits(dataset)
    return dataset


def _caption_all(
    models: Sequence[TrainedModel], dataset: Dataset, indices: list[int], search: Search, seed: int
) -> list[str]:
    captions: list[str] = []
    with torch.random.fork_rng(), Progress("Captioning", len(indices)) as progress:
        torch.manual_seed(seed)
        for start in range(0, len(indices), BATCH_SIZE):
            images = Images.stack([dataset.features(index) for index in indices[start : start + BATCH_SIZE]])
            captions += [found[0] for found in describe(models, images, search)]
            progress.advance(len(images.mask))
    return captions


def _signature(models: Sequence[TrainedModel], split: str, search: Search) -> dict[str, object]:
    plain = asdict(Search())
    rewards = {
        "none" if model.header.stage != "self_critical" else _reward_name(model.config.self_critical.reward)
        for model in models
    }
    signature = {"split": split, "beam": search.beam, "reward": "+".join(sorted(rewards))}
    signature |= {name: value for name, value in asdict(search).items() if value != plain[name]}
    return signature | ({"ensemble": len(models)} if len(models) > 1 else {})


def _reward_name(reward: str) -> str:
    return "cider-d-with-end" if reward == "cider" else reward


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
