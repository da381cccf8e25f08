"""`trainer.*` keys mean what they do in Lightning."""

import csv
from pathlib import Path

import pytest
import torch
from pytorch_lightning import Callback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from guidecap.config.recipes import resolve
from guidecap.errors import ExperimentError
from guidecap.runs.metrics_file import read_metrics
from guidecap.training.experiment import train
from guidecap.training.launch.devices import Devices
from lightning_modules.fc import Fc

HERE = "tests.guidecap.training.test_trainer_settings"


class Counter(Callback):
    def __init__(self, by):
        self.by, self.total = by, 0

    def on_train_batch_end(self, trainer, module, *_):
        self.total += self.by

    def on_validation_epoch_end(self, trainer, module):
        module.log("total", float(self.total))

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total = state["total"]


class Positions(Callback):
    def on_train_batch_start(self, trainer, module, batch, _):
        module.log("first_image", float(batch.positions.sum()), batch_size=1)


class TwoRates(Fc):
    def configure_optimizers(self):
        first, *others = (each for each in self.parameters() if each.requires_grad)
        return torch.optim.SGD([{"params": [first], "lr": 0.5}, {"params": others}], lr=0.01)


class Unfinished(Fc):
    stages = ("cross_entropy", "distil", "self_critical")


@pytest.fixture
def run(quick, tmp_path):
    return lambda *more, preset="fc": train(
        resolve(preset, [*quick, "self_critical.epochs=0", f"out={tmp_path}/run", *more])
    )


def logged(folder, name, column=None):
    return [row[column or name] for row in read_metrics(folder.metrics) if name in row]


def optimiser_groups(folder):
    return torch.load(folder.last("cross_entropy"))["optimizer_states"][0]["param_groups"]


@pytest.mark.parametrize(
    ("settings", "validated_at"),
    [
        ("max_epochs=3 max_steps=4", [3, 4]),
        ("max_epochs=2 val_check_interval=2", [2, 5, 6]),
        ("max_epochs=1 val_check_interval=0.34", [1, 2, 3]),
        ("max_epochs=3 check_val_every_n_epoch=2", [6, 9]),
        ("max_epochs=3 check_val_every_n_epoch=null val_check_interval=4", [4, 8, 9]),
        ("max_epochs=2 limit_train_batches=0.7 limit_val_batches=1.0", [2, 4]),
    ],
)
def test_a_stage_validates_when_it_is_told_to_and_at_its_end(run, settings, validated_at):
    settings = [f"trainer.{setting}" for setting in settings.split()]
    folder = run(*settings)
    assert logged(folder, "val/cider", "step") == validated_at
    assert folder.finished("cross_entropy") and folder.summary("cross_entropy").steps == validated_at[-1]
    assert logged(run(*settings), "val/cider", "step") == validated_at


def test_overfitting_repeats_the_same_batches(run):
    more = ("trainer.max_epochs=3", "trainer.log_every_n_steps=1", f"trainer.callbacks={HERE}:Positions")
    seen = logged(run("trainer.overfit_batches=2", *more), "first_image")
    assert seen == seen[:2] * 3 and seen[0] != seen[1]


def test_a_fast_dev_run_tries_every_stage_and_saves_nothing(guidecap, quick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = guidecap("train", "updown-ltg-hsg", *quick, "trainer.fast_dev_run=true")
    assert outcome.code == 0, outcome.err
    assert all(f"{stage} epoch" in outcome.err for stage in ("attributes", "teacher", "self_critical"))
    assert not list(tmp_path.iterdir())


def test_a_users_callback_takes_arguments_logs_and_resumes(run, tmp_path):
    (tmp_path / "mine.yaml").write_text(
        f"preset: fc\ntrainer:\n  callbacks:\n    - {HERE}:Counter:\n        by: 10"
    )
    run(preset=str(tmp_path / "mine.yaml"))
    assert logged(run("trainer.max_epochs=2", preset=str(tmp_path / "mine.yaml")), "total") == [30, 60]


def test_tensorboard_gets_what_metrics_csv_does(run):
    folder = run("trainer.logger=tensorboard", "trainer.log_every_n_steps=1")
    events = EventAccumulator(str(folder.path / "tensorboard/cross_entropy")).Reload()
    for name in ("train/loss", "val/loss"):
        assert [event.value for event in events.Scalars(name)] == pytest.approx(
            logged(folder, name), rel=1e-5
        )


def test_any_lightning_logger_can_be_added(run):
    folder = run("trainer.logger={'pytorch_lightning.loggers:CSVLogger': {name: mine}}")
    rows = csv.DictReader(Path(folder.path, "mine/cross_entropy/metrics.csv").read_text().splitlines())
    assert [float(row["val/loss"]) for row in rows if row["val/loss"]] == pytest.approx(
        logged(folder, "val/loss")
    )


def test_a_schedule_scales_each_groups_own_rate(run):
    settings = [
        "cross_entropy.schedule=step",
        "cross_entropy.decay_epochs=1",
        "cross_entropy.decay_factor=0.5",
    ]
    settings += [f"method={HERE}:TwoRates", "cross_entropy.warmup_epochs=0"]
    run(*settings, "trainer.max_epochs=2")
    assert [group["lr"] for group in optimiser_groups(run(*settings, "trainer.max_epochs=3"))] == [
        0.125,
        0.0025,
    ]


@pytest.mark.parametrize(
    ("optimiser", "has"),
    [
        ("{sgd: {momentum: 0.9}}", {"momentum": 0.9, "nesterov": False}),
        ("torch.optim:RMSprop", {"alpha": 0.99}),
    ],
)
def test_other_optimisers(run, optimiser, has):
    assert optimiser_groups(run(f"cross_entropy.optimiser={optimiser}"))[0].items() >= has.items()


def test_a_strategy_is_passed_on():
    trainer = resolve(
        "fc", ["trainer.strategy=ddp_find_unused_parameters_true", "trainer.accelerator=cpu"]
    ).trainer
    assert Devices.of(trainer).trainer_arguments()["strategy"]._ddp_kwargs["find_unused_parameters"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("trainer.logger=pathlib:Path", "is not a Lightning Logger"),
        ("trainer.logger=mlflow", "must be tensorboard, module:Class"),
        (f"trainer.callbacks={HERE}:Counter", "cannot be made: .*by"),
        ("cross_entropy.optimiser={sgd: {momentom: 1}}", "momentom"),
        ("trainer.limit_val_batches=1.5", "a fraction up to 1.0"),
        ("trainer.callbacks=pytorch_lightning.callbacks:WeightAveraging", "Use STAGE.ema"),
        (f"method={HERE}:Unfinished", "has no distil_terms"),
    ],
)
def test_a_mistake_is_refused_before_a_run_is_made(run, tmp_path, setting, message):
    with pytest.raises(ExperimentError, match=message):
        run(setting)
    assert not list(tmp_path.iterdir())


def test_a_progress_bar_is_a_callback_like_any_other(run, capsys):
    run("trainer.callbacks=pytorch_lightning.callbacks:TQDMProgressBar")
    assert "Epoch 0" in capsys.readouterr().out


class Flags(Callback):
    def on_validation_epoch_end(self, trainer, module):
        module.log("deterministic", float(torch.are_deterministic_algorithms_enabled()))


def test_deterministic_lasts_as_long_as_the_run(run):
    folder = run("trainer.deterministic=true", f"trainer.callbacks={HERE}:Flags")
    assert logged(folder, "deterministic") == [1] and not torch.are_deterministic_algorithms_enabled()
