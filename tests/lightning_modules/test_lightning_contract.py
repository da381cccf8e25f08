"""What a Lightning user expects of any LightningModule."""

import json
from dataclasses import replace

import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import WeightAveraging
from pytorch_lightning.tuner import Tuner
from torch.testing import assert_close
from torch.utils.data import DataLoader

from datamodules.karpathy import KarpathyDataModule
from guidecap import load
from guidecap.config.declarations import method_class
from guidecap.config.methods import build_module
from guidecap.config.recipes import resolve
from guidecap.evaluation.captioning import evaluate
from lightning_modules.fc import FcHsg
from lightning_modules.options import DataShape, ModelOptions
from lightning_modules.updown import UpDown, UpDownHsg
from tests.lightning_modules.generated import FROM_SCRATCH

pytestmark = pytest.mark.filterwarnings("ignore::pytorch_lightning.utilities.warnings.PossibleUserWarning")

MODEL = ModelOptions(embedding=12, hidden=16, attention=8, init_range=1, standardise=True)
QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}


@pytest.fixture
def data(scenes_data):
    torch.manual_seed(0)
    return KarpathyDataModule(scenes_data, batch_size=16, evaluation_batch_size=4, min_count=1, max_length=10)


@pytest.mark.parametrize("method", FROM_SCRATCH)
def test_every_method_loads_from_its_checkpoint_alone(method, data, quick, tmp_path):
    module, trainer = build_module(resolve(method, quick), DataShape.of(data)), Trainer(**QUIET)
    captions = trainer.predict(module, datamodule=data)
    trainer.save_checkpoint(tmp_path / "own.ckpt")
    loaded = method_class(method).load_from_checkpoint(tmp_path / "own.ckpt")
    assert_close(loaded.state_dict(), module.state_dict(), rtol=0, atol=0)
    assert loaded.hparams == module.hparams and loaded.hparams.model["hidden"] == 16
    assert Trainer(**QUIET).predict(loaded, datamodule=data) == captions


def test_a_runs_checkpoint_loads_and_predicts_what_evaluate_does(trained, scenes_data):
    run = trained("fc-hsg")
    module = FcHsg.load_from_checkpoint(run / "self_critical/best.ckpt")
    assert module.hparams.hsg["embedding"] == 8
    data = KarpathyDataModule(scenes_data, min_count=module.origin.min_count)
    (captions,) = Trainer(**QUIET).predict(module, datamodule=data)
    assert captions == list(evaluate([run], metrics=["cider"]).predictions.values())


def test_the_commands_take_a_checkpoint_of_the_users_own_trainer(guidecap, data, scenes_data, tmp_path):
    module, trainer = (
        UpDown(DataShape.of(data), MODEL),
        Trainer(max_epochs=1, default_root_dir=tmp_path, **QUIET),
    )
    trainer.fit(module, datamodule=data)
    checkpoint = trainer.checkpoint_callback.best_model_path
    captions = [caption for batch in trainer.predict(module, datamodule=data) for caption in batch]
    assert len(captions) == 10 and len(set(captions)) > 1

    outcome = guidecap("evaluate", checkpoint, "--metrics", "cider", "--predictions", tmp_path / "out.json")
    assert outcome.code == 0, outcome.err
    assert [row["caption"] for row in json.loads((tmp_path / "out.json").read_text())] == captions
    picture = scenes_data.parent / "images" / data.dataset.images[data.dataset.indices("test")[0]].file
    assert load(checkpoint).caption(picture) == captions[0]
    assert guidecap("caption", checkpoint, picture).out == f"{picture}\t{captions[0]}\n"


def test_plain_dataloaders_train_and_score_as_the_datamodule_does(data):
    def fit(**loaders):
        torch.manual_seed(0)
        trainer = Trainer(max_epochs=1, enable_checkpointing=False, **QUIET)
        trainer.fit(UpDown(DataShape.of(data), MODEL), **loaders)
        return trainer.callback_metrics

    training, validation = (
        DataLoader(list(loader), batch_size=None, generator=torch.Generator())
        for loader in (data.train_dataloader(), data.val_dataloader())
    )
    plain = fit(train_dataloaders=training, val_dataloaders=validation)
    assert "val/cider" in plain
    assert_close(plain, fit(datamodule=data))


def test_another_vocabulary_is_refused(data, scenes_data):
    other = KarpathyDataModule(scenes_data, min_count=30)
    with pytest.raises(ValueError, match="vocabulary is not the one"):
        Trainer(**QUIET).validate(UpDown(DataShape.of(data), MODEL), datamodule=other)


def test_features_of_another_width_are_refused(data):
    module = UpDown(replace(DataShape.of(data), region_width=7), MODEL)
    with pytest.raises(ValueError, match="this module reads 7"):
        Trainer(**QUIET).predict(module, datamodule=data)


def test_another_methods_checkpoint_is_named(data, tmp_path):
    trainer = Trainer(**QUIET)
    trainer.validate(UpDown(DataShape.of(data), MODEL), datamodule=data)
    trainer.save_checkpoint(tmp_path / "plain.ckpt")
    with pytest.raises(TypeError, match="method is updown"):
        UpDownHsg.load_from_checkpoint(tmp_path / "plain.ckpt")


def test_a_module_is_fitted_after_it_is_validated_and_its_weights_can_be_averaged(data):
    module = UpDown(DataShape.of(data), replace(MODEL, standardise=False))  # A fit would rescale inputs.
    trainer = Trainer(
        max_epochs=1, enable_checkpointing=False, callbacks=[WeightAveraging(use_buffers=False)], **QUIET
    )
    (before,) = Trainer(**QUIET).validate(module, datamodule=data, verbose=False)
    trainer.fit(module, datamodule=data)
    assert trainer.callback_metrics["val/loss"] < before["val/loss"]


def test_a_loaded_model_says_how_to_train_it_further(trained, data):
    with pytest.raises(RuntimeError, match="Call start_stage"):
        Trainer(**QUIET).fit(load(trained("fc")).module, datamodule=data)


def test_a_checkpoints_path_may_begin_at_home(trained, monkeypatch):
    monkeypatch.setenv("HOME", str(trained("fc-hsg")))
    assert FcHsg.load_from_checkpoint("~/self_critical/best.ckpt").hparams.hsg["embedding"] == 8


def test_the_rate_that_lr_find_suggests_is_the_one_that_trains(data, tmp_path):
    module = UpDown(DataShape.of(data), MODEL)
    trainer = Trainer(default_root_dir=tmp_path, max_epochs=5, limit_val_batches=1, **QUIET)
    rate = Tuner(trainer).lr_find(module, datamodule=data, num_training=15).suggestion()
    trainer = Trainer(default_root_dir=tmp_path, max_steps=1, limit_val_batches=1, **QUIET)
    trainer.fit(module, datamodule=data)
    assert trainer.optimizers[0].param_groups[0]["lr"] == rate != 5e-4
