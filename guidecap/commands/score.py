"""`guidecap score`: the COCO metrics of any system's captions."""

import json
from pathlib import Path
from typing import Annotated

import typer

import guidecap
from guidecap.commands.options.caption_files import (
    CaptionField,
    CaptionSeparator,
    Encoding,
    ImageField,
    PredictionField,
    PredictionImageField,
)
from guidecap.commands.options.metrics import Images, Metrics


def score(
    predictions: Annotated[
        Path,
        typer.Argument(
            help="The captions to score: a COCO results file, or any caption file with one caption for each "
            "image."
        ),
    ],
    references: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE|DATASET",
            help="The reference captions: a dataset, or a caption file in any format that `prepare` reads. "
            "Repeatable.",
        ),
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(
            help="Require the predicted images to be in this split of the references. By default, the split "
            "is found from their ids."
        ),
    ] = None,
    training_captions: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="Training captions, used to count the predictions that copy one. By default, the training "
            "split of the references. Repeatable.",
        ),
    ] = None,
    metrics: Metrics = "bleu,meteor,rouge,cider",
    images: Images = None,
    image_field: ImageField = None,
    caption_field: CaptionField = None,
    caption_separator: CaptionSeparator = None,
    prediction_image_field: PredictionImageField = None,
    prediction_field: PredictionField = None,
    encoding: Encoding = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the scores as JSON, on pycocoevalcap's scale and not ×100.")
    ] = False,
) -> None:
    """Score a file of captions, from any system, against reference captions.

    It prints a table of the scores, multiplied by 100.
    """
    from caption_metrics.catalogue import load_metrics
    from caption_metrics.scoring import Scores
    from caption_metrics.tables import print_scores

    chosen = load_metrics(metrics)
    summary = guidecap.score(
        predictions,
        references or (),
        split=split,
        training_captions=training_captions or (),
        metrics=chosen,
        images=images,
        image_field=image_field,
        caption_field=caption_field,
        prediction_image_field=prediction_image_field,
        prediction_field=prediction_field,
        encoding=encoding,
        caption_separator=caption_separator,
    )
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        print_scores({predictions.name: Scores.from_summary(summary, chosen)})
