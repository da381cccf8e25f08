"""When a stage's checkpoints are written."""

import math
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint

from callbacks.preemption import Interrupted, Preemption
from callbacks.schedule import epoch_number
from callbacks.validation_times import validates_next
from datamodules.batch import Batch
from lightning_modules.base import CaptioningModule

BEST = "validation"  # best.ckpt's own score and epoch


class Best(NamedTuple):
    score: float
    epoch: int


class Diverged(FloatingPointError):
    """A loss or a weight is no longer a finite number. All ranks raise this together."""


class StageCheckpoints(Checkpoint):
    """Writes `best` when validation improves, and `last` after each epoch, every few minutes and on a signal.

    `last` is written only where Lightning resumes exactly: between two optimiser steps of one epoch, or after
    an epoch's validation, and never just before one. ModelCheckpoint would forget the best score if the run
    folder moved.
    """

    def __init__(
        self, best: Path, last: Path, minutes: float, preemption: Preemption, to_beat: Best | None = None
    ) -> None:
        """`to_beat` belongs to the file that is already at `best`."""
        self.best_path, self.last_path, self.minutes, self.preemption = best, last, minutes, preemption
        self.best, self.epochs, self.stopped_early = to_beat, 0, False
        self._earlier_seconds = 0.0
        self._on_its_way: tuple[torch.Tensor, torch.cuda.Event] | None = None
        self._started = self._saved = time.monotonic()

    @property
    def seconds(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._started

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop = self.stopped_early  # Lightning does not save this.
        # Under DDP it would wait for the GPU at each step, to share a signal that `_agree` shares.
        vars(trainer.fit_loop.epoch_loop)["_broadcast_sigterm_tensor"] = lambda: None

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        overdue = time.monotonic() - self._saved >= 60 * self.minutes
        diverged, received, overdue = self._agree(trainer, ~outputs["loss"].isfinite(), overdue, patient=True)
        if diverged:
            raise Diverged(f"the loss is not finite at step {trainer.global_step}")
        between_steps = (batch_idx + 1) % trainer.accumulate_grad_batches == 0
        if (received or overdue) and between_steps and not (trainer.is_last_batch or validates_next(trainer)):
            self._save(trainer, self.last_path)
            if received:
                raise Interrupted(received)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, CaptioningModule)
        name, mode = pl_module.monitor
        score = trainer.callback_metrics[name].item()
        if not math.isfinite(score):
            raise Diverged(f"{name} is not finite at step {trainer.global_step}")
        best = self.best and self.best.score
        # A CIDEr that stays at 0, as that of one image does, tells no epochs apart, so the latest is kept.
        # The model that a stage started from, at epoch 0, still has to be beaten.
        tied = self.best and self.best.epoch and score == best == 0
        if best is None or (score > best or tied if mode == "max" else score < best):
            self.best = Best(score, epoch_number(trainer))
            self._save(trainer, self.best_path, weights_only=True, storage_options={BEST: tuple(self.best)})

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.epochs = trainer.current_epoch + 1
        self.stopped_early = trainer.should_stop or trainer.global_step == trainer.max_steps
        self._save(trainer, self.last_path)
        _, received, _ = self._agree(trainer, torch.tensor(False, device=pl_module.device), False)
        if received:
            raise Interrupted(received)

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": self.epochs, "stopped_early": self.stopped_early, "_earlier_seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update({name: state_dict[name] for name in self.state_dict()})

    def _agree(
        self, trainer: Trainer, diverged: torch.Tensor, overdue: bool, patient: bool = False
    ) -> tuple[bool, int, bool]:
        """What any rank has seen, known to all of them.

        On a GPU a `patient` caller gets the step before's answer, so that the host can queue the next step.
        """
        own = torch.tensor([self.preemption.received, overdue]).to(diverged.device, non_blocking=True)
        seen = torch.cat([diverged.view(1).long(), own])
        if trainer.world_size > 1:
            torch.distributed.all_reduce(seen, torch.distributed.ReduceOp.MAX)
        if patient and seen.is_cuda:
            earlier, self._on_its_way = (
                self._on_its_way,
                (seen.to("cpu", non_blocking=True), torch.cuda.Event()),
            )
            self._on_its_way[1].record()
            if earlier is None:
                return False, 0, False
            seen, arrived = earlier
            arrived.synchronize()
        any_diverged, received, any_overdue = seen.tolist()
        return bool(any_diverged), received, bool(any_overdue)

    def _save(self, trainer: Trainer, path: Path, **options: Any) -> None:
        # The loss was checked before the last step, which may itself have ruined the weights.
        if not all(weight.isfinite().all() for weight in trainer.lightning_module.parameters()):
            raise Diverged(f"the weights are not finite at step {trainer.global_step}")
        trainer.save_checkpoint(path, **{"weights_only": False} | options)
        if path == self.last_path:
            self._saved, self._on_its_way = time.monotonic(), None
