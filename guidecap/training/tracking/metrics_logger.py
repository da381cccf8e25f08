"""The Lightning logger that writes a run's metrics.csv."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only
from torch import Tensor

from callbacks.schedule import epoch_number
from guidecap.runs.folder import RunFolder
from guidecap.runs.metrics_file import PLACE, MetricsFile, Row


class MetricsLogger(Logger):
    """For one stage. It counts the steps itself, because Lightning's start again with each stage."""

    name, version = "", ""
    trainer: Trainer

    def __init__(
        self, folder: RunFolder, stage: str, steps_before: int, on_row: Callable[[Row], None]
    ) -> None:
        super().__init__()
        self.folder, self.stage, self.steps_before, self.on_row = folder, stage, steps_before, on_row
        self.file = MetricsFile(folder.metrics)

    @property
    def save_dir(self) -> str:
        return str(self.folder.path)

    def place(self) -> Row:
        step = self.trainer.global_step
        return dict(
            zip(PLACE, (self.stage, epoch_number(self.trainer), self.steps_before + step, step), strict=True)
        )

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        numbers = {
            name: float(value) for name, value in metrics.items() if name not in PLACE and is_number(value)
        }
        if values := self.file.unrecorded(self.place(), numbers):
            self.file.add(row := self.place() | values)
            self.on_row(row)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """They are in config.yaml."""


def is_number(value: Any) -> bool:
    return isinstance(value, Real) or (isinstance(value, Tensor) and value.numel() == 1)
