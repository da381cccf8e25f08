"""Options refuse a wrong value when they are made, in one sentence that names it."""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
import pytest
from pydantic import Field

from guidecap.config.schema import Config, CrossEntropyConfig, SelfCriticalConfig, TrainerConfig
from lightning_modules.options import LtgOptions, ModelOptions, Optimisation, StageOptions

BATCHES = "must be 1 or more batches, or a fraction up to 1.0"


@pytest.mark.parametrize(
    ("kind", "name", "value", "rule"),
    [
        (ModelOptions, "hidden", 0, "must be at least 1"),
        (ModelOptions, "hidden", 9000, "can be at most 8,192"),
        (ModelOptions, "hidden", "8", "must be a whole number"),
        (ModelOptions, "hidden", True, "must be a whole number"),
        (ModelOptions, "dropout", 1.0, "must be below 1"),
        (ModelOptions, "init_range", -0.1, "must be at least 0"),
        (ModelOptions, "standardise", "no", "must be True or False"),
        (LtgOptions, "start", "zero", "must be attributes or random"),
        (Optimisation, "learning_rate", math.nan, "must be a finite number"),
        (Optimisation, "optimiser", "lion", "must be adam, adamw, adagrad, sgd, module:Class"),
        (StageOptions, "schedule", "linear", "must be one of constant, cosine, step, plateau"),
        (CrossEntropyConfig, "label_smoothing", -1, "must be at least 0"),
        (SelfCriticalConfig, "batch_size", 0, "must be at least 1"),
        (TrainerConfig, "limit_val_batches", 1.5, BATCHES),
        (TrainerConfig, "limit_val_batches", 0, BATCHES),
        (TrainerConfig, "overfit_batches", 2.5, BATCHES),
        (TrainerConfig, "max_steps", 0, "must be at least 1, or -1 for no limit"),
        (TrainerConfig, "profiler", "fast", "must be one of simple, advanced, pytorch"),
        (Config, "seed", 2**32, "can be at most 4,294,967,295"),
    ],
)
def test_a_wrong_value_is_refused_in_one_sentence(kind, name, value, rule):
    with pytest.raises(ValueError) as refusal:
        kind(**{name: value})
    assert str(refusal.value) == f"{name} {rule}, not {value!r}"


def test_right_values_are_kept_as_they_were_given():
    model = ModelOptions(hidden=np.int64(8), dropout=np.float32(0.25), init_range=1)
    assert (model.hidden, model.dropout, type(model.init_range)) == (8, 0.25, int)
    trainer = TrainerConfig(limit_val_batches=1, limit_train_batches=1.0, fast_dev_run=True, max_steps=3)
    assert (type(trainer.limit_val_batches), type(trainer.limit_train_batches)) == (int, float)


def test_a_users_subclass_is_checked_with_its_own_fields():
    @dataclass
    class Mine(StageOptions):
        heat: Annotated[float, Field(gt=0)] = field(default=2.0, metadata={"stage": "distil"})

    with pytest.raises(ValueError, match="heat must be above 0, not 0"):
        Mine(heat=0)
    with pytest.raises(ValueError, match="epochs must be at least 0"):
        replace(Mine(), epochs=-1)
