"""How far the whole run has come, and how long it still has to go."""

import math
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from callbacks.metrics_recorder import MetricsRecorder
from callbacks.schedule import planned_steps, steps_per_epoch

SECONDS_BETWEEN_REPORTS = 10


class RunProgress(Callback):
    """Reads only the clock and what `recorder` has already fetched, so a GPU never waits for it.

    `report` is given the stage's epochs and steps so far, and the run's seconds left. Later stages cannot be
    timed before they start, so their `later_epochs` count at this stage's pace.
    """

    def __init__(
        self,
        recorder: MetricsRecorder,
        later_epochs: Sequence[int],
        report: Callable[[float, int, float | None], None],
    ) -> None:
        self.recorder, self.later_epochs, self.report = recorder, later_epochs, report
        self._first: tuple[int, float] | None = None  # The first step is slow, so the clock starts after it.
        self._training, self._due = False, -math.inf

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._training = True
        self._report(trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        now = time.monotonic()
        self._first = self._first or (trainer.global_step, now)
        if now >= self._due:
            self._report(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._due = -math.inf  # The best score is settled after this hook.

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._report(trainer)

    def seconds_left(self, trainer: Trainer) -> float | None:
        """The pace includes the validations and checkpoints so far."""
        if not self._first or trainer.global_step == self._first[0]:
            return None
        pace = (time.monotonic() - self._first[1]) / (trainer.global_step - self._first[0])
        limit = math.inf if trainer.max_steps == -1 else trainer.max_steps
        later = sum(min(epochs * steps_per_epoch(trainer), limit) for epochs in self.later_epochs)
        return pace * (planned_steps(trainer) - trainer.global_step + later)

    def note(self, trainer: Trainer) -> str:
        parts = (
            ["loss {:.3f}, {:,.1f} images/s".format(*self.recorder.latest)] if self.recorder.latest else []
        )
        if (seconds := self.seconds_left(trainer)) is not None:
            parts.append(f"run ends in {'~' * bool(self.later_epochs)}{timedelta(seconds=round(seconds))}")
        return f"({', '.join(parts)})" if parts else ""

    def _report(self, trainer: Trainer) -> None:
        self._due = time.monotonic() + SECONDS_BETWEEN_REPORTS
        if self._training and trainer.is_global_zero:
            step = trainer.global_step
            self.report(step / steps_per_epoch(trainer), step, self.seconds_left(trainer))
