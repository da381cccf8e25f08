"""Learning-rate schedules."""

import math
from dataclasses import dataclass
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from datamodules.batch import Batch
from lightning_modules.base import CaptioningModule
from lightning_modules.options import at_least, one_of


@dataclass
class Schedule:
    schedule: str = "constant"
    warmup_epochs: float = 0.0
    decay_epochs: int = 3
    decay_factor: float = 0.8

    def __post_init__(self) -> None:
        one_of(self, "schedule", "constant", "cosine", "step", "plateau")
        at_least(self, 0, "warmup_epochs", "decay_factor")
        at_least(self, 1, "decay_epochs")


class LearningRateSchedule(Callback):
    """Works the rate out from the step at every step.

    Unlike torch's schedulers, that combines a warm-up with a plateau, and stays right when a resumed run is
    given more epochs.
    """

    def __init__(self, options: Schedule) -> None:
        self.options = options
        self.plateaus, self.epochs_without_gain, self.best = 0, 0, -math.inf

    def factor(self, step: int, steps_per_epoch: int, epochs: int) -> float:
        options, warmup = self.options, round(self.options.warmup_epochs * steps_per_epoch)
        if step < warmup:
            return (step + 1) / warmup
        if options.schedule == "cosine":
            return (1 + math.cos(math.pi * (step - warmup) / (epochs * steps_per_epoch - warmup))) / 2
        if options.schedule == "step":
            return options.decay_factor ** (step // steps_per_epoch // options.decay_epochs)
        return options.decay_factor**self.plateaus

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int
    ) -> None:
        assert isinstance(pl_module, CaptioningModule) and trainer.max_epochs
        steps_per_epoch = int(trainer.num_training_batches) // trainer.accumulate_grad_batches
        factor = self.factor(trainer.global_step, steps_per_epoch, trainer.max_epochs)
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = pl_module.optimisation.learning_rate * factor

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, CaptioningModule)
        if self.options.schedule != "plateau":
            return
        name, mode = pl_module.monitor
        merit = trainer.callback_metrics[name].item() * (1 if mode == "max" else -1)
        self.epochs_without_gain = 0 if merit > self.best else self.epochs_without_gain + 1
        self.best = max(self.best, merit)
        if self.epochs_without_gain == self.options.decay_epochs:
            self.plateaus, self.epochs_without_gain = self.plateaus + 1, 0

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("plateaus", "epochs_without_gain", "best")}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)
