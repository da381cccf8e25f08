"""The options that describe a caption file, for every command that reads one."""

from typing import Annotated, Any

import typer


def _reading(help: str, metavar: str = "NAME", **options: Any) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="Reading captions", **options)


ImageField = Annotated[str | None, _reading("The column or dotted path of the image's name or id.")]
CaptionField = Annotated[str | None, _reading("The column or dotted path of the captions.")]
CaptionSeparator = Annotated[
    str | None,
    _reading(
        r"What joins an image's captions, such as '|' or '\n', or none.", "TEXT", show_default="detected"
    ),
]
PredictionImageField = Annotated[str | None, _reading("As --image-field, for the predictions alone.")]
PredictionField = Annotated[str | None, _reading("As --caption-field, for the predictions alone.")]
Encoding = Annotated[str | None, _reading("Such as cp1252 or gb18030.", show_default="detected")]
