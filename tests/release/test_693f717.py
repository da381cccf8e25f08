"""What commit 693f717 stored and documented still works, with the defaults that it was trained with."""

import json
import runpy
import shutil
from pathlib import Path

import pytest
import torch
import xxhash
from pytorch_lightning import Trainer

from datamodules.karpathy import KarpathyDataModule
from lightning_modules.options import DataShape, LtgOptions, ModelOptions, ReviewOptions
from lightning_modules.review_net import LtgReviewNet
from tests.release.stored import assert_still_says, checkpoints, logged, rows

ARCHIVE = "693f717.tar.xz"
BEST = "runs/whole/cross_entropy/best.ckpt"
UPGRADE_STEPS = ["ltg.start=random", "model.init_range=0.1"]
UPGRADE_STEPS += ["cross_entropy.optimiser=adagrad", "attributes.epochs=10"]
pytestmark = pytest.mark.filterwarnings("ignore::pytorch_lightning.utilities.warnings.PossibleUserWarning")


def test_a_finished_run_stays_finished(succeed, commands):
    before = checkpoints("runs/whole")
    succeed(*commands["train"], "out=runs/whole")
    succeed("train", "runs/whole")
    assert checkpoints("runs/whole") == before


@pytest.mark.parametrize("by_folder", [False, True])
def test_a_stopped_run_ends_as_the_whole_one_did(succeed, commands, by_folder):
    command = ["train", "runs/stopped"] if by_folder else [*commands["train"], "out=runs/stopped"]
    succeed(*command)
    succeed(*command)  # Its files are now today's, and it is still the same run.
    now, then = (
        torch.load(f"runs/{run}/cross_entropy/last.ckpt")["state_dict"] for run in ("stopped", "whole")
    )
    torch.testing.assert_close(now, then, rtol=1e-3, atol=1e-3)


def test_a_run_that_is_named_by_its_settings_is_found_again(succeed, commands):
    record = json.loads(Path("runs/whole/run.json").read_text())
    settings = json.dumps(record["settings"] | {"data": record["data"]}, sort_keys=True)
    Path("runs/whole").rename(f"runs/{xxhash.xxh3_64_hexdigest(settings.encode())[:8]}")
    before = checkpoints("runs")
    succeed(*commands["train"], "out=runs/{id}")
    assert checkpoints("runs") == before


def test_the_changelogs_upgrade_steps_train_the_same_model(succeed, commands):
    succeed(*commands["train"], *UPGRADE_STEPS, "out=runs/again", "cross_entropy.epochs=1")
    now, then = (logged(f"runs/{run}", "val/loss", "cross_entropy")[0] for run in ("again", "whole"))
    assert now == pytest.approx(then, rel=1e-4)


@pytest.mark.parametrize("name", ["evaluate", "evaluate-export", "caption-export"])
def test_its_models_write_the_same_captions(succeed, commands, name):
    shutil.rmtree("runs/whole/evaluations")
    now = json.loads(succeed(*commands["printed"][name], "--json"))
    assert_still_says(now, json.loads(Path(f"outputs/{name}.json").read_text()))


def test_its_guide_is_read_as_it_was_trained_in_anyones_trainer():
    data = KarpathyDataModule("data", max_length=30, tokenizer="letters")
    built = LtgReviewNet(DataShape.of(data), ModelOptions(8, 6, 4), ReviewOptions(steps=2), LtgOptions())
    trainer = Trainer(
        accelerator="cpu", logger=False, enable_progress_bar=False, use_distributed_sampler=False
    )
    for module, path in ((LtgReviewNet.load_from_checkpoint(BEST), None), (built, BEST)):
        (found,) = trainer.validate(module, datamodule=data, ckpt_path=path, verbose=False)
        assert any(
            found["val/loss"] == pytest.approx(each, rel=1e-4) for each in logged("runs/whole", "val/loss")
        )
        assert module.hparams.ltg["start"] == "random"


def test_a_fine_tuned_model_keeps_the_kind_of_its_guide(succeed, commands):
    succeed(
        *commands["train"], "init=exported", "out=runs/tuned", "attributes.epochs=0", "trainer.max_steps=1"
    )
    start = logged("runs/tuned", "val/loss", "cross_entropy")[0]
    assert any(start == pytest.approx(each, rel=1e-4) for each in logged("runs/whole", "val/loss"))


@pytest.mark.parametrize("flags", [[], ["--tables-only"]])
def test_its_records_stand_in_for_their_runs(succeed, commands, flags):
    table = rows("study/study.csv")
    succeed(*commands["study"], *flags)
    assert rows("study/study.csv") == table
    assert not list(Path("study").rglob("*.ckpt"))


def test_its_manuals_methods_train(succeed):
    shutil.copytree("examples", ".", dirs_exist_ok=True)
    brief = ["data=data", "size=tiny", "trainer.max_epochs=1", "wandb.mode=disabled"]
    succeed("train", "focused.yaml", *brief, "out=focused-run", "self_critical.reward=rewards:short_cider")
    succeed("train", "fc-hsg", "method=distilled:Distilled", *brief, "out=distilled-run")
    assert logged("focused-run", "train/spread") and logged("distilled-run", "train/soft_words")


@pytest.mark.slow
def test_its_manuals_python_runs(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    shutil.copytree("data", "data/mine")
    assert runpy.run_path("examples/adding-a-method.py")["module"].monitor == ("val/cider", "max")
    shutil.rmtree("data")
    shutil.copy("images/test-0060.png", "photo.jpg")
    assert runpy.run_path("examples/python.py")["scores"]["CIDEr"] > 0
