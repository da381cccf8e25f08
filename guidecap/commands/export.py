import logging
from pathlib import Path
from typing import Annotated

import typer

from guidecap import trained_models
from guidecap.commands.options import search as options
from guidecap.commands.options.metrics import Metrics
from guidecap.commands.options.unseen import UnseenOnly

log = logging.getLogger(__name__)


def export(
    run: Annotated[Path, typer.Argument(help="A run folder or a checkpoint.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder, or an earlier export.")],
    stage: options.Stage = None,
    data: Annotated[
        Path | None, typer.Option(help="The dataset to score it on. Default: the one it was trained on.")
    ] = None,
    metrics: Metrics = "bleu,meteor,rouge,cider",
    unseen_only: UnseenOnly = False,
) -> None:
    """Write a model to share: safetensors, a config and a model card, with no code and no local path."""
    trained_models.export(run, folder, stage=stage, data=data, metrics=metrics, unseen_only=unseen_only)
    log.info("Wrote %s. To publish it: hf upload OWNER/NAME %s", folder, folder)
