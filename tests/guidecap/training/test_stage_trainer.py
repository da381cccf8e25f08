import gc
import os
import weakref

import pytest
from pytorch_lightning import Callback

from datamodules.dataset import Dataset
from guidecap.config.recipes import resolve
from guidecap.errors import ExperimentError
from guidecap.runs.metrics_file import read_metrics
from guidecap.training.experiment import train

HERE = "tests.guidecap.training.test_stage_trainer"


@pytest.fixture
def run(quick, tmp_path):
    return lambda *more, preset="fc", out="run": train(
        resolve(preset, [*quick, "self_critical.epochs=0", f"out={tmp_path / out}", *more])
    )


def monitoring(name, kind="EarlyStopping", more="", others=""):
    return f"trainer.callbacks=[{{'pytorch_lightning.callbacks:{kind}': {{monitor: {name}{more}}}}}{others}]"


def logged(folder, name):
    return [row[name] for row in read_metrics(folder.metrics) if name in row]


class Own(Callback):
    def on_train_epoch_end(self, trainer, module):
        module.log("own", 1.0)


class Litter(Callback):
    """Leaves garbage before each loader starts, which notes the process that collects it."""

    def __init__(self, file):
        self.file = file

    def setup(self, trainer, *_, **__):
        garbage = Callback()
        garbage.cycle = garbage
        weakref.finalize(garbage, self.note)

    on_train_batch_end = setup

    def note(self):
        with open(self.file, "a") as file:  # noqa: PTH123
            print(os.getpid(), file=file)


def test_a_loader_worker_collects_none_of_its_parents_garbage(run, tmp_path, monkeypatch):
    parent, features = os.getpid(), Dataset.features

    def collecting(self, index):
        if os.getpid() != parent:
            gc.collect(0)
        return features(self, index)

    monkeypatch.setattr(Dataset, "features", collecting)
    gc.disable()
    try:
        run("loader.workers=1", f"trainer.callbacks=[{{'{HERE}:Litter': {{file: {tmp_path}/collectors}}}}]")
    finally:
        gc.enable()
    gc.collect()
    assert set((tmp_path / "collectors").read_text().split()) == {str(parent)}


@pytest.mark.parametrize(
    ("preset", "kind", "name", "message"),
    [
        ("fc", "EarlyStopping", "val_loss", "cross_entropy stage .* train/loss, .*val/cider, .*val/loss"),
        ("fc", "ModelCheckpoint", "val/cidr", "ModelCheckpoint monitors val/cidr"),
        ("ltg-soft-attention", "EarlyStopping", "val/cider", "attributes stage .*strict: false"),
    ],
)
def test_a_name_that_is_not_logged_is_refused_after_one_batch(run, tmp_path, preset, kind, name, message):
    with pytest.raises(ExperimentError, match=message):
        run(monitoring(name, kind), "trainer.log_every_n_steps=2", preset=preset)
    assert not read_metrics(tmp_path / "run/metrics.csv")


def test_looking_for_a_name_changes_no_result(run):
    plain, watched = run(out="plain"), run(monitoring("val/loss"))
    for name in ("train/loss", "val/loss", "val/cider"):
        assert logged(watched, name) == logged(plain, name) != []


def test_a_users_own_code_has_until_the_name_is_read(run):
    assert run(monitoring("own", others=f", '{HERE}:Own'")).finished("cross_entropy")
    with pytest.raises(ExperimentError, match=r"monitors mine.* It logs own, train/loss"):
        run(monitoring("mine", others=f", '{HERE}:Own'"), out="other")


def test_early_stopping_waits_for_a_validation(run):
    stopping = monitoring("val/loss", more=", stopping_threshold: 1000")
    folder = run(stopping, "trainer.max_epochs=4", "trainer.check_val_every_n_epoch=2")
    assert folder.summary("cross_entropy").epochs == 2
