"""The preset `language-model`, through the commands."""

import json
import shutil
import signal

import pytest
import torch
from safetensors.torch import load_file

import guidecap as api
from datamodules.dataset import Dataset
from datamodules.karpathy import KarpathyDataModule
from guidecap.config.recipes import resolve
from guidecap.config.shaping import has_effect
from guidecap.errors import ExperimentError
from guidecap.runs.checkpoint_files import read_checkpoint
from guidecap.runs.folder import RunFolder
from guidecap.studies.grid import Configs
from guidecap.training.costs.estimator import Estimator
from guidecap.training.experiment import train
from tests.guidecap.training import test_ddp
from tests.guidecap.training.test_from_pixels import data  # noqa: F401
from tests.lightning_modules import test_lightning_contract
from tests.processes import Trap, start_training
from tests.tiny_language_models import save_language_model

PRESET = "language-model"
BOTH_STAGES = ("self_critical.epochs=1", "self_critical.samples=2", "self_critical.kl=0.1")


@pytest.fixture(scope="module")
def name(scenes_data, tmp_path_factory):
    texts = [caption for image in Dataset(scenes_data).images for caption in image.captions]
    return save_language_model(tmp_path_factory.mktemp("models") / "lm", texts=texts, initializer_range=0.1)


@pytest.fixture(scope="module")
def settings(name):
    batches = ("cross_entropy.batch_size=16", "self_critical.batch_size=16")
    return f"language_model.name={name}", "captions.max_length=12", "search.beam=2", *batches


@pytest.fixture(scope="module")
def full(settings):
    return *settings, *BOTH_STAGES, "guides=[neighbours]", "model.dropout=0.1"


def test_the_tokenizer_follows_the_model(name, tmp_path, monkeypatch):
    assert resolve(PRESET).captions.tokenizer == "hf:HuggingFaceTB/SmolLM2-135M"
    assert resolve(PRESET, ["size=small", "language_model.name=a/b@1"]).captions.tokenizer == "hf:a/b@1"
    monkeypatch.chdir(tmp_path)
    shutil.copytree(name, "mine")
    config = resolve(PRESET, ["language_model.name=mine"])
    assert config.captions.tokenizer == f"hf:{config.language_model.name}" == f"hf:{tmp_path}/mine"
    assert Configs({}).of(PRESET, {"language_model.name": "mine"}) == config
    assert (
        resolve("fc", [f"method={PRESET}"]).captions == resolve(PRESET, ["captions.max_length=26"]).captions
    )
    assert resolve("fc", ["language_model.name=a/b"]).captions == resolve("fc").captions


def test_a_grid_varies_only_what_the_model_reads():
    for mode, read in (("frozen", []), ("whole", ["rate"]), ("lora", ["rank", "rate"])):
        config = resolve(PRESET, [f"language_model.train={mode}"])
        assert [name for name in ("rank", "rate") if has_effect(f"language_model.{name}", config)] == read


def test_what_cannot_work_is_refused_before_any_work(monkeypatch):
    for setting, complaint in (
        ("cuda_graphs=true", "cannot replay a language model"),
        ("hsg.cross_entropy_weight=1", "only to the paper's teacher"),
        ("hsg.self_critical_weight=1", "only to the paper's teacher"),
        ("gradient_checkpointing=true", "only to an encoder"),
        ("captions.tokenizer=words", "reads only its own tokens"),
    ):
        with pytest.raises(ExperimentError, match=complaint):
            resolve(PRESET, [setting])
    monkeypatch.setattr("lightning_modules.blocks.causal_lm.find_spec", lambda package: package != "peft")
    with pytest.raises(ExperimentError, match=r"needs peft.*\[peft\]"):
        resolve(PRESET)
    resolve(PRESET, ["language_model.train=frozen"])


def test_a_run_is_evaluated_exported_diagnosed_and_reported(
    trained, full, name, guidecap, scenes_data, tmp_path, monkeypatch
):
    run, picture = trained(PRESET, *full), next((scenes_data.parent / "images").iterdir())
    monkeypatch.chdir(tmp_path)
    shutil.copytree(name, "lm")
    api.export(run, "shared", metrics="cider")
    kept = [key for key in load_file("shared/model.safetensors") if ".decoder.model." in key]
    assert kept and all("lora_" in key or ".pretrained:" in key for key in kept)
    assert api.load("shared").caption(picture) == api.load(run).caption(picture)
    for models, file in ((run, "one.json"), ([run, "shared"], "two.json")):
        api.evaluate(models, metrics="cider", predictions=file)
    assert json.loads((tmp_path / "one.json").read_text()) == json.loads((tmp_path / "two.json").read_text())
    for command in (("diagnose", run), ("report", run, "--metrics=cider", "--out=report.html")):
        outcome = guidecap(*command)
        assert outcome.code == 0, outcome.err
    assert "has no attention to plot" in guidecap("caption", run, picture, "--plot", "plot.png").err


def test_an_interrupted_run_ends_with_the_same_weights(trained, quick, full, tmp_path):
    arguments = PRESET, *quick, *full, f"out={tmp_path}"
    start_training(*arguments, before=Trap(test_ddp.STEP, 5, signal.SIGTERM)).wait()
    folder, whole = RunFolder(tmp_path), RunFolder(trained(PRESET, *full))
    assert folder.finished("cross_entropy") and not folder.finished("self_critical")
    train(resolve(PRESET, arguments[1:]))
    ours, theirs = (read_checkpoint(each.last("self_critical"))[1]["state_dict"] for each in (folder, whole))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_it_teaches_and_is_taught(trained, settings, full, name):
    teacher = f"hsg.teacher={trained(PRESET, *full)}"
    pieces = f"captions.tokenizer=hf:{name}", "captions.max_length=12", "self_critical.epochs=0"
    for student in (("transformer-hsg", *pieces), (PRESET, *settings, "hsg.match=states")):
        assert "train/match" in (trained(*student, teacher) / "metrics.csv").read_text()


def test_a_run_with_every_piece_starts_from_one_with_fewer(trained, settings, full):
    source = trained(PRESET, *full)
    run = trained(
        PRESET, *settings, f"init={source}", "captions.all_pieces=true", "cross_entropy.learning_rate=0"
    )
    (header, ours), (_, theirs) = (
        read_checkpoint(RunFolder(each).best(stage))
        for each, stage in ((run, "cross_entropy"), (source, "self_critical"))
    )
    vocabulary = header.origin.vocabulary
    assert vocabulary.decode(vocabulary.ids("Zwölf Boxkämpfer")) == "Zwölf Boxkämpfer"
    torch.testing.assert_close(
        ours["state_dict"], {key: theirs["state_dict"][key] for key in ours["state_dict"]}
    )


@test_lightning_contract.pytestmark
def test_it_loads_from_the_checkpoint_of_a_users_own_trainer(quick, settings, scenes_data, name, tmp_path):
    pieces = KarpathyDataModule(scenes_data, tokenizer=f"hf:{name}", max_length=12)
    check = test_lightning_contract.test_every_method_loads_from_its_checkpoint_alone
    check(PRESET, pieces, [*quick, *settings], tmp_path)


def test_it_trains_with_an_encoder_from_pixels(trained, settings, data):  # noqa: F811
    pixels = f"data={data}", "encoder=test_resnet", "end_to_end.batch_size=8"
    run = RunFolder(trained(PRESET, *settings, *pixels))
    before, after = (read_checkpoint(run.last(each))[1] for each in ("cross_entropy", "end_to_end"))
    added = set(after["trained_parameters"]) - set(before["trained_parameters"])
    assert added and all(name.startswith("pixel_encoder.") for name in added)
    assert set(before["trained_parameters"]) < set(after["trained_parameters"])


def test_its_cost_is_estimated_from_what_it_trains(quick, full, tmp_path, caplog):
    frozen, whole = (
        Estimator().run("lm", resolve(PRESET, [*quick, *full, f"out={tmp_path}/run", mode]))
        for mode in ("language_model.train=frozen", "language_model.train=whole")
    )
    assert frozen.steps == whole.steps == 6 and "without its activations" not in caplog.text
    assert frozen.memory.certain_on_cpu < whole.memory.certain_on_cpu


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["lora", "whole"])
def test_a_two_rank_step_equals_the_one_rank_step(quick, settings, mode, tmp_path):
    arguments = [*quick, *settings, f"language_model.train={mode}"]
    test_ddp.test_a_two_rank_step_equals_the_one_rank_step(PRESET, arguments, tmp_path)


@pytest.mark.slow
def test_both_stages_run_on_two_ranks_in_half_precision(quick, settings, tmp_path):
    test_ddp.test_every_stage_runs_on_two_ranks_in_mixed_precision(
        PRESET, "16-mixed", [*quick, *settings], tmp_path
    )
