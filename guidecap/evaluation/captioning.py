"""Captioning a split and scoring it."""

import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from caption_metrics.catalogue import Metrics, load_metrics
from caption_metrics.metric import Metric
from caption_metrics.scoring import METRICS, Scores, score_captions, warn_of_few_images
from datamodules.captions.records import CaptionedImage
from datamodules.dataset import Dataset, ImageRecord
from datamodules.errors import DataError
from datamodules.io.progress import Progress
from guidecap.errors import ExperimentError
from guidecap.evaluation.caption_store import with_store
from guidecap.evaluation.external.captioner import ExternalCaptioner
from guidecap.evaluation.external.evaluation import UNKNOWN_TRAINING_DATA, ExternalEvaluation, check_external
from guidecap.evaluation.external.source import ExternalOptions, is_external, refuse_external
from guidecap.evaluation.held_out import HeldOut, held_out
from guidecap.evaluation.loading import TrainedModel, describe, load_model
from guidecap.evaluation.pictures import opener_for, picture_opener
from guidecap.evaluation.predictions import as_results, check_predictions_file
from guidecap.evaluation.store import EvaluationStore, scores_file
from guidecap.outputs import write_output
from guidecap.runs.folder import RunFolder
from guidecap.runs.identity import dataset_digest
from guidecap.runs.model_sources import is_export
from guidecap.training.tracking.wandb_run import WandbRun
from lightning_modules.decoding.search import Search

log = logging.getLogger(__name__)

BATCH_SIZE = 50
SAMPLED_CANDIDATES = 5


@dataclass(frozen=True)
class Evaluation:
    predictions: dict[int | str, str]
    references: dict[int | str, list[str]]
    scores: Scores | None  # None if the split has no references, and every metric needs them


def evaluate(
    runs: Sequence[Path],
    *,
    split: str = "test",
    stage: str | None = None,
    data: Path | None = None,
    search: Mapping[str, Any] | None = None,
    metrics: Metrics = METRICS,
    predictions_file: Path | None = None,
    seed: int = 0,
    images_folder: Path | None = None,
    trust_code: bool = False,
    unseen_only: bool = False,
    peers: Sequence[Path] = (),
    store: Path | None = None,
    options: ExternalOptions | None = None,
) -> Evaluation:
    """Several runs are an ensemble. `seed` matters only when sampling.

    Images that trained a model are refused. `unseen_only` leaves them out, with those that trained `peers`.
    """
    if split not in ("train", "val", "test"):
        raise ExperimentError(f"The split must be train, val or test, not {split!r}.")
    if predictions_file:
        check_predictions_file(predictions_file, runs[0])
    metrics = load_metrics(metrics)
    for metric in metrics:
        metric.check()
    runs, options = [Path(each) for each in runs], options or ExternalOptions()
    run, external = runs[0], None
    if any(map(is_external, runs)):
        refuse_external(run, stage=stage, store=store)
        dataset = Dataset(check_external(runs, data, unseen_only and not peers))
        models, external = [], ExternalCaptioner(run, options, trust_code)
    else:
        options.refuse()
        models = _loaded(runs, stage, trust_code, store)
        dataset = dataset_for(models, run, data)
    chosen = _with_candidates((external or models[0]).search(search), metrics)
    indices = dataset.indices(split)
    if not indices:
        raise DataError(f"{dataset.path} has no {split} images.")
    captioned = [index for index in indices if dataset.images[index].captions]
    metrics = [metric for metric in metrics if captioned or not metric.needs_references]
    held = HeldOut(set(), {})
    if unseen_only or (metrics and split != "train"):
        held = held_out(models, dataset, split, captioned or indices, unseen_only, peers, trust_code)
    if store:
        held.signature["store"] = dataset_digest(Dataset(store))
    indices = [index for index in indices if index not in held.left_out]
    images = [dataset.images[index] for index in indices]
    references = {image.id: list(image.captions) for image in images if image.captions}
    scored = [image for image in images if image.captions or not references]
    recorded = dataset.manifest.images_folder
    # Path.is_dir would raise for another user's folder.
    folder = images_folder or (Path(recorded) if recorded and os.path.isdir(recorded) else None)  # noqa: PTH112
    picture = picture_opener(metrics, _to_locate(scored, dataset), folder)

    caption_all: Callable[[], list[list[str]]]
    if external:
        opener = opener_for(str(run), _to_locate(images, dataset), folder)
        work = ExternalEvaluation(external, images, opener, split, chosen, seed, held)
        saved_in, caption_all, of_model = work.saved_in, work.caption_all, work.signature
    else:
        saved_in = EvaluationStore.in_run(run, models, dataset, split, chosen, seed, held)
        caption_all = partial(_caption_all, models, dataset, indices, chosen, seed)
        of_model = _models_signature(models)
    results = saved_in.read("predictions.json")
    if results is None:
        captions = caption_all()
        results = as_results({image.id: texts for image, texts in zip(images, captions, strict=True)})
        saved_in.write("inputs.json", saved_in.inputs)
        saved_in.write("predictions.json", results)
    candidates: dict[int | str, list[str]] = {}
    for result in results:
        candidates.setdefault(result["image_id"], []).append(result["caption"])
    if predictions_file:
        wanted = (search or {}).get("n_best") or 1
        written = as_results({image: texts[:wanted] for image, texts in candidates.items()})
        write_output(predictions_file, (json.dumps(written, ensure_ascii=False) + "\n").encode())
    predictions = {image: texts[0] for image, texts in candidates.items()}
    if not metrics:
        log.info("The %d %s images have no references, so they are not scored.", len(images), split)
        return Evaluation(predictions, references, None)
    if len(scored) < len(images):
        log.warning("Only %d of the %d images have references and are scored.", len(scored), len(images))

    name = None if picture and images_folder else scores_file(metrics)  # Those may be other pictures.
    if name and (saved := saved_in.read(name)) and (scores := Scores.from_json(saved)).complete:
        warn_of_few_images(len(scored), metrics)
        scores.warn()
    else:
        scores = score_captions(
            {image.id: candidates[image.id] for image in scored},
            references,
            metrics,
            training_captions=None if external else _training_captions(models[0], run, dataset),
            signature=_search_signature(split, chosen) | of_model | held.signature,
            picture=picture,
        )
        if external:
            scores.notes.append(UNKNOWN_TRAINING_DATA)
            log.warning(UNKNOWN_TRAINING_DATA)
        if name:
            saved_in.write(name, scores.to_json())
    if (
        saved_in.folder
        and not store
        and len(models) == 1
        and _is_own(dataset, models[0])
        and split != "train"
    ):
        _add_to_wandb(models[0], run, split + ",unseen_only" * bool(held.left_out), chosen, scores)
    return Evaluation(predictions, references, scores)


def _loaded(
    runs: Sequence[Path], stage: str | None, trust_code: bool, store: Path | None
) -> list[TrainedModel]:
    models = [load_model(each, stage, trust_code=trust_code) for each in runs]
    for model in (model for model in models if model.trained_until != model.header.stage):
        start = model.trained_until or "init"
        log.info(
            "%s has the weights of %s, because no later step scored better in validation.", model.path, start
        )
    if not store:
        return models
    guided = any(model.module.guides.stores for model in models)  # An ensemble's unguided members stay.
    return [with_store(each, store) if each.module.guides.stores or not guided else each for each in models]


def _to_locate(images: Sequence[ImageRecord], dataset: Dataset) -> list[CaptionedImage]:
    return [CaptionedImage(image.id, image.file, (), place=str(dataset.path)) for image in images]


def _with_candidates(search: Search, metrics: Sequence[Metric]) -> Search:
    """For a metric of several captions, the whole beam or five samples, unless `n_best` says how many."""
    needy = [metric.name for metric in metrics if metric.needs_candidates]
    if not needy or search.n_best > 1:
        return search
    if search.beam == 1 and not search.sample:
        raise ExperimentError(f"{needy[0]} needs several captions of each image. Give --beam 5 or --sample.")
    return replace(search, n_best=SAMPLED_CANDIDATES if search.sample else search.beam)


def dataset_for(models: Sequence[TrainedModel], run: Path, data: Path | None) -> Dataset:
    first = models[0]
    for other in models[1:]:
        if _tokens_of(other) != _tokens_of(first):
            raise ExperimentError(
                f"{first.path} and {other.path} have different vocabularies ({len(first.vocabulary)} and "
                f"{len(other.vocabulary)} words). An ensemble needs the same training captions, "
                "captions.tokenizer and captions.min_count."
            )
        if other.config.datamodule != first.config.datamodule:
            raise ExperimentError(
                f"{first.path} and {other.path} were trained with different classes as `datamodule`. "
                "An ensemble needs the same one."
            )
    if data is None and is_export(first.path):
        raise ExperimentError(f"{run} is an export, which has no dataset of its own. Give one with --data.")
    own = trained_on(first, run)
    if data is None and not own.exists():
        raise ExperimentError(
            f"{run} was trained on {own}, which is not there. Give its new path with --data."
        )
    dataset = Dataset(data or own)
    if data is None and not _is_own(dataset, first):
        raise ExperimentError(
            f"{own} is no longer the dataset that {run} was trained on. Name one with --data."
        )
    for model in models:
        model.check_fits(dataset)
    return dataset


def _tokens_of(model: TrainedModel) -> tuple[list[str], str | None]:
    return model.header.words, model.header.origin.tokenizer_json


def trained_on(model: TrainedModel, run: Path) -> Path:
    return Path(RunFolder(run).record().data if RunFolder.holds_run(run) else model.config.data)


def _is_own(dataset: Dataset, model: TrainedModel) -> bool:
    return dataset.manifest.fingerprint == model.header.fingerprint


def _training_captions(model: TrainedModel, run: Path, evaluated: Dataset) -> list[str] | None:
    """None if the dataset that the model was trained on is gone."""
    try:
        dataset = evaluated if _is_own(evaluated, model) else Dataset(trained_on(model, run))
    except (DataError, OSError):
        return None
    if not _is_own(dataset, model):
        return None
    return [caption for index in dataset.indices("train") for caption in dataset.images[index].captions]


def _add_to_wandb(model: TrainedModel, run: Path, split: str, search: Search, scores: Scores) -> None:
    usual = asdict(model.config.search)
    changed = [f"{key}={value}" for key, value in asdict(search).items() if value != usual[key]]
    wandb = WandbRun(model.config.wandb, RunFolder(run))
    wandb.report_scores(model.header.stage, ",".join([split, *changed]), scores.values)


def _caption_all(
    models: Sequence[TrainedModel], dataset: Dataset, indices: list[int], search: Search, seed: int
) -> list[list[str]]:
    captions: list[list[str]] = []
    data, size = models[0].datamodule(dataset.path), search.batch_size(BATCH_SIZE)
    data.serve_pixels(any(model.module.needs_pixels for model in models))
    with torch.random.fork_rng(), Progress("Captioning", len(indices)) as progress:
        torch.manual_seed(seed)
        for start in range(0, len(indices), size):
            images = data.images(indices[start : start + size])
            captions += describe(models, images, search)
            progress.advance(len(images.mask))
    return captions


def _search_signature(split: str, search: Search) -> dict[str, object]:
    plain = asdict(Search())
    changed = {name: value for name, value in asdict(search).items() if value != plain[name]}
    return {"split": split, "beam": search.beam} | changed


def _models_signature(models: Sequence[TrainedModel]) -> dict[str, object]:
    rewards = {
        "none" if model.header.stage != "self_critical" else _reward_name(model.config.self_critical.reward)
        for model in models
    }
    return {"reward": "+".join(sorted(rewards)), **({"ensemble": len(models)} if len(models) > 1 else {})}


def _reward_name(reward: str | dict[str, float]) -> str:
    if isinstance(reward, dict):
        return "+".join(f"{weight:g}*{_reward_name(name)}" for name, weight in sorted(reward.items()))
    return {"cider": "cider-d-with-end", "bleu": "bleu-4-with-end"}.get(reward, reward)
