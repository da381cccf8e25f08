"""`init=`: a run that starts from a trained model."""

import json
import shutil

import pytest
import torch
from torch.testing import assert_close

import guidecap as api
from datamodules.preparation.pipeline import prepare
from guidecap.config.recipes import resolve
from guidecap.runs.folder import RunFolder
from guidecap.runs.inheritance import with_inherited_network
from guidecap.runs.metrics_file import read_metrics
from guidecap.training.plan import Plan
from tests.processes import Trap, start_training

SHORT = ("size=tiny", "trainer.max_epochs=1", "wandb.mode=disabled")


@pytest.fixture(scope="module")
def other_data(scenes_data, tmp_path_factory):
    """The same pictures. "red" has become "crimson", and a new word is the most frequent."""
    folder = tmp_path_factory.mktemp("other")
    content = json.loads((scenes_data.parent / "captions.json").read_text())
    for image in content["images"]:
        texts = [each["raw"].replace("red", "crimson") for each in image["sentences"]]
        image["sentences"] = [{"raw": f"lo lo lo {text}"} for text in texts]
    (folder / "captions.json").write_text(json.dumps(content))
    images = scenes_data.parent / "images"
    prepare(folder / "data", captions=[folder / "captions.json"], images=images, backbone="pixels", grid=2)
    return folder / "data"


def started(preset, source, data, tmp_path, *more):
    settings = [*SHORT, f"init={source}", f"data={data}", f"out={tmp_path}/run", *more]
    return Plan(resolve(preset, settings)).build_module().eval()


@pytest.mark.parametrize("preset", ["updown", "ltg-review-net", "updown-ltg-hsg"])
def test_on_its_own_dataset_a_module_starts_as_its_source_ended(trained, scenes_data, tmp_path, preset):
    module = started(preset, trained(preset), scenes_data, tmp_path)
    assert_close(module.state_dict(), api.load(trained(preset)).module.state_dict(), rtol=0, atol=0)


def test_words_and_frequent_words_are_matched_by_their_text(trained, other_data, tmp_path, caplog):
    caplog.set_level("INFO", "guidecap")
    source = trained("ltg-soft-attention", "ltg.words=12")
    old, new = api.load(source).module, started("ltg-soft-attention", source, other_data, tmp_path)
    before, after = old.origin.words, new.origin.words
    assert set(after) == {*before, "lo", "crimson"} and after[0] == "lo"
    assert "Newly initialised: 2 words" in caplog.text

    there, here = ([0, 1, *(2 + words.index(word) for word in before)] for words in (before, after))
    assert torch.equal(new.captioner.decoder.embed.weight[here], old.captioner.decoder.embed.weight[there])
    hidden = torch.randn(3, 16)
    assert_close(
        new.captioner.decoder.logits(hidden)[:, here], old.captioner.decoder.logits(hidden)[:, there]
    )

    shared = [word for word in before[:12] if word in after[:12]]
    there, here = ([words.index(word) for word in shared] for words in (before, after))
    assert 5 < len(shared) < 12 and here != there
    assert torch.equal(new.attributes.weight[:, here], old.attributes.weight[:, there])
    mixing = [module.captioner.guide.from_attributes.weight for module in (new, old)]
    assert torch.equal(mixing[0][here][:, here], mixing[1][there][:, there])
    assert not new.captioner.embed_guide.weight[:, 0].any()


def test_a_control_starts_its_methods_teacher_and_student(guidecap, trained, scenes_data, tmp_path):
    control = api.load(trained("updown")).module.captioner.decoder.state_dict()
    module = started("updown-hsg", trained("updown"), scenes_data, tmp_path)
    for captioner in (module.captioner, module.teacher.captioner):
        assert_close(captioner.decoder.state_dict(), control, rtol=0, atol=0)
    command = ["train", "updown-hsg", *SHORT, f"init={trained('updown')}", f"data={scenes_data}"]
    assert "has not trained it" in guidecap(*command, f"out={tmp_path}/run", "teacher.epochs=0").err
    outcome = guidecap(*command, f"out={tmp_path}/run")
    assert outcome.code == 0 and "teacher.encoder" in outcome.err, outcome.err


def test_a_trained_student_is_not_replaced_by_its_teacher(trained, scenes_data, tmp_path):
    module = started("fc-hsg", trained("fc-hsg"), scenes_data, tmp_path)
    module.start_stage("transformation")
    student = api.load(trained("fc-hsg")).module.captioner.state_dict()
    assert_close(module.captioner.state_dict(), student, rtol=0, atol=0)


def test_a_fine_tuning_skips_stages_and_outlives_its_source(guidecap, trained, other_data, tmp_path):
    source = shutil.copytree(trained("fc-hsg"), tmp_path / "source")
    command = [
        "fc-hsg",
        *SHORT,
        f"init={source}",
        f"data={other_data}",
        "teacher.epochs=0",
        "transformation.epochs=0",
    ]
    whole, stopped = RunFolder(tmp_path / "whole"), RunFolder(tmp_path / "stopped")
    start_training(*command, f"out={whole.path}").succeed()
    trap = Trap("lightning_modules.base.CaptioningModule.losses", 2, 15)
    assert start_training(*command, f"out={stopped.path}", before=trap).wait().codes == [75]
    shutil.rmtree(source)
    start_training(stopped.path).succeed()
    assert_close(*(api.load(run.path).module.state_dict() for run in (whole, stopped)), rtol=0, atol=0)

    record = whole.record()
    assert record.stages == ["cross_entropy", "self_critical"] and read_metrics(whole.metrics)[0]["step"] == 0
    assert record.settings["init"] == str(source) and record.settings["model.hidden"] == 16
    assert record.digests["init"] == stopped.record().digests["init"]
    assert "init: " in guidecap("train", whole.path, f"init={trained('fc-hsg')}").err
    assert guidecap("diagnose", whole.path).code == 0


def test_other_features_and_other_widths_are_refused(guidecap, trained, scenes_data, tmp_path):
    captions, images = scenes_data.parent / "captions.json", scenes_data.parent / "images"
    prepare(tmp_path / "finer", captions=[captions], images=images, backbone="pixels", grid=3)
    command = ["train", "fc", *SHORT, f"init={trained('fc')}", f"out={tmp_path}/run"]
    refusal = guidecap(*command, f"data={tmp_path}/finer").err
    assert "does not fit init=" in refusal and "pixels with grid=3" in refusal
    assert (
        "model.hidden: 16 there, 32 here" in guidecap(*command, f"data={scenes_data}", "model.hidden=32").err
    )
    assert not (tmp_path / "run").exists()


def test_a_folder_is_not_named_for_a_width_that_the_source_replaces(guidecap, trained, scenes_data, tmp_path):
    out = f"out={tmp_path}/{{model.hidden}}"
    command = ["train", "fc", *SHORT, f"init={trained('fc')}", f"data={scenes_data}", out, "--dry-run"]
    assert "Add model.hidden=16 to the command." in guidecap(*command).err
    assert f"out: {tmp_path}/16" in guidecap(*command, "model.hidden=16").out


@pytest.mark.parametrize(
    ("preset", "stage", "more"),
    [("ltg-soft-attention", "attributes", ()), ("fc-hsg", "transformation", ("cross_entropy.ema=0.9",))],
)
def test_the_same_network_is_never_worse_than_its_source(trained, preset, stage, more):
    source = trained(preset, "trainer.max_epochs=3", "model.init_range=1")
    ruinous = [f"{stage}.learning_rate=5", "cross_entropy.learning_rate=5", "self_critical.epochs=1", *more]
    run = RunFolder(trained(preset, f"init={source}", *ruinous))
    before, after = (api.evaluate(each, split="val", beam=1, metrics="cider") for each in (source, run.path))
    start = next(row for row in read_metrics(run.metrics) if "val/cider" in row)
    assert start["val/cider"] == pytest.approx(
        RunFolder(source).summary(RunFolder(source).record().stages[-1]).best
    )
    assert run.summary("self_critical").best >= start["val/cider"] > 0 and after["CIDEr"] >= before["CIDEr"]


def test_a_run_takes_its_sources_tokenizer_and_only_a_guided_sources_kind_of_guide(quick, trained):
    source = f"init={trained('mil-soft-attention', 'captions.tokenizer=letters')}"
    config = with_inherited_network(resolve("ltg-soft-attention", [*quick, source, "ltg.start=random"]))
    assert (config.captions.tokenizer, config.ltg.start) == ("letters", "random")
    config = with_inherited_network(
        resolve("ltg-soft-attention", [*quick, source, "captions.tokenizer=words"])
    )
    assert config.captions.tokenizer == "words"
