from typing import Annotated

import typer

TimeSteps = Annotated[
    bool,
    typer.Option(
        "--time-steps",
        help="Like --dry-run, but also time a few training steps on this machine to estimate the hours.",
    ),
]
