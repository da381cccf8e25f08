import json
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from guidecap.commands.options import search as options
from guidecap.evaluation.external.source import refuse_external


def diagnose(
    run: Annotated[Path, typer.Argument(help="The run folder or checkpoint to diagnose.")],
    stage: options.Stage = None,
    data: Annotated[
        Path | None, typer.Option(help="The folder of the run's dataset, if it has moved.")
    ] = None,
    images: Annotated[
        int, typer.Option(min=2, help="The most images to read from each of the train and val splits.")
    ] = 1000,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON with every measurement, instead of sentences.")
    ] = False,
) -> None:
    """Measure what a run's guides, guiding vector or teacher know, and whether its decoder uses that.

    It prints its findings and writes no files. It never reads the test split.
    """
    refuse_external(run, diagnose=True)

    from guidecap.evaluation import diagnosis
    from guidecap.evaluation.loading import load_model

    model = load_model(run, stage)
    found = diagnosis.diagnose(model, data, images, run)
    if as_json:
        print(json.dumps(diagnosis.as_json(model, found), indent=2))
        return
    print(f"{run}: {model.config.method} after the {model.header.stage} stage, on the val split")
    for name, each in found.items():
        print(f"\n{name}")
        for finding in each.findings:
            print(textwrap.fill(finding, 100, initial_indent="  - ", subsequent_indent="    "))
    if len(found) == 1:
        print("\nThis method has no guide, guiding vector or teacher to check.")
