"""A user's frozen, pretrained and added parts, in the module itself."""

from dataclasses import replace

import pytest
import torch
from pytorch_lightning import Trainer
from torch import nn
from torch.testing import assert_close

pytest.importorskip("transformers")

from transformers import AutoModel

from datamodules.errors import DataError
from datamodules.karpathy import KarpathyDataModule
from lightning_modules.arguments import check_names, sections_of
from lightning_modules.base import CaptioningModule
from lightning_modules.fc import Fc, fc
from lightning_modules.options import DataShape, HsgOptions, ModelOptions, Optimisation, StageOptions
from tests.lightning_modules.generated import SHAPE
from tests.lightning_modules.own_parts import Headed, Inside, Probed, save_encoder

pytestmark = pytest.mark.filterwarnings("ignore::pytorch_lightning.utilities.warnings.PossibleUserWarning")

MODEL, HSG = ModelOptions(embedding=5, hidden=6), HsgOptions(embedding=4)


@pytest.fixture
def encoder(tmp_path):
    return save_encoder(tmp_path / "bert")


@pytest.fixture
def data(scenes_data):
    return KarpathyDataModule(scenes_data, batch_size=16, min_count=1, max_length=10)


def fit(module, data, epochs=1, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = Trainer(accelerator="cpu", max_epochs=epochs, enable_checkpointing=False, **quiet)
    trainer.fit(module, datamodule=data, **options)
    return trainer


def learning(module):
    return {name for name, each in module.named_parameters() if each.requires_grad}


def test_what_the_user_froze_stays_frozen_and_in_eval_mode(encoder):
    module = Inside(SHAPE, MODEL, HSG, encoder)
    module.captioner.decoder.embed.requires_grad_(False)  # After the constructor counts too.
    module.start_stage("teacher")
    module.requires_grad_(False)  # As `guidecap.load` leaves it.
    module.start_stage("cross_entropy")
    bert = module.captioner.decoder.bert
    assert learning(bert) == {f"encoder.layer.1.{name}" for name in learning(bert.encoder.layer[1])} != set()
    assert "embed.weight" not in learning(module.captioner.decoder) and not learning(module.teacher)
    assert module.captioner.decoder.to_words.weight.requires_grad
    for _ in range(2):
        assert bert.encoder.layer[1].output.dropout.training
        assert not bert.encoder.layer[0].output.dropout.training and not bert.embeddings.dropout.training
        module.train()
    module.captioner.decoder.embed.requires_grad_(True)
    module.start_stage("self_critical")
    assert "embed.weight" in learning(module.captioner.decoder)


@pytest.mark.parametrize("option", ["init_range", "lstm_init_range"])
def test_first_weights_are_drawn_only_for_our_own_new_layers(encoder, option):
    class Mine(nn.Module):
        def __init__(self):
            super().__init__()
            self.from_word = nn.Linear(3, 3)

    captioner = fc(SHAPE, MODEL)
    decoder = captioner.decoder
    decoder.bert, decoder.mine, decoder.from_guide = (
        AutoModel.from_pretrained(encoder),
        Mine(),
        nn.Linear(3, 3),
    )
    decoder.from_guide.name_or_path = "vectors.npy"
    decoder.embed = decoder.bert.embeddings.word_embeddings
    decoder.to_words.requires_grad_(False)
    kept = nn.ModuleList([decoder.bert, decoder.mine, decoder.from_guide, decoder.to_words])
    before = {name: each.clone() for name, each in kept.state_dict().items()}
    CaptioningModule(SHAPE, captioner, model=replace(MODEL, **{option: 1e-4}))
    assert_close(dict(kept.state_dict()), before, rtol=0, atol=0)
    assert 0 < decoder.from_word.weight.abs().max() <= 1e-4


def test_each_part_learns_at_its_own_rate_and_only_what_was_trained_is_stored(encoder, data, tmp_path):
    module = Inside(DataShape.of(data), MODEL, HSG, encoder)
    module.start_stage("cross_entropy", Optimisation("sgd", 0.01))
    trainer = fit(module, data)
    fast, slow = trainer.optimizers[0].param_groups
    assert (fast["lr"], slow["lr"]) == pytest.approx((0.01, 0.001))
    assert set(slow["params"]) == set(module.captioner.decoder.bert.encoder.layer[1].parameters())
    assert module.monitor == ("val/cider", "max")
    trainer.save_checkpoint(tmp_path / "own.ckpt")
    stored = [
        key for key in torch.load(tmp_path / "own.ckpt")["state_dict"] if "bert" in key or "tied" in key
    ]
    assert [key for key in stored if ".layer.1." not in key] == ["captioner.decoder.bert.pretrained:bert"]
    loaded = Inside.load_from_checkpoint(tmp_path / "own.ckpt")
    assert_close(loaded.state_dict(), module.state_dict(), rtol=0, atol=0)
    save_encoder(encoder, seed=1)
    with pytest.raises(
        DataError, match=r"different weights in `captioner\.decoder\.bert` from those that .*bert has now"
    ):
        Inside.load_from_checkpoint(tmp_path / "own.ckpt")


def test_frozen_weights_that_could_not_be_loaded_again_are_stored(tmp_path):
    encoder = save_encoder(tmp_path, pooler=False)  # So each load draws a pooler at random.
    module = Headed(SHAPE, MODEL, encoder)
    module.encoder.embeddings.LayerNorm.bias += 1
    stored = module.stored_weights()
    assert {key for key in stored if key.startswith("encoder.") and ":" not in key} == {
        "encoder.pooler.dense.weight",
        "encoder.embeddings.LayerNorm.bias",
    }
    again = Headed(SHAPE, MODEL, encoder)
    again.load_state_dict(stored)
    assert_close(again.state_dict(), module.state_dict(), rtol=0, atol=0)


def test_a_stage_from_before_heads_and_freezing_ends_as_it_began(encoder, data, tmp_path):
    def started():
        module = Headed(DataShape.of(data), MODEL, encoder)
        module.captioner.decoder.from_word.requires_grad_(False)  # As many tensors as the head has.
        module.start_stage("cross_entropy")
        return module

    old, path = started(), tmp_path / "old.ckpt"
    old.requires_grad_(False).captioner.requires_grad_(True)
    old._learning_heads = []
    fit(old, data).save_checkpoint(path)
    torch.save({key: each for key, each in torch.load(path).items() if key != "trained_parameters"}, path)
    for epochs in (2, 3):  # The second goes on from a checkpoint of today's.
        module = started()
        fit(module, data, epochs, ckpt_path=path).save_checkpoint(path)
        assert learning(module) == learning(old)
    module.start_stage("cross_entropy")
    assert learning(module) == learning(started())


@pytest.mark.parametrize(
    ("trains", "message"),
    [
        ("porbe", "trains `porbe`, but it has no weights"),
        ({"probe": -1}, "a rate of 0 or more, not -1"),
        (["captioner.decoder.embed"], "nothing to train"),
    ],
)
def test_a_stage_that_cannot_be_trained_is_refused(trains, message):
    module = Probed(SHAPE, MODEL, trains)
    module.captioner.decoder.embed.requires_grad_(False)
    module.probe.requires_grad_(False)
    with pytest.raises(ValueError, match=message):
        module.start_stage("probe")


def test_the_hook_that_names_one_submodule_still_decides():
    class Partly(Fc):
        def trained_in(self, stage):
            return "captioner.decoder.embed" if stage == "cross_entropy" else super().trained_in(stage)

    module = Partly(SHAPE, MODEL)
    module.start_stage("cross_entropy")
    assert learning(module) == {"captioner.decoder.embed.weight"} and module.monitor == ("val/loss", "min")


@pytest.mark.parametrize(
    ("constructor", "name"),
    [
        (lambda self, shape, model, teacher="gpt2": None, "teacher"),
        (lambda self, shape, model, attributes: None, "attributes"),
        (lambda self, shape, model, transformer="bert": None, "transformer"),
    ],
)
def test_an_option_with_the_name_of_a_section_is_refused(constructor, name):
    with pytest.raises(ValueError, match=f"option `{name}` clashes with the `{name}.\\*` settings"):
        check_names(type("Mine", (Fc,), {"__init__": constructor}))


def test_a_section_that_is_asked_for_is_no_clash():
    def constructor(self, shape, model, teacher: StageOptions, hsg=None): ...

    method = type("Mine", (Fc,), {"__init__": constructor})
    check_names(method)
    assert sections_of(method)["teacher"] is StageOptions and "hsg" in sections_of(method)
