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
        Path, typer.Argument(help="A COCO results file, or any caption file with one for each image.")
    ],
    references: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE|DATASET",
            help="A prepared dataset, or caption files that `prepare` reads. Repeatable.",
        ),
    ] = None,
    split: Annotated[
        str | None, typer.Option(help="Insist that the predictions are for this split of the references.")
    ] = None,
    training_captions: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="For the share of copied captions. By default, the references' training split. Repeatable.",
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
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score a file of captions against references."""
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
