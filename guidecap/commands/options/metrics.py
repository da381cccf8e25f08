"""The options of the commands that score captions."""

from pathlib import Path
from typing import Annotated

from typer import Option

Metrics = Annotated[
    str,
    Option(
        metavar="LIST",
        help="The metrics, separated by commas: bleu, meteor, rouge, cider, spice, clipscore, chair=FOLDER, "
        "diversity, or your own as module:Class.",
    ),
]
Images = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        help="The folder of the images, where a metric or a model reads them. By default, the one that the "
        "dataset was prepared from.",
    ),
]
