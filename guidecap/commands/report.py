"""`guidecap report`: scores, curves and captions on one page."""

from pathlib import Path
from typing import Annotated

import typer

from guidecap.commands.options.caption_files import (
    CaptionField,
    CaptionSeparator,
    Encoding,
    ImageField,
    PredictionField,
    PredictionImageField,
)
from guidecap.commands.options.comparison import Beam, By, Data, References, Split, Stage
from guidecap.commands.options.external import Processor, Prompt, processor_options
from guidecap.commands.options.metrics import Metrics
from guidecap.commands.options.search import TrustCode
from guidecap.commands.options.unseen import UnseenOnly
from guidecap.evaluation.external.source import ExternalOptions

PICTURES = 500


def report(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...",
            help="Run folders, exports, external models or COCO results files, as for `compare`.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")] = Path("report.html"),
    title: Annotated[str | None, typer.Option(help="The page's heading.")] = None,
    pictures: Annotated[
        int,
        typer.Option(
            min=0,
            help="How many images are shown with a thumbnail and attention maps. The rest have only "
            "their captions.",
        ),
    ] = PICTURES,
    diagnosis: Annotated[bool, typer.Option(help="Run `diagnose` on each system's first run.")] = True,
    images: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The folder of the images. By default, the one that the dataset was prepared from.",
        ),
    ] = None,
    references: References = None,
    split: Split = None,
    stage: Stage = None,
    data: Data = None,
    unseen_only: UnseenOnly = False,
    beam: Beam = None,
    metrics: Metrics = "bleu,rouge,cider",
    by: By = None,
    trust_code: TrustCode = False,
    prompt: Prompt = None,
    processor: Processor = None,
    image_field: ImageField = None,
    caption_field: CaptionField = None,
    caption_separator: CaptionSeparator = None,
    prediction_image_field: PredictionImageField = None,
    prediction_field: PredictionField = None,
    encoding: Encoding = None,
) -> None:
    """Write one self-contained HTML page: scores, training curves, and captions with their attention."""
    from guidecap.evaluation.results_file import ResultsLayout
    from guidecap.report.page import write_report

    write_report(
        paths,
        out,
        pictures=pictures,
        diagnosis=diagnosis,
        title=title,
        images=images,
        references=references or (),
        split=split,
        stage=stage,
        data=data,
        unseen_only=unseen_only,
        search={"beam": beam} if beam else None,
        metrics=metrics,
        by=by,
        trust_code=trust_code,
        options=ExternalOptions(prompt, processor_options(processor)),
        reading=ResultsLayout(
            image_field, caption_field, prediction_image_field, prediction_field, encoding, caption_separator
        ),
    )
