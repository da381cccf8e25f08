"""The decoding options that `evaluate` and `caption` share. One left out keeps the run's own value."""

from pathlib import Path
from typing import Annotated

from typer import Option

from datamodules.limits import MAX_CAPTIONS_PER_IMAGE

PANEL = "Decoding"

Stage = Annotated[str | None, Option(help="cross_entropy or self_critical. Default: the run's last.")]
Store = Annotated[
    Path | None,
    Option(metavar="DATASET", help="Have the guides look up this dataset's training captions instead."),
]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Let an exported model import the class that it names.")
]
Beam = Annotated[
    int | None,
    Option(
        max=MAX_CAPTIONS_PER_IMAGE,
        help="Beam width; 1 is greedy. Default: the preset's.",
        rich_help_panel=PANEL,
    ),
]
LengthPenalty = Annotated[
    float | None,
    Option(help="Rank a beam's captions by log-probability ÷ length^this.", rich_help_panel=PANEL),
]
Sample = Annotated[
    bool, Option("--sample", help="Draw words at random instead of searching.", rich_help_panel=PANEL)
]
Temperature = Annotated[float | None, Option(help="With --sample; lower is safer.", rich_help_panel=PANEL)]
TopK = Annotated[int | None, Option(help="With --sample, draw among this many words.", rich_help_panel=PANEL)]
TopP = Annotated[
    float | None, Option(help="With --sample, draw within this probability.", rich_help_panel=PANEL)
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="With --sample.", rich_help_panel=PANEL)]
NoRepeatedTrigrams = Annotated[
    bool,
    Option("--no-repeated-trigrams", help="Never say the same three words twice.", rich_help_panel=PANEL),
]
NoUnknown = Annotated[bool, Option("--no-unknown", help="Never say <unk>.", rich_help_panel=PANEL)]
Groups = Annotated[
    int | None,
    Option(help="Split the beam into groups that avoid each other's words.", rich_help_panel=PANEL),
]
Diversity = Annotated[
    float | None,
    Option(help="With --groups, the cost of an earlier group's word. Default: 0.5.", rich_help_panel=PANEL),
]
Prefix = Annotated[str | None, Option(help="Words that every caption begins with.", rich_help_panel=PANEL)]
