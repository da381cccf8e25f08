"""Every image's captions and scores. Those that lead some order also get a picture and explanations."""

import base64
import logging
import os
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, permutations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from datamodules.captions.records import CaptionedImage
from datamodules.dataset import Dataset
from datamodules.io.progress import track
from guidecap.evaluation.compared_runs import ComparedRun
from guidecap.evaluation.comparison import Comparison
from guidecap.evaluation.systems import System
from guidecap.report.thumbnails import thumbnails

if TYPE_CHECKING:
    from guidecap.report.explanation import Explanation

log = logging.getLogger(__name__)

BATCH_SIZE = 50


def gallery(
    comparison: Comparison, data: Path | None, images_folder: Path | None, pictures: int, trust_code: bool
) -> dict[str, Any]:
    """An entry's lists have an item for each run, in the order of the systems."""
    runs = [run for system in comparison.systems for run in system.runs]
    opened = cache(Dataset)
    datasets = {
        place: opened(data or run.source.trained_on())
        for place, run in enumerate(runs)
        if run.source.is_model and (data or run.source.is_run)
    }
    known = next(iter(datasets.values())).images if datasets else comparison.references
    scored = runs[0].scores.per_image["CIDEr"]
    keys = [
        key for key in comparison.labels if key in runs[0].scores.per_image
    ]  # BLEU is the corpus's alone.
    images = [
        CaptionedImage(image.id, image.file, image.captions, place=f"image {image.id}")
        for image in known
        if str(image.id) in scored
    ]
    ids = [str(image.id) for image in images]
    captions = [{str(id): text for id, text in run.predictions.items()} for run in runs]
    entries: list[dict[str, Any]] = [
        {
            "id": id,
            "file": image.file,
            "references": image.captions,
            "captions": [texts[id] for texts in captions],
            "scores": {key: [round(100 * run.scores.per_image[key][id], 2) for run in runs] for key in keys},
        }
        for id, image in zip(ids, images, strict=True)
    ]

    orders = _orders(comparison.systems, np.array([entry["scores"][keys[0]] for entry in entries]).T)
    # Each order's first, then each order's second, and so on.
    chosen = list(dict.fromkeys(chain.from_iterable(zip(*orders, strict=True))))[:pictures]
    folder = (images_folder or _images_folder(list(datasets.values()))) if chosen else None
    for at, url in zip(
        chosen, thumbnails([images[at] for at in chosen], folder) if folder else (), strict=False
    ):
        entries[at]["picture"] = url
    for place, dataset in datasets.items() if chosen else ():
        if runs[place].source.is_external:
            continue
        texts = {ids[at]: captions[place][ids[at]] for at in chosen}
        found = _explanations(runs[place], dataset, texts, trust_code)
        for at, explanation in zip(chosen, track(found, "Computing attention", len(chosen)), strict=True):
            entry = entries[at]
            entry.setdefault("explanations", [None] * len(runs))[place] = _for_page(
                explanation, pictured=bool(entry.get("picture"))
            )
    return {"entries": entries}


def _orders(systems: Sequence[System], by_run: np.ndarray) -> list[list[int]]:
    """Those that assets/gallery.js offers for whole systems, and each run's worst captions."""
    ends = np.cumsum([len(system.runs) for system in systems])
    by_system = np.array([own.mean(axis=0) for own in np.split(by_run, ends[:-1])])
    gains = [(theirs - ours).round(1) for ours, theirs in permutations(by_system, 2)]
    overall = by_run.mean(axis=0)
    keys = [np.arange(len(overall)), *gains, *by_system, *-by_system, overall, -overall, *by_run]
    return [np.argsort(key, kind="stable").tolist() for key in keys]


def _images_folder(datasets: Sequence[Dataset]) -> Path | None:
    recorded = [Path(name) for dataset in datasets if (name := dataset.manifest.images_folder)]
    # Path.is_dir would raise for another user's folder.
    folder = next(filter(os.path.isdir, recorded), None)
    if folder is None:
        reason = f"{recorded[0]} is not there" if recorded else "No folder of images is known"
        log.warning(f"{reason}, so the report has text only. To show the images, give --images DIR.")
    return folder


def _explanations(
    run: ComparedRun, dataset: Dataset, captions: dict[str, str], trust_code: bool
) -> Iterator["Explanation"]:
    # These import torch, which results files do not need.
    from guidecap.evaluation.loading import load_model
    from guidecap.report.explanation import explain

    model = load_model(run.source.path, run.stage, trust_code=trust_code)
    data = model.datamodule(dataset.path)
    index_of, ids = {str(image.id): index for index, image in enumerate(dataset.images)}, list(captions)
    for start in range(0, len(ids), BATCH_SIZE):
        batch = ids[start : start + BATCH_SIZE]
        examples = data.examples(index_of[id] for id in batch)
        references = [example.captions or [""] for example in examples]
        yield from explain(
            model,
            examples,
            [captions[id] for id in batch],
            references if run.source.is_run else None,  # An export leaves out what reads them.
        )


def _for_page(found: "Explanation", pictured: bool) -> dict[str, Any]:
    values: dict[str, Any] = {"words": found.words, "guides": list(found.guides.items())}
    if found.gates:
        values["gates"] = [(name, _rounded(each)) for name, each in found.gates.items()]
        values["retrieved"] = list(found.retrieved.items())
    if found.state_losses is not None:
        values["stateLosses"] = _rounded(found.state_losses)
    if found.attention is None:
        return values | {"blind": True}
    if not pictured:
        return values
    if found.boxes is None:
        return values | {"unplaced": True}
    values |= {"grid": found.grid} if found.grid else {"boxes": _rounded(found.boxes)}
    values["attention"] = _maps(found.attention)
    if found.review_attention is not None and found.thought_attention is not None:
        values |= {"reviews": _maps(found.review_attention), "thoughts": _maps(found.thought_attention)}
    return values


def _maps(weights: np.ndarray) -> dict[str, Any]:
    """Each row's largest weight, and a byte for every weight as a share of that."""
    peaks = weights.max(axis=1, keepdims=True)
    levels = (255 * (weights / peaks)).astype(np.uint8)  # Rounded down, so that only a peak is 255.
    return {"peaks": _rounded(peaks[:, 0]), "levels": base64.b64encode(levels.tobytes()).decode()}


def _rounded(values: np.ndarray) -> list[Any]:
    return values.astype(float).round(3).tolist()
