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
    run: Annotated[Path, typer.Argument(help="The run folder or checkpoint to export.")],
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="DIR", help="The folder to write: a new one, or an earlier export to replace."
        ),
    ],
    stage: options.Stage = None,
    data: Annotated[
        Path | None,
        typer.Option(
            help="The dataset on which to compute the model card's scores. By default, the one that the "
            "model was trained on."
        ),
    ] = None,
    metrics: Metrics = "bleu,meteor,rouge,cider",
    unseen_only: UnseenOnly = False,
) -> None:
    """Export a trained model as a folder that you can share.

    It writes the weights as safetensors, a config, and a model card with the model's scores.
    The folder holds no code and no local paths.
    """
    trained_models.export(run, folder, stage=stage, data=data, metrics=metrics, unseen_only=unseen_only)
    log.info("Wrote %s. To publish it: hf upload OWNER/NAME %s", folder, folder)
