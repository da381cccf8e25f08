"""`evaluate`, `score` and `compare`. Each returns what its command prints with --json.

They import what they need when called, so that a wrong argument is refused before torch loads.
"""

import json
from collections.abc import Mapping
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
from guidecap.evaluation.external.source import ExternalOptions
from guidecap.evaluation.predictions import check_predictions_file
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
    store: str | Path | None = None,
    prompt: str | None = None,
    processor: Mapping[str, Any] | None = None,
    **search: Any,
) -> dict[str, Any]:
    """Captions a split of a dataset with a trained model, and scores the captions.

    Args:
        runs: A run folder, a checkpoint, an export, or an external model of `transformers`. The last two
            are a folder or `hf:OWNER/NAME`. Several of guidecap's models are an ensemble.
        split: "train", "val" or "test".
        stage: The stage whose best checkpoint is used. By default, the run's last.
        data: The dataset's folder. By default, the one that the run was trained on. An export or an
            external model needs it.
        metrics: Names as in "bleu,cider,module:Class", or a list of names and `Metric` instances.
        images: The image folder, for CLIPScore or an external model. By default, the one that `prepare` read.
        predictions: A file to write the captions to, as COCO results JSON.
        seed: The seed for sampling. Other ways of decoding do not use it.
        trust_code: Whether to run code that an export names, or that comes with an external model.
        unseen_only: Leave out images that trained the model. Otherwise a split that has any is refused.
        store: A dataset whose training captions the guides look up, in place of the model's own.
        prompt: For an external model, a chat model's instruction or the text that a captioner continues.
        processor: Options of an external model's image processor, as in `{"do_image_splitting": False}`.
        **search: Decoding options, which are the `search.*` keys, as in `beam=5`.

    Returns:
        Each score under pycocoevalcap's key and on its scale, such as `{"CIDEr": 1.13}`, with `statistics`,
        `signature`, `skipped` and `notes`. If the images have no references, it is empty, and
        `predictions` is required.
    """
    from caption_metrics.catalogue import load_metrics

    check_keywords(Search, search)
    chosen, file, models = load_metrics(metrics), optional_path(predictions), path_list(runs)
    if not models:
        raise ExperimentError("No model was given. Give a run folder or a checkpoint.")
    if file:
        check_predictions_file(file, models[0])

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
        store=optional_path(store),
        options=ExternalOptions(prompt, processor),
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
    """Scores a file of captions, from any system, against references.

    Args:
        predictions: A COCO results file, or any other caption file with one caption for each image.
        references: A prepared dataset's folder, or caption files in any format that `prepare` reads. They
            may be left out if no metric needs them.
        split: The split that the predicted images must be in. By default, it is found from their ids.
        training_captions: Caption files or a dataset, for the share of captions that are copied from
            training. By default, the references' training split.
        metrics: Names as in "bleu,cider,module:Class", or a list of names and `Metric` instances.
        images: The folder of the pictures, for CLIPScore. A dataset knows its own.
        image_field: The column or dotted path of the image's name or id in the references.
        caption_field: The column or dotted path of the captions in the references.
        prediction_image_field: As `image_field`, for the predictions.
        prediction_field: As `caption_field`, for the predictions.
        encoding: The files' text encoding, such as "cp1252". By default, it is detected.
        caption_separator: What joins an image's references in one cell, such as "|", or "none". By default,
            it is detected.

    Returns:
        Each score under pycocoevalcap's key and on its scale, with `statistics`, `signature`, `skipped`
        and `notes`.
    """
    from caption_metrics.catalogue import load_metrics
    from guidecap.evaluation.results_file import ResultsLayout, pictures_of, score_file

    chosen, path = load_metrics(metrics), user_path(predictions)
    reading = ResultsLayout(
        image_field, caption_field, prediction_image_field, prediction_field, encoding, caption_separator
    )
    sources = path_list(references or ())
    truths = reading.references(sources)
    results = reading.predictions(path, truths)
    training = reading.training_captions(path_list(training_captions)) if training_captions else None
    folder = optional_path(images) or pictures_of(sources)
    found = score_file(path, truths, chosen, split, training, images_folder=folder, results=results)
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
    trust_code: bool = False,
    prompt: str | None = None,
    processor: Mapping[str, Any] | None = None,
    **reading: str | None,
) -> dict[str, Any]:
    """Scores several systems on the same images, and tests whether each pair differs significantly.

    Runs that differ only in their seed are one system. A run that has no model is named and left out.

    Args:
        runs: Run folders, exports, external models and results files. `RUN:STAGE` picks a stage, and all
            that are given as `NAME=PATH` with one name are the seeds of one system.
        references: A dataset or caption files, for the results files. By default, the first run's.
        split: The split to score. Runs default to "test".
        stage: The stage for runs that name none. By default, each one's last.
        data: The dataset's folder. By default, the one that each run was trained on. Exports need it,
            and external models take the first run's.
        beam: One beam size for all the runs. By default, each has its own.
        metrics: Names as in "bleu,cider,module:Class", or a list of names and `Metric` instances.
        by: The key or heading of the score that decides which system is best. By default, CIDEr.
        images: The image folder, for CLIPScore or an external model. By default, the one that `prepare` read.
        unseen_only: Leave out images that trained any of the models. Otherwise they are refused.
        trust_code: Whether to run code that an export names, or that comes with an external model.
        prompt: For an external model, a chat model's instruction or the text that a captioner continues.
        processor: Options of an external model's image processor, as in `{"do_image_splitting": False}`.
        **reading: How files are read: `score`'s four fields, `caption_separator` and `encoding`.

    Returns:
        `verdict` in words, the `best` system, the `systems` with their scores and 95% intervals, the `pairs`
        with their differences and p values, and the runs that were `left_out`.
    """
    from guidecap.evaluation import comparison
    from guidecap.evaluation.results_file import ResultsLayout

    check_keywords(ResultsLayout, reading)
    if not (names := one_or_several(runs)):
        raise ExperimentError("There is nothing to compare. Give run folders or results files.")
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
        trust_code=trust_code,
        options=ExternalOptions(prompt, processor),
    )
    return json.loads(json.dumps(found.to_json()))  # With lists for tuples, as it is printed.
