from typing import Annotated

import typer

TimeSteps = Annotated[
    bool,
    typer.Option(
        "--time-steps", help="A dry run that also times a few steps on this machine, to give hours."
    ),
]
