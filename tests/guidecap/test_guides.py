"""A guided run through the commands."""

import json
from signal import SIGKILL, SIGTERM

import pytest
import torch
from pytorch_lightning import Trainer

import guidecap as library
from datamodules.karpathy import KarpathyDataModule
from datamodules.preparation.pipeline import prepare
from guidecap.config.recipes import resolve
from guidecap.runs.checkpoint_files import read_checkpoint
from guidecap.runs.folder import RunFolder
from guidecap.training.plan import Plan
from lightning_modules.fc import Fc
from lightning_modules.options import DataShape, ModelOptions
from tests.guidecap.runs.test_resuming import STEP, assert_same_run
from tests.processes import Trap, start_training

GUIDED = "ltg-plus", "guides=[neighbours: {count: 4}, attributes]"
OWN_GUIDE = """
from lightning_modules.guides.guide import WordGuide

class Frequent(WordGuide):
    def fit(self, train):
        self.register_buffer("share", train.usual_share)

    def forward(self, images, positions=None):
        return self.share.expand(len(images.pooled), -1)
"""


def weights(run, stage="self_critical"):
    return read_checkpoint(RunFolder(run).best(stage))[1]["state_dict"]


def relabelled(scenes_data, folder, splits):
    """The same pictures, with other captions and with their splits renamed."""
    content = json.loads((scenes_data.parent / "captions.json").read_text())
    for image in content["images"]:
        image["split"], image["sentences"] = splits[image["split"]], [{"raw": "grass grass"}]
    (file := folder / "captions.json").write_text(json.dumps(content))
    prepare(folder / "data", captions=[file], images=scenes_data.parent / "images", backbone="pixels", grid=2)
    return folder / "data"


def test_no_guides_is_the_control_to_the_bit(trained):
    torch.testing.assert_close(
        weights(trained("ltg-plus", "guides=[]")), weights(trained("transformer")), rtol=0, atol=0
    )


def test_an_export_captions_a_photograph_alone_and_says_what_it_holds(
    guidecap, trained, scenes_data, tmp_path, monkeypatch
):
    run, photo = trained(*GUIDED), scenes_data.parent / "images" / "test-0060.png"
    exported = guidecap("export", run, tmp_path / "model", "--metrics=cider")
    assert "holds the training captions" in exported.err
    assert "holds the training captions" in (tmp_path / "model" / "README.md").read_text()
    expected = guidecap("caption", run, photo, "--json").out
    monkeypatch.setenv("GUIDECAP_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr("datamodules.dataset.Dataset.__init__", None)
    assert guidecap("caption", tmp_path / "model", photo, "--json").out == expected != ""


def test_another_store_changes_what_is_found_and_cannot_be_scored_on(
    guidecap, trained, scenes_data, tmp_path
):
    run, photo = trained(*GUIDED), scenes_data.parent / "images" / "test-0060.png"
    store = relabelled(scenes_data, tmp_path, {"train": "test", "val": "train", "test": "val"})
    own, swapped = (library.load(run, store=each).explain(photo, "a ball") for each in (None, store))
    assert swapped.retrieved == {"neighbours": ["grass grass"] * 3} != own.retrieved
    assert (
        swapped.guides["neighbours"][0] == "grass"
        and swapped.guides["attributes"] == own.guides["attributes"]
    )
    assert (swapped.log_probabilities != own.log_probabilities).all()
    plain, other = (
        json.loads(guidecap("evaluate", run, "--metrics=cider", "--json", *more).out)["signature"]
        for more in ([], ["--store", store])
    )
    assert other.keys() - plain.keys() == {"store"}
    same = guidecap("evaluate", run, "--metrics=bleu", "--json", "--store", scenes_data).out
    assert "store" in same and "store" not in guidecap("evaluate", run, "--metrics=bleu", "--json").out
    assert "were used to train" in guidecap("evaluate", run, "--split=val", "--store", store).err
    assert (
        "no guide that looks up" in guidecap("caption", trained("transformer"), photo, "--store", store).err
    )


def test_the_diagnosis_shows_each_guides_words_captions_and_gates(guidecap, trained):
    found = json.loads(guidecap("diagnose", trained(*GUIDED), "--json").out)["guides"]
    assert found["attributes"]["precision"] > 0.3 and found["neighbours"]["gate"] != 0
    assert found["neighbours"]["nll_shuffled"] != found["nll"]
    *_, neighbours, attributes = found["findings"]
    assert "from captions such as" in neighbours and "from captions" not in attributes
    assert "<end> (" in attributes


def test_the_diagnosis_scores_training_images_out_of_fold_as_training_did(
    guidecap, quick, scenes_data, tmp_path
):
    """Each image has a word of its own, which only a classifier that has seen the image could know."""
    content = json.loads((scenes_data.parent / "captions.json").read_text())
    for image in content["images"]:
        image["sentences"] = [{"raw": " ".join(f"{letter}{image['imgid']}" for letter in "vwxyz")}] * 5
    (file := tmp_path / "captions.json").write_text(json.dumps(content))
    prepare(
        tmp_path / "data", captions=[file], images=scenes_data.parent / "images", backbone="pixels", grid=2
    )
    settings = f"data={tmp_path}/data", f"out={tmp_path}/run", "guides=[attributes]", "self_critical.epochs=0"
    assert guidecap("train", "fc", *quick, *settings).code == 0
    found = json.loads(guidecap("diagnose", tmp_path / "run", "--json").out)["guides"]
    assert found["attributes"]["train_precision"] == 0


@pytest.mark.parametrize(
    ("guides", "message"),
    [
        ("[words]", "has no text tower"),
        ("[neighbors]", "neighbours"),
        ("[neighbours, neighbours]", "has neighbours twice"),
        ("[neighbours: {count: 0}]", "count must be"),
        ("[neighbours: {k: 3}]", "unexpected keyword argument 'k'"),
        ("[pathlib:Path]", "not a subclass of WordGuide"),
    ],
)
def test_a_wrong_guide_is_refused_before_anything_is_written(guides, message, guidecap, quick, tmp_path):
    outcome = guidecap("train", "fc", *quick, f"guides={guides}", f"out={tmp_path}/run")
    assert outcome.code == 1 and message in outcome.err and not (tmp_path / "run").exists()


def test_a_users_guide_trains_and_its_export_needs_trust(guidecap, quick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "frequent_guide.py").write_text(OWN_GUIDE)
    assert guidecap("train", "fc", *quick, "guides=[frequent_guide:Frequent]", "out=run").code == 0
    assert "guides" in RunFolder("run").record().digests and "guides.frequent.share" in weights("run")
    assert guidecap("export", "run", "model", "--metrics=cider").code == 0
    assert "trust_code=True" in (tmp_path / "model" / "README.md").read_text()
    with pytest.raises(Exception, match="would import and run frequent_guide:Frequent"):
        library.load("model")
    assert library.load("model", trust_code=True).module.guides.frequent.share.any()


def test_a_new_run_from_a_guided_one_looks_up_its_own_dataset(
    trained, quick, scenes_data, guidecap, tmp_path
):
    data = relabelled(scenes_data, tmp_path, {name: name for name in ("train", "val", "test")})
    settings = [f"data={data}", f"init={trained(*GUIDED)}", f"out={tmp_path}/run"]
    assert guidecap("train", GUIDED[0], *quick, GUIDED[1], *settings).code == 0
    texts = json.loads(weights(tmp_path / "run")["guides.neighbours.texts"].numpy().tobytes())
    assert texts == [["grass grass"]] * 48


def test_gates_are_taken_only_for_the_same_guides(trained, quick, tmp_path):
    def gate(guides):
        settings = [*quick, guides, f"init={trained(*GUIDED)}", f"out={tmp_path}/run"]
        return Plan(resolve("ltg-plus", settings)).unfitted_module().captioner.gates.gate.weight

    assert gate("guides=[neighbours, attributes]").any() and not gate("guides=[attributes, neighbours]").any()


def test_guides_are_refused_where_they_would_know_images_that_training_leaves_out(guidecap, quick):
    outcome = guidecap("train", "ltg-plus", *quick, "cross_entropy.restval=false", "--dry-run")
    assert outcome.code == 1 and "restval=false cannot be used with guides" in outcome.err


def test_guides_work_in_anyones_trainer(scenes_data, tmp_path):
    data = KarpathyDataModule(scenes_data, min_count=1)
    module = Fc(DataShape.of(data), ModelOptions(8, 8))
    module.add_guides(["neighbours"])
    module.start_stage("cross_entropy")
    trainer = Trainer(max_epochs=1, logger=False, default_root_dir=tmp_path, enable_progress_bar=False)
    trainer.fit(module, datamodule=data)
    loaded = Fc.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    torch.testing.assert_close(loaded.state_dict(), module.state_dict())
    assert library.load(trainer.checkpoint_callback.best_model_path).module.captioner.gates.gate.weight.any()


@pytest.mark.slow
def test_a_guided_teacher_and_student_resume_exactly_on_two_ranks(quick, tmp_path):
    settings = "fc-hsg", *quick, GUIDED[1], "self_critical.kl=0.1", "cross_entropy.ema=0.5"
    start_training(*settings, f"out={tmp_path}/whole", ranks=2).succeed()
    for trap in (Trap(STEP, 8, SIGKILL), Trap(STEP, 2, SIGTERM)):
        start_training(*settings, f"out={tmp_path}/stopped", ranks=2, before=trap).wait()
        assert not RunFolder(tmp_path / "stopped").finished("self_critical")
    start_training(*settings, f"out={tmp_path}/stopped", ranks=2).succeed()
    assert_same_run(tmp_path / "whole", tmp_path / "stopped")
