"""Captions of the same few validation images, epoch after epoch."""

from collections.abc import Callable
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from callbacks.metrics_recorder import epoch_number
from datamodules.batch import Batch
from datamodules.dataset import ImageRecord
from lightning_modules.base import CAPTIONING_STAGES, CaptioningModule

Show = Callable[[int, int, list[tuple[ImageRecord, str]]], None]  # epoch, optimiser steps taken, captions


class CaptionSamples(Callback):
    def __init__(self, show: Show, count: int) -> None:
        self.show, self.count = show, count

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        assert isinstance(pl_module, CaptioningModule)
        # Rank 0's first batch is the same on any number of ranks.
        if self.count and batch_idx == 0 and trainer.is_global_zero and pl_module.stage in CAPTIONING_STAGES:
            data = pl_module.data
            images = [data.dataset.images[index] for index in data.validation_indices()[: self.count]]
            captions = map(data.vocabulary.decode, outputs.tolist())
            self.show(epoch_number(trainer), trainer.global_step, list(zip(images, captions, strict=False)))
