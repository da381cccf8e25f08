"""A stage's progress on standard error."""

import logging
from contextlib import ExitStack
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from callbacks.run_progress import RunProgress
from datamodules.batch import Batch
from datamodules.io.progress import Progress

log = logging.getLogger(__name__)


class StageProgress(Callback):
    def __init__(self, stage: str) -> None:
        self.stage = stage
        self._shown = ExitStack()
        self._progress: Progress | None = None

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        self._advance(trainer, self._title(trainer), int(trainer.num_training_batches), batch_idx)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._close()  # An epoch may end with no validation.

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._close()

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        counts = trainer.num_sanity_val_batches if trainer.sanity_checking else trainer.num_val_batches
        self._advance(trainer, f"{self._title(trainer)}, validation", int(counts[0]), batch_idx)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._close()
        if trainer.is_global_zero:
            logged = trainer.callback_metrics
            scores = ", ".join(f"{name} {logged[name]:.4f}" for name in logged if name.startswith("val/"))
            log.info(f"{self._title(trainer)}: {scores} {_note(trainer)}".rstrip())

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._close()

    def _title(self, trainer: Trainer) -> str:
        epoch = 0 if trainer.sanity_checking else trainer.current_epoch + 1
        return f"{self.stage} epoch {epoch}/{trainer.max_epochs}"

    def _advance(self, trainer: Trainer, title: str, total: int, done: int) -> None:
        if trainer.is_global_zero:
            self._progress = self._progress or self._shown.enter_context(Progress(title, total, done))
            self._progress.advance(note=_note(trainer))

    def _close(self) -> None:
        self._shown.close()
        self._progress = None


def _note(trainer: Trainer) -> str:
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return next((each.note(trainer) for each in callbacks if isinstance(each, RunProgress)), "")
