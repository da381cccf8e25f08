"""Timing a few real steps of a stage."""

import statistics
import time
from dataclasses import dataclass, replace
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from callbacks.cuda_graphs import CudaGraphs
from datamodules.batch import Batch
from guidecap.training.launch.devices import Devices
from guidecap.training.plan import WORKERS_FOR_A_GPU, Plan
from guidecap.training.stage_trainer import build_trainer, quiet_lightning, restoring_torch_flags
from lightning_modules.base import CaptioningModule

BATCHES, VALIDATION_BATCHES = 6, 2


@dataclass(frozen=True)
class Pace:
    """In seconds."""

    step: float
    validation_image: float


class Stopwatch(Callback):
    """From one batch's end to the next, so that waiting for the loader counts."""

    def __init__(self) -> None:
        self.batches, self.images, self._mark = list[float](), list[float](), 0.0

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._lap(pl_module)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.batches.append(self._lap(pl_module))

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._lap(pl_module)

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, *_: Any
    ) -> None:
        self.images.append(self._lap(pl_module) / len(batch.positions))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.callback_metrics.clear()  # A module must not judge a stage by the scores of these few steps.

    def _lap(self, module: LightningModule) -> float:
        if module.device.type == "cuda":
            torch.cuda.synchronize(module.device)
        before, self._mark = self._mark, time.perf_counter()
        return self._mark - before


@restoring_torch_flags()
def pace(plan: Plan, module: CaptioningModule, stage: str) -> Pace:
    """On one device of this machine. Nothing is logged or saved."""
    config, data, stopwatch = plan.config, plan.data, Stopwatch()
    accumulate = config.trainer.accumulate_grad_batches
    settings = replace(config.trainer, devices=None, num_nodes=None, strategy="auto", callbacks=[])
    settings = replace(settings, fast_dev_run=BATCHES * accumulate, profiler=None)
    devices = Devices.of(settings)
    plan.start_stage(module, stage)
    before = data.workers, data.max_training_batches, data.max_validation_batches
    if config.loader.workers is None:
        data.workers = WORKERS_FOR_A_GPU * (devices.accelerator == "cuda")
    data.max_training_batches, data.max_validation_batches = BATCHES * accumulate, VALIDATION_BATCHES
    try:
        with quiet_lightning():
            callbacks = [*[CudaGraphs()] * config.cuda_graphs, stopwatch]
            trainer = build_trainer(
                settings, config.stage(stage), module, config.seed, callbacks, **devices.trainer_arguments()
            )
            trainer.fit(module, datamodule=data)
    finally:
        data.workers, data.max_training_batches, data.max_validation_batches = before
        data.trainer = None
    # The first batches also start the workers, compile and allocate.
    batches = stopwatch.batches[len(stopwatch.batches) // 3 :]
    return Pace(accumulate * statistics.median(batches), min(stopwatch.images))
