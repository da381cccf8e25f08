"""Two real gloo processes give what one process gives."""

import os
import re
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from pytorch_lightning import Trainer

from datamodules.karpathy import KarpathyDataModule
from guidecap.config.methods import build_module, stages_of
from guidecap.config.recipes import resolve
from guidecap.runs.checkpoint_files import read_checkpoint
from guidecap.runs.folder import RunFolder
from guidecap.runs.metrics_file import read_metrics
from lightning_modules.base import CaptioningModule
from lightning_modules.options import DataShape
from lightning_modules.self_critical import SelfCritical
from tests.lightning_modules.generated import FROM_SCRATCH
from tests.processes import Job, Trap, start_training

STEP = "lightning_modules.base.CaptioningModule.losses"
QUICK_METHODS = ("ltg-review-net", "updown-ltg-hsg")  # Between them, every stage and nearly every block.
EVERY_METHOD = [
    pytest.param(name, marks=() if name in QUICK_METHODS else pytest.mark.slow)
    for name in FROM_SCRATCH
    if name not in ("transformer", "ltg-transformer")  # They have no block or stage that the others lack.
]
EVERY_STAGE = ("self_critical.epochs=1", "self_critical.samples=2")


def save_gradients(folder):
    """Also gives every image the same random numbers, so its samples do not depend on its rank."""
    sample = SelfCritical.sample

    def sample_alike(self, reading, max_length):
        rows = self.samples + (self.baseline == "greedy")
        table = torch.rand(rows, max_length, generator=torch.Generator().manual_seed(0))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch, "rand", lambda *_, **__: table.repeat(len(reading.state[0]), 1))
            return sample(self, reading, max_length)

    def save(module, _optimiser):
        gradients = {name: weight.grad for name, weight in module.named_parameters() if weight.requires_grad}
        torch.save(gradients, folder / f"{module.stage}-{module.global_step}-{module.global_rank}")

    folder.mkdir(exist_ok=True)
    SelfCritical.sample, CaptioningModule.on_before_optimizer_step = sample_alike, save


@pytest.mark.parametrize("preset", EVERY_METHOD)
def test_a_two_rank_step_equals_the_one_rank_step(preset, quick, tmp_path):
    # With no learning, every step of both runs starts from the same weights. 15 images split unevenly.
    settings = [*quick, *EVERY_STAGE, "model.dropout=0", "aoa.dropout=0", "trainer.limit_train_batches=2"]
    stages = stages_of(resolve(preset, settings))
    settings += [f"{stage}.{setting}" for stage in stages for setting in ("learning_rate=0", "batch_size=15")]
    for ranks in (1, 2):
        before = partial(save_gradients, tmp_path / str(ranks))
        start_training(preset, *settings, f"out={tmp_path}/run{ranks}", ranks=ranks, before=before).succeed()
    steps = [f"{stage}-{step}" for stage in stages for step in (0, 1)]
    for step in steps:
        alone = torch.load(tmp_path / "1" / f"{step}-0")
        largest = max(gradient.abs().max().item() for gradient in alone.values())
        assert largest > 0
        for rank in (0, 1):
            shared = torch.load(tmp_path / "2" / f"{step}-{rank}")
            torch.testing.assert_close(shared, alone, rtol=1e-4, atol=1e-5 * largest)
    one, two = (read_metrics(RunFolder(tmp_path / name).metrics) for name in ("run1", "run2"))
    for ours, theirs in zip(one, two, strict=True):
        ignored = {"stage": 0, "train/images_per_second": 0}
        assert theirs | ignored == pytest.approx(ours | ignored, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("preset", [each for each in EVERY_METHOD if each.values[0] not in ("att2in", "aoa")])
def test_every_stage_runs_on_two_ranks_in_mixed_precision(preset, precision, quick, tmp_path):
    settings = [*quick, *EVERY_STAGE, f"trainer.precision={precision}", "trainer.limit_train_batches=2"]
    start_training(preset, *settings, f"out={tmp_path}", ranks=2).succeed()
    folder = RunFolder(tmp_path)
    assert all(map(folder.finished, folder.record().stages))
    assert ("MixedPrecision" in read_checkpoint(folder.last("self_critical"))[1]) == (precision == "16-mixed")


def score(settings, checkpoint, ranks, path):
    config = resolve("fc", settings)
    data = KarpathyDataModule(config.data, evaluation_batch_size=4, min_count=2, max_length=16)
    module = build_module(config, DataShape.of(data))
    module.load_state_dict(read_checkpoint(checkpoint)[1]["state_dict"])
    trainer = Trainer(accelerator="cpu", devices=ranks, use_distributed_sampler=False, logger=False)
    scores = trainer.validate(module, data)[0] | trainer.test(module, data)[0]
    torch.save(scores, f"{path}-{trainer.global_rank}")


def test_scores_are_those_of_one_process_when_the_split_does_not_divide(trained, quick, tmp_path):
    checkpoint = RunFolder(trained("fc", "trainer.max_epochs=8", "until=cross_entropy")).best("cross_entropy")
    for ranks in (1, 2):  # Ten images in three batches.
        Job(score, quick, checkpoint, ranks, tmp_path / str(ranks), ranks=ranks).succeed()
    alone = torch.load(tmp_path / "1-0")
    assert set(alone) == {"val/loss", "val/cider", "val/saturated_gates", "test/loss", "test/cider"}
    assert all(alone.values())
    assert torch.load(tmp_path / "2-0") == torch.load(tmp_path / "2-1") == pytest.approx(alone, rel=1e-6)


def poison(_module, batch):
    batch.images.pooled[0] = torch.nan


def crash(*_):
    raise RuntimeError("This rank broke.")


@pytest.mark.parametrize(("action", "message"), [(poison, "cross_entropy diverged"), (crash, "rank broke")])
@pytest.mark.parametrize("ranks", [1, 2])
def test_trouble_on_one_rank_ends_the_job_and_keeps_the_checkpoint(action, message, ranks, quick, tmp_path):
    command = ("fc", *quick, f"out={tmp_path}", "trainer.max_epochs=2", "checkpoint.minutes=0")
    job = start_training(*command, ranks=ranks, before=Trap(STEP, 5, action, ranks - 1)).wait()
    assert all(job.codes) and message in job.log
    content = read_checkpoint(RunFolder(tmp_path).last("cross_entropy"))[1]
    assert content["global_step"] == 4
    assert all(weight.isfinite().all() for weight in content["state_dict"].values())


@pytest.mark.slow
def test_the_installed_command_starts_its_own_ranks_and_saves_on_ctrl_c(installed, quick, tmp_path):
    arguments = ["train", "updown-ltg-hsg", *quick, "trainer.accelerator=cpu", "trainer.devices=2"]
    arguments += ["trainer.max_epochs=3", "loader.workers=1"]
    command = [Path(sys.executable).with_name("guidecap"), *arguments, f"out={tmp_path / 'stopped'}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        next(line for line in process.stderr if re.match("cross_entropy epoch 1/3: val", line))
        os.killpg(process.pid, signal.SIGINT)  # A terminal signals every rank and loader worker.
        log = process.stderr.read()
    assert process.returncode == 130 and "Traceback" not in log, log
    for out in ("stopped", "whole"):
        done = installed(*arguments, f"out={tmp_path / out}")
        assert done.code == 0 and "Traceback" not in done.err, done.err
    stopped, whole = (RunFolder(tmp_path / out).last("self_critical") for out in ("stopped", "whole"))
    weights = [read_checkpoint(path)[1]["state_dict"] for path in (stopped, whole)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
