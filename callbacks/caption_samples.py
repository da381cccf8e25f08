"""Captions of the same few validation images, epoch after epoch."""

from collections.abc import Callable
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from datamodules.batch import Batch
from datamodules.dataset import ImageRecord
from lightning_modules.base import CaptioningModule

Show = Callable[[list[tuple[ImageRecord, str]]], None]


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
        if self.count and batch_idx == 0 and trainer.is_global_zero and pl_module.is_captioning:
            data = pl_module.data
            images = [data.dataset.images[index] for index in data.indices("val")[: self.count]]
            captions = map(data.vocabulary.decode, outputs.tolist())
            self.show(list(zip(images, captions, strict=False)))
