import pytest
import torch

from callbacks.schedule import LearningRateSchedule, Schedule
from guidecap.runs.folder import RunFolder
from guidecap.runs.metrics_file import read_metrics

STEPS_PER_EPOCH, STEPS = 5, 30


def factors(**options):
    schedule = LearningRateSchedule(Schedule(**options))
    return [schedule.factor(step, STEPS_PER_EPOCH, STEPS) for step in range(STEPS)]


def torch_factors(kind, steps, **options):
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1)
    scheduler, rates = kind(optimiser, **options), []
    for _ in range(steps):
        rates += scheduler.get_last_lr()
        optimiser.step()
        scheduler.step()
    return rates


def test_cosine_follows_a_linear_warm_up():
    cosine = torch_factors(torch.optim.lr_scheduler.CosineAnnealingLR, 26, T_max=26)
    assert factors(schedule="cosine", warmup_epochs=0.8) == pytest.approx([0.25, 0.5, 0.75, 1, *cosine])


def test_step_decays_every_few_epochs():
    expected = torch_factors(torch.optim.lr_scheduler.StepLR, 30, step_size=10, gamma=0.5)
    assert factors(schedule="step", decay_epochs=2, decay_factor=0.5) == pytest.approx(expected)


def test_plateau_decays_when_validation_stalls(trained):
    settings = {"schedule": "plateau", "learning_rate": 1e-30, "warmup_epochs": 0, "decay_epochs": 2}
    settings = [f"cross_entropy.{key}={value}" for key, value in settings.items()]
    run = RunFolder(trained("soft-attention", "trainer.max_epochs=6", *settings))
    rows = [row for row in read_metrics(run.metrics) if "train/loss" in row]
    rates = {row["epoch"]: row["train/learning_rate"] / 1e-30 for row in rows}
    assert rates == pytest.approx({1: 1, 2: 1, 3: 1, 4: 0.8, 5: 0.8, 6: 0.64})
