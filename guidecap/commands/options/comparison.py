"""The options that `compare` and `report` share."""

from pathlib import Path
from typing import Annotated

from typer import Option

References = Annotated[
    list[Path] | None,
    Option(metavar="FILE", help="For results files. By default, the first run's. Repeatable."),
]
Split = Annotated[str | None, Option(help="val or test. Runs default to test.")]
Stage = Annotated[str | None, Option(help="For runs that name no stage. By default, their last.")]
Data = Annotated[Path | None, Option(help="For runs: a dataset other than the one trained on.")]
Beam = Annotated[int | None, Option(min=1, help="For runs: one beam size for all.")]
By = Annotated[
    str | None, Option(metavar="SCORE", help="The score that decides which is best.", show_default="CIDEr")
]
