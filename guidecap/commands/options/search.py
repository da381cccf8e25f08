"""The decoding options that `evaluate` and `caption` share. One left out keeps the run's own value."""

from pathlib import Path
from typing import Annotated

from typer import Option

from datamodules.limits import MAX_CAPTIONS_PER_IMAGE

PANEL = "Decoding"

Stage = Annotated[
    str | None,
    Option(help="The stage whose best checkpoint to use, such as cross_entropy. By default, the run's last."),
]
Store = Annotated[
    Path | None,
    Option(
        metavar="DATASET",
        help="Have the guides retrieve from this dataset's training captions, instead of those that the "
        "model was trained with.",
    ),
]
TrustCode = Annotated[
    bool,
    Option(
        "--trust-code",
        help="Allow the Python code that an export names, or that comes with an external model, to run. "
        "Use it only for a model that you trust.",
    ),
]
Beam = Annotated[
    int | None,
    Option(
        max=MAX_CAPTIONS_PER_IMAGE,
        help="The beam size, where 1 is greedy decoding. By default, the run's own, "
        "or 1 for an external model.",
        rich_help_panel=PANEL,
    ),
]
LengthPenalty = Annotated[
    float | None,
    Option(
        help="Rank a beam's captions by their log-probability divided by their length to this power. "
        "Higher values favour longer captions.",
        rich_help_panel=PANEL,
    ),
]
Sample = Annotated[
    bool,
    Option(
        "--sample",
        help="Sample each word from the model instead of using beam search.",
        rich_help_panel=PANEL,
    ),
]
Temperature = Annotated[
    float | None,
    Option(help="The sampling temperature. Lower values give likelier words.", rich_help_panel=PANEL),
]
TopK = Annotated[
    int | None, Option(help="Sample only from this many of the likeliest words.", rich_help_panel=PANEL)
]
TopP = Annotated[
    float | None,
    Option(
        help="Sample only from the likeliest words that together have this probability.",
        rich_help_panel=PANEL,
    ),
]
Seed = Annotated[
    int, Option(min=0, max=2**32 - 1, help="The random seed for --sample.", rich_help_panel=PANEL)
]
NoRepeatedTrigrams = Annotated[
    bool,
    Option(
        "--no-repeated-trigrams",
        help="Forbid a caption to repeat any three words in a row.",
        rich_help_panel=PANEL,
    ),
]
NoUnknown = Annotated[
    bool, Option("--no-unknown", help="Forbid <unk>, the token for an unknown word.", rich_help_panel=PANEL)
]
Groups = Annotated[
    int | None,
    Option(
        help="Use diverse beam search, with this many groups that avoid each other's words.",
        rich_help_panel=PANEL,
    ),
]
Diversity = Annotated[
    float | None,
    Option(
        help="With --groups, the penalty for a word that an earlier group chose. By default, 0.5.",
        rich_help_panel=PANEL,
    ),
]
Prefix = Annotated[str | None, Option(help="Words that every caption begins with.", rich_help_panel=PANEL)]
