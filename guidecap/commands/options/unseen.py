"""The option that every command that scores a model has."""

from typing import Annotated

from typer import Option

UnseenOnly = Annotated[
    bool,
    Option(
        "--unseen-only",
        help="Leave out images that were used to train the model, its teacher or the model that it "
        "started from.",
    ),
]
