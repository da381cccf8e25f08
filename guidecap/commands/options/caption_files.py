"""The options that describe a caption file, for every command that reads one."""

from typing import Annotated, Any

import typer


def _reading(help: str, metavar: str = "NAME", **options: Any) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="Reading captions", **options)


ImageField = Annotated[
    str | None, _reading("The column, or dotted JSON path, that holds the image's file name or id.")
]
CaptionField = Annotated[str | None, _reading("The column, or dotted JSON path, that holds the captions.")]
CaptionSeparator = Annotated[
    str | None,
    _reading(
        r"The text between an image's captions in one cell, such as '|' or '\n'. Write none if a cell "
        "holds one caption.",
        "TEXT",
        show_default="detected",
    ),
]
PredictionImageField = Annotated[str | None, _reading("Like --image-field, but for the file of predictions.")]
PredictionField = Annotated[str | None, _reading("Like --caption-field, but for the file of predictions.")]
Encoding = Annotated[
    str | None, _reading("The files' text encoding, such as cp1252 or gb18030.", show_default="detected")
]
