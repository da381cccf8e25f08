"""`evaluate`, `score` and `compare`. Each returns what its command prints with --json.

They import what they need when called, so that a wrong argument is refused before torch loads.
"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datamodules.io.paths import user_path
from guidecap.arguments import (
    Paths,
    check_keywords,
    checked,
    one_or_several,
    optional_path,
    path_list,
)
from guidecap.errors import ExperimentError
from lightning_modules.decoding.search import Search

if TYPE_CHECKING:
    from caption_metrics.catalogue import Metrics

DEFAULT_METRICS = "bleu,meteor,rouge,cider"


@checked
def evaluate(
    runs: Paths,
    *,
    split: str = "test",
    stage: str | None = None,
    data: str | Path | None = None,
    metrics: "Metrics" = DEFAULT_METRICS,
    images: str | Path | None = None,
    predictions: str | Path | None = None,
    seed: int = 0,
    trust_code: bool = False,
    unseen_only: bool = False,
    **search: Any,
) -> dict[str, Any]:
    """Captions a split and scores it. Several runs are an ensemble, and `search` is as in `beam=5`.

    Images with no references give {}, and their captions go to the file `predictions`.
    """
    from caption_metrics.catalogue import load_metrics
    from guidecap.evaluation.predictions import check_replaceable

    check_keywords(Search, search)
    chosen, file, models = load_metrics(metrics), optional_path(predictions), path_list(runs)
    if not models:
        raise ExperimentError("No run is named. Give a run folder or a checkpoint.")
    if file:
        check_replaceable(file)

    from guidecap.evaluation import captioning

    scores = captioning.evaluate(
        models,
        split=split,
        stage=stage,
        data=optional_path(data),
        search=search,
        metrics=chosen,
        predictions_file=file,
        seed=seed,
        trust_code=trust_code,
        unseen_only=unseen_only,
        images_folder=optional_path(images),
    ).scores
    if scores is None and not file:
        raise ExperimentError(
            f"The {split} images have no references. Use --predictions FILE to get their captions."
        )
    return scores.summary() if scores else {}


@checked
def score(
    predictions: str | Path,
    references: Paths = (),
    *,
    split: str | None = None,
    training_captions: Paths = (),
    metrics: "Metrics" = DEFAULT_METRICS,
    images: str | Path | None = None,
    image_field: str | None = None,
    caption_field: str | None = None,
    prediction_image_field: str | None = None,
    prediction_field: str | None = None,
    encoding: str | None = None,
    caption_separator: str | None = None,
) -> dict[str, Any]:
    """Scores a file of anyone's captions."""
    from caption_metrics.catalogue import load_metrics
    from guidecap.evaluation.results_file import ResultsLayout, score_file

    chosen, path = load_metrics(metrics), user_path(predictions)
    reading = ResultsLayout(
        image_field, caption_field, prediction_image_field, prediction_field, encoding, caption_separator
    )
    truths = reading.references(path_list(references or ()))
    results = reading.predictions(path, truths)
    training = reading.training_captions(path_list(training_captions)) if training_captions else None
    found = score_file(
        path, truths, chosen, split, training, images_folder=optional_path(images), results=results
    )
    return found.scores.summary()


@checked
def compare(
    runs: Paths,
    *,
    references: Paths = (),
    split: str | None = None,
    stage: str | None = None,
    data: str | Path | None = None,
    beam: int | None = None,
    metrics: "Metrics" = "bleu,rouge,cider",
    by: str | None = None,
    images: str | Path | None = None,
    unseen_only: bool = False,
    **reading: str | None,
) -> dict[str, Any]:
    """Tests every pair of systems. Each is a run, `RUN:STAGE`, an export or a results file, or `NAME=` one.

    `reading` is `score`'s fields, separator and encoding.
    """
    from guidecap.evaluation import comparison
    from guidecap.evaluation.results_file import ResultsLayout

    check_keywords(ResultsLayout, reading)
    if not (names := one_or_several(runs)):
        raise ExperimentError("Nothing is named. Give run folders or results files.")
    found = comparison.compare(
        names,
        references=path_list(references or ()),
        split=split,
        stage=stage,
        data=optional_path(data),
        search={"beam": beam} if beam else None,
        unseen_only=unseen_only,
        metrics=metrics,
        by=by,
        images_folder=optional_path(images),
        reading=ResultsLayout(**reading),
    )
    return json.loads(json.dumps(found.to_json()))  # With lists for tuples, as it is printed.
