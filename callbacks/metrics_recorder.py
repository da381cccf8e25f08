"""What is measured during a stage, and how often."""

import time
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from datamodules.batch import Batch
from lightning_modules.base import CaptioningModule


class MetricsRecorder(Callback):
    """Gives the loggers the mean training terms of every `interval` steps, and of an epoch's last few.

    Lightning would give them one step's terms, from one rank, and nothing of a validation before training.
    """

    _gradient_norm: Tensor | None  # Set only on a step that is to be recorded.

    def __init__(self, interval: int) -> None:
        self.interval = interval
        self.latest: tuple[float, float] | None = None  # the loss and the images per second
        self._restart()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, CaptioningModule)
        pl_module.terms_go_to_loggers = False
        self._restart()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        assert isinstance(pl_module, CaptioningModule)
        pl_module.terms_go_to_loggers = True

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._restart()  # Keeps validation and saving out of the throughput.

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Any) -> None:
        step = trainer.global_step + 1
        if step % self.interval == 0 or trainer.is_last_batch or step == trainer.max_steps:
            gradients = [weight.grad for weight in pl_module.parameters() if weight.grad is not None]
            self._gradient_norm = torch.nn.utils.get_total_norm(gradients)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        # Lightning has divided the loss by the number of accumulated batches.
        terms = outputs | {"loss": outputs["loss"] * trainer.accumulate_grad_batches}
        self._terms.append(torch.stack([value.float() for value in terms.values()]))
        self._images += batch.image_count * trainer.world_size
        if self._gradient_norm is None:
            if terms["loss"].is_cpu:  # Reading it costs nothing there, and the next record may be far off.
                self.latest = terms["loss"].item(), self._images_per_second()
            return
        means = trainer.strategy.reduce(torch.stack(self._terms).mean(dim=0), reduce_op="mean")
        values = dict(zip(terms, means.tolist(), strict=True)) | {
            "learning_rate": trainer.optimizers[0].param_groups[0]["lr"],
            "gradient_norm": self._gradient_norm.item(),
            "images_per_second": self._images_per_second(),
        }
        self.latest = values["loss"], values["images_per_second"]
        own = {f"train/{name}": value for name, value in values.items()}
        self._record(trainer, _logged(trainer, "train/") | own)
        self._restart()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            self._record(trainer, _logged(trainer, "val/"))

    def _record(self, trainer: Trainer, values: dict[str, float]) -> None:
        for logger in trainer.loggers if trainer.is_global_zero else ():
            logger.log_metrics(values, step=max(trainer.global_step - 1, 0))  # Lightning counts from 0.

    def _images_per_second(self) -> float:
        return self._images / (time.perf_counter() - self._started)

    def _restart(self) -> None:
        self._terms: list[Tensor] = []
        self._gradient_norm = None
        self._images, self._started = 0.0, time.perf_counter()


def _logged(trainer: Trainer, prefix: str) -> dict[str, float]:
    """The latest values that the module gave to `self.log`."""
    return {name: value.item() for name, value in trainer.callback_metrics.items() if name.startswith(prefix)}
