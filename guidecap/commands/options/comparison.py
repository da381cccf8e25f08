"""The options that `compare` and `report` share."""

from pathlib import Path
from typing import Annotated

from typer import Option

References = Annotated[
    list[Path] | None,
    Option(
        metavar="FILE",
        help="The reference captions that results files are scored against. By default, those of the first "
        "run's dataset. Repeatable.",
    ),
]
Split = Annotated[
    str | None, Option(help="The split to score: val or test. Models are scored on test by default.")
]
Stage = Annotated[
    str | None, Option(help="The stage to evaluate in runs not given as RUN:STAGE. By default, the last.")
]
Data = Annotated[
    Path | None,
    Option(
        help="The dataset to evaluate on. By default, each run's own, and for an external model the first "
        "run's. An export needs it."
    ),
]
Beam = Annotated[
    int | None, Option(min=1, help="The beam size for all the models. By default, each uses its own.")
]
By = Annotated[
    str | None,
    Option(metavar="SCORE", help="The score that decides which system is best.", show_default="CIDEr"),
]
