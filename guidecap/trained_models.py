"""`train`, `load` and `export`. They import torch only once their arguments have been checked."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datamodules.io.paths import user_path
from guidecap.arguments import checked, optional_path
from guidecap.evaluation.external.source import ExternalOptions, is_external, refuse_external
from guidecap.scores import DEFAULT_METRICS

if TYPE_CHECKING:
    import torch

    from caption_metrics.catalogue import Metrics
    from guidecap.model import Model


@checked
def load(
    run: str | Path,
    stage: str | None = None,
    device: "str | int | torch.device | None" = None,
    trust_code: bool = False,
    store: str | Path | None = None,
    prompt: str | None = None,
    processor: Mapping[str, Any] | None = None,
) -> "Model":
    """Opens a trained model.

    Args:
        run: A run folder, a checkpoint, an export, or an external model of `transformers`. The last two
            are a folder or `hf:OWNER/NAME`.
        stage: The stage of a run whose best checkpoint to take. By default it is the last.
        device: Such as "cpu" or "cuda:1". By default it is the GPU if there is one.
        trust_code: Whether to run code that an export names, or that comes with an external model.
        store: A dataset whose training captions the guides look up, in place of the model's own.
        prompt: For an external model, a chat model's instruction or the text that a captioner continues.
        processor: Options of an external model's image processor, as in `{"do_image_splitting": False}`.
    """
    source, options = user_path(run), ExternalOptions(prompt, processor)
    if is_external(source):
        refuse_external(source, stage=stage, store=store)

        from guidecap.evaluation.external.captioner import ExternalCaptioner
        from guidecap.external_model import ExternalModel

        return ExternalModel(ExternalCaptioner(source, options, trust_code, device))
    options.refuse()

    from guidecap.evaluation.caption_store import with_store
    from guidecap.evaluation.loading import load_model
    from guidecap.model import Model

    model = load_model(source, stage, device, trust_code)
    return Model(with_store(model, user_path(store)) if store else model)


@checked
def train(
    preset: str | Path,
    data: str | Path | None = None,
    out: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> "Model | None":
    """Trains or resumes a run as `guidecap train` does.

    Args:
        preset: The name of a preset, or a YAML file.
        data: The dataset's folder, unless the file names it.
        out: The run's folder, unless the file names it.
        settings: Any other keys, dotted or nested, such as `{"size": "tiny"}`.

    Returns:
        The best model, or None if the run was told to stop before there is a captioner, or to save nothing.
    """
    from guidecap.config.recipes import check_paths, layered

    paths = {key: path for key, path in (("data", data), ("out", out)) if path is not None}
    config = layered(str(preset), dict(settings or {}) | paths)
    check_paths(config, needs_out=not config.trainer.fast_dev_run)

    from callbacks.preemption import CTRL_C, Interrupted
    from guidecap.training import experiment
    from lightning_modules.catalogue import captioning_stages

    try:
        folder = experiment.train(config)
    except Interrupted as stop:
        if stop.exit_status == CTRL_C:  # So that it ends a loop of trials that catches their errors.
            raise KeyboardInterrupt("The run is saved, and the same call resumes it.") from stop
        raise
    if config.trainer.fast_dev_run:
        return None
    trained = [stage for stage in captioning_stages(folder.record().stages) if folder.finished(stage)]
    device = "cpu" if config.trainer.accelerator == "cpu" else None
    return (
        load(folder.path, config.until if config.until in trained else trained[-1], device)
        if trained
        else None
    )


@checked
def export(
    run: str | Path,
    folder: str | Path,
    *,
    stage: str | None = None,
    data: str | Path | None = None,
    metrics: "Metrics" = DEFAULT_METRICS,
    unseen_only: bool = False,
) -> None:
    """Writes a model to share, as `guidecap export` does.

    Args:
        run: A run folder or a checkpoint.
        folder: Where to write. It must be new, empty or an earlier export.
        stage: The stage whose best checkpoint to take. By default it is the last.
        data: The dataset whose test split gives the model card's scores. By default it is the run's own.
        metrics: The metrics of those scores.
        unseen_only: Whether to leave out test images that were used in training, instead of refusing them.
    """
    refuse_external(user_path(run), export=True)

    from guidecap.evaluation.export import export as write

    write(user_path(run), user_path(folder), stage, optional_path(data), metrics, unseen_only)
