"""The names that a user's callbacks monitor, as `EarlyStopping` does, against those that are logged."""

import traceback
from collections.abc import Collection, Sequence
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.utilities import move_data_to_device
from torchmetrics import Metric

from guidecap.errors import ExperimentError
from lightning_modules.base import CaptioningModule


class CheckMonitors(Callback):
    """Refuses a wrong name after a stage's first batch, where Lightning would wait for a whole epoch.

    A user's own method or callback may log anything at any time, so with one nothing can be known this early.
    """

    def __init__(self, callbacks: Sequence[Callback], module: CaptioningModule) -> None:
        foreseeable = type(module).__module__.startswith("lightning_modules.") and all(
            type(each).__module__.startswith("pytorch_lightning.")
            and not isinstance(each, LearningRateMonitor)
            for each in callbacks
        )
        self.unchecked = list(callbacks) if foreseeable else []

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if not self.unchecked:
            return
        assert isinstance(pl_module, CaptioningModule)
        callbacks, self.unchecked = self.unchecked, []
        names = {*trainer.callback_metrics, pl_module.monitor[0]}
        if any(_fails(callback, names) for callback in callbacks):
            names |= _validation_names(pl_module)
        for callback in callbacks:
            if _fails(callback, names):
                raise _not_logged(callback, pl_module.stage, names)


def explain_monitor(error: Exception, stage: str) -> ExperimentError | None:
    """If the error is a callback's own, on finding that its name is not logged."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        callback, trainer = (frame.f_locals.get(name) for name in ("self", "trainer"))
        if (
            isinstance(callback, Callback)
            and isinstance(trainer, Trainer)
            and _fails(callback, trainer.callback_metrics)
            and getattr(callback, "monitor", "") in str(error)
        ):
            return _not_logged(callback, stage, trainer.callback_metrics)
    return None


def _fails(callback: Callback, logged: Collection[str]) -> bool:
    name = getattr(callback, "monitor", None)
    own = ("epoch", "step") if isinstance(callback, ModelCheckpoint) else ()
    return isinstance(name, str) and name not in (*logged, *own) and getattr(callback, "strict", True)


@torch.no_grad()
def _validation_names(module: CaptioningModule) -> set[str]:
    """Tries a validation step on two images, and leaves no trace of it."""
    batch = move_data_to_device(module.data.sample_batches("val", 2)[0], module.device)
    names: set[str] = set()
    vars(module)["log"] = lambda name, *_, **__: names.add(name)
    try:
        module.validation_step(batch)
    finally:
        del vars(module)["log"]
    for metric in module.modules():
        if isinstance(metric, Metric):
            metric.reset()
    return names


def _not_logged(callback: Any, stage: str, logged: Collection[str]) -> ExperimentError:
    lenient = ", or give it `strict: false` to skip such a stage" if hasattr(callback, "strict") else ""
    return ExperimentError(
        f"trainer.callbacks: {type(callback).__name__} monitors {callback.monitor}, which the {stage} stage "
        f"has not logged. It logs {', '.join(sorted(logged))}. In a new run, monitor one of those{lenient}."
    )
