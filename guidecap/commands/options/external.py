"""The options for an external model: someone else's image-to-text model of `transformers`."""

import json
from typing import Annotated, Any

from typer import Option

from guidecap.errors import ExperimentError

PANEL = "External models"

Prompt = Annotated[
    str | None,
    Option(
        metavar="TEXT",
        help="The instruction for a chat model, or the text that a plain captioner continues. By default, "
        "a chat model is asked for one short sentence, and a plain captioner gets no prompt.",
        rich_help_panel=PANEL,
    ),
]
Processor = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=VALUE",
        help="An option of the model's image processor, with a JSON value, such as "
        "do_image_splitting=false. Repeatable.",
        rich_help_panel=PANEL,
    ),
]


def processor_options(given: list[str] | None) -> dict[str, Any]:
    options = {}
    for text in given or ():
        name, _, value = text.partition("=")
        try:
            options[name] = json.loads(value.lower() if value in ("True", "False") else value)
        except ValueError:
            raise ExperimentError(
                f"--processor takes NAME=VALUE with a JSON value, not {text!r}. "
                "An example is do_image_splitting=false."
            ) from None
    return options
