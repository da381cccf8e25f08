"""How many steps and validations a stage has."""

import math
from dataclasses import dataclass, replace
from typing import Any

from datamodules.karpathy import KarpathyDataModule
from guidecap.config.schema import Config


@dataclass(frozen=True)
class StageWork:
    """At most, as `patience` may end the stage sooner."""

    epochs: int
    steps: int
    validations: int
    validation_images: int


def stage_work(data: KarpathyDataModule, config: Config, stage: str) -> StageWork:
    options, trainer = config.stage(stage), config.trainer
    data.batch_size, data.restval = options.batch_size, options.restval
    sampler: Any = data.train_dataloader().sampler
    per_epoch = replace(sampler, accumulate=trainer.accumulate_grad_batches).steps
    steps = per_epoch * config.epochs(stage)
    steps = min(steps, trainer.max_steps) if trainer.max_steps > 0 else steps
    interval = trainer.val_check_interval or 1.0
    apart = interval / trainer.accumulate_grad_batches if isinstance(interval, int) else interval * per_epoch
    validations = math.ceil(steps / max(int(apart), 1) / (trainer.check_val_every_n_epoch or 1))
    images = min(len(data.val_dataloader()) * data.evaluation_batch_size, len(data.indices("val")))
    return StageWork(math.ceil(steps / per_epoch), steps, validations, images)
