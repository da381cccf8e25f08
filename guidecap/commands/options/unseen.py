"""The option that every command that scores a model has."""

from typing import Annotated

from typer import Option

UnseenOnly = Annotated[
    bool, Option("--unseen-only", help="Leave out the images that were used to train a model or its sources.")
]
