import json
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from guidecap.commands.options import search as options


def diagnose(
    run: Annotated[Path, typer.Argument(help="A run folder or checkpoint.")],
    stage: options.Stage = None,
    data: Annotated[Path | None, typer.Option(help="The run's dataset, if it has moved.")] = None,
    images: Annotated[int, typer.Option(min=2, help="At most this many of each split.")] = 1000,
    as_json: Annotated[bool, typer.Option("--json", help="Print only JSON, with every figure.")] = False,
) -> None:
    """Say whether a run's guide knows more than its decoder, and whether the decoder takes it."""
    from guidecap.evaluation import diagnosis
    from guidecap.evaluation.loading import load_model

    model = load_model(run, stage)
    found = diagnosis.diagnose(model, data, images, run)
    if as_json:
        print(json.dumps(diagnosis.as_json(model, found), indent=2))
        return
    print(f"{run}: {model.config.method} after {model.header.stage}, on validation")
    for name, each in found.items():
        print(f"\n{name}")
        for finding in each.findings:
            print(textwrap.fill(finding, 100, initial_indent="  - ", subsequent_indent="    "))
    if len(found) == 1:
        print("\nThis method has no guide to check.")
