"""The options of the commands that score captions."""

from pathlib import Path
from typing import Annotated

from typer import Option

Metrics = Annotated[
    str,
    Option(
        metavar="LIST",
        help="Any of bleu, meteor, rouge, cider, spice, clipscore, chair=FOLDER, diversity, module:Class.",
    ),
]
Images = Annotated[
    Path | None, Option(metavar="DIR", help="The pictures, for clipscore. A run's dataset knows its own.")
]
