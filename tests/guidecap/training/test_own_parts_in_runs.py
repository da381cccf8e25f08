"""A user's frozen, pretrained and added parts, through a run's stages, checkpoints and exports."""

import signal

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

pytest.importorskip("transformers")

from datamodules.karpathy import KarpathyDataModule
from guidecap import load
from guidecap.config.methods import build_module
from guidecap.config.recipes import resolve
from guidecap.runs.checkpoint_files import read_checkpoint
from guidecap.runs.folder import RunFolder
from lightning_modules.review_net import LtgReviewNet
from tests.lightning_modules.own_parts import save_encoder
from tests.processes import Trap, start_training

METHODS = "tests.lightning_modules.own_parts"
STEP = "lightning_modules.base.CaptioningModule.losses"


@pytest.fixture
def headed(quick, tmp_path):
    encoder = save_encoder(tmp_path / "bert")
    decay = "self_critical.weight_decay=0.1"
    return "fc", f"method={METHODS}:Headed", f"options.encoder={encoder}", decay, *quick


def weights(path):
    return read_checkpoint(path)[1]["state_dict"]


def part(weights, name):
    return {key: each for key, each in weights.items() if key.startswith(f"{name}.")}


def test_a_head_trains_and_a_frozen_encoder_is_kept_by_name(guidecap, headed, tmp_path, monkeypatch):
    run, export, tuned = RunFolder(tmp_path / "run"), tmp_path / "export", RunFolder(tmp_path / "tuned")
    for until in ("cross_entropy", "null"):
        outcome = guidecap("train", *headed, f"out={run.path}", f"until={until}")
        assert outcome.code == 0, outcome.err
    model = load(run.path)
    first = build_module(resolve(headed[0], headed[1:]), model.module.shape).state_dict()
    head = part(weights(run.best("cross_entropy")), "head")
    assert not torch.equal(head["head.weight"], first["head.weight"])
    assert_close(part(weights(run.last("self_critical")), "head"), head, rtol=0, atol=0)
    assert_close(part(model.module.state_dict(), "encoder"), part(first, "encoder"), rtol=0, atol=0)

    monkeypatch.chdir(tmp_path)  # An export has only the folder's name.
    assert guidecap("export", run.path, export, "--metrics", "cider").code == 0
    assert_close(load(export, trust_code=True).module.state_dict(), model.module.state_dict(), rtol=0, atol=0)
    outcome = guidecap("train", *headed, f"init={run.path}", f"out={tuned.path}", "until=cross_entropy")
    assert "100% of the weights" in outcome.err
    stored = [load_file(export / "model.safetensors"), *map(weights, tmp_path.rglob("*.ckpt"))]
    assert len(stored) > 5 and all(
        list(part(each, "encoder")) == ["encoder.pretrained:bert"] for each in stored
    )

    save_encoder(tmp_path / "bert", seed=1)
    for command in (
        ("evaluate", run.path, "--metrics", "cider"),
        ("train", tuned.path, "until=null"),
        ("train", *headed, f"init={run.path}", f"out={tmp_path / 'another'}"),
    ):
        outcome = guidecap(*command)
        assert outcome.code == 1 and "trained with different weights in `encoder`" in outcome.err


@pytest.mark.slow
def test_a_head_resumes_exactly_on_two_ranks_though_one_stage_never_uses_it(headed, tmp_path):
    whole, stopped = (RunFolder(tmp_path / name) for name in ("whole", "stopped"))
    start_training(*headed, f"out={whole.path}", ranks=2).succeed()
    start_training(*headed, f"out={stopped.path}", ranks=2, before=Trap(STEP, 2, signal.SIGTERM)).wait()
    assert not stopped.summary("cross_entropy")
    start_training(*headed, f"out={stopped.path}", ranks=2).succeed()
    assert_close(*(weights(run.last("self_critical")) for run in (whole, stopped)), rtol=0, atol=0)
    heads = (
        part(weights(path), "head") for path in (whole.best("cross_entropy"), whole.last("self_critical"))
    )
    assert_close(*heads, rtol=0, atol=0)


def test_a_pretrained_part_that_is_neither_frozen_nor_trained_is_refused(guidecap, headed, tmp_path):
    outcome = guidecap("train", *headed, "options.freeze=false", f"out={tmp_path / 'run'}")
    assert outcome.code == 1 and "`encoder` is pretrained" in outcome.err and not (tmp_path / "run").exists()


def test_a_checkpoint_leaves_out_what_only_later_stages_train(trained):
    run = RunFolder(trained("ltg-review-net"))
    for path in (run.best("attributes"), run.last("attributes")):
        assert list(part(weights(path), "captioner")) == ["captioner.untrained:"]
    early = LtgReviewNet.load_from_checkpoint(run.best("attributes"))
    assert_close(early.attributes.state_dict(), load(run.path).module.attributes.state_dict(), rtol=0, atol=0)
    assert not list(run.path.rglob("previous.ckpt"))


def test_a_borrowed_stage_is_as_small_and_gives_the_same_model(trained):
    source = RunFolder(trained("ltg-review-net"))
    run = RunFolder(trained("ltg-review-net", f"attributes.source={source.path}"))
    for stage in ("attributes", "cross_entropy"):
        assert_close(weights(run.best(stage)), weights(source.best(stage)), rtol=0, atol=0)


def test_a_stage_that_trains_none_of_the_captioner_is_judged_by_its_own_loss(trained):
    run = RunFolder(trained("fc", f"method={METHODS}:Probed"))
    assert run.summary("probe").monitor == "val/loss"
    assert list(part(weights(run.best("cross_entropy")), "probe")) == ["probe.untrained:"]
    module = load(run.path).module
    data = KarpathyDataModule(module.origin.path, vocabulary=module.origin.vocabulary)
    (batch,) = data.val_dataloader()
    error = module.length_error(batch._replace(images=module.preprocess(batch.images)))["error"].value
    assert run.summary("probe").best == pytest.approx(error.item())
    before, after = (load(run.path, stage=stage).module.captioner for stage in ("cross_entropy", "probe"))
    assert_close(before.state_dict(), after.state_dict(), rtol=0, atol=0)
