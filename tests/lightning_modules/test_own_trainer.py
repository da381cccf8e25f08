"""The modules and the callback in a plain Lightning Trainer, with no config and no run folder."""

import csv
import json
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from pycocoevalcap.cider.cider import Cider
from pytorch_lightning import Callback, Trainer, seed_everything
from pytorch_lightning.loggers import CSVLogger
from torch.testing import assert_close
from torch.utils.data import DataLoader

from callbacks.self_critical_cider import SelfCriticalCider
from datamodules.karpathy import KarpathyDataModule
from datamodules.preparation.pipeline import prepare
from guidecap.evaluation.captioning import evaluate
from lightning_modules.decoding.search import Search
from lightning_modules.fc import Fc
from lightning_modules.options import DataShape, HsgOptions, LtgOptions, ModelOptions, Optimisation
from lightning_modules.updown_ltg_hsg import UpDownLtgHsg

pytestmark = pytest.mark.filterwarnings("ignore::pytorch_lightning.utilities.warnings.PossibleUserWarning")

MODEL = ModelOptions(embedding=12, hidden=16, attention=8, dropout=0.1, init_range=0.25, standardise=True)


@pytest.fixture
def data(scenes_data):
    seed_everything(0, verbose=False)
    return KarpathyDataModule(scenes_data, batch_size=16, evaluation_batch_size=4, min_count=1, max_length=10)


def trainer(epochs=1, logger=False, **options):
    quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(
        accelerator="cpu", max_epochs=epochs, logger=logger, log_every_n_steps=1, **quiet, **options
    )


def both_methods(data):
    return UpDownLtgHsg(DataShape.of(data), MODEL, LtgOptions(), HsgOptions(embedding=8))


class Watch(Callback):
    def on_train_start(self, trainer, module):
        self.before = deepcopy(dict(module.named_parameters()))

    def on_train_batch_end(self, trainer, module, *_):
        assert module.teacher.training == (module.stage == "teacher")

    def changed(self, module):
        return {
            name for name, value in module.named_parameters() if not torch.equal(value, self.before[name])
        }


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_each_stage_changes_all_of_its_own_weights_and_no_others(data, precision):
    """So the teacher never changes while the student trains, even with weight decay."""
    module, watch = both_methods(data), Watch()
    owners = ["attributes.", "teacher.", "captioner.start.", "captioner.", "captioner."]
    for stage, owner in zip(module.stages, owners, strict=True):
        module.start_stage(stage, Optimisation("adamw", 1e-2, weight_decay=0.1))
        callbacks = [watch, SelfCriticalCider(samples=2)] if stage == "self_critical" else [watch]
        fit = trainer(callbacks=callbacks, precision=precision, gradient_clip_val=5, limit_train_batches=2)
        fit.fit(module, datamodule=data)
        assert watch.changed(module) == {name for name in watch.before if name.startswith(owner)}
        assert fit.callback_metrics[module.monitor[0]].isfinite()
    assert {"train/sample_reward", "train/baseline_reward", "train/advantage"} <= set(fit.callback_metrics)


def test_a_users_own_reward_is_what_gets_learned(data, tmp_path):
    def brevity(references):
        assert len(references.captions_per_image) == 48
        return lambda tokens, lengths, positions: -lengths

    module, logger = Fc(DataShape.of(data), MODEL), CSVLogger(tmp_path)
    module.start_stage("self_critical", Optimisation(learning_rate=0.03))
    critic = SelfCriticalCider(baseline="mean", reward=brevity)
    trainer(5, logger, callbacks=[critic]).fit(module, datamodule=data)
    rows = csv.DictReader((tmp_path / "lightning_logs/version_0/metrics.csv").read_text().splitlines())
    first, *_, last = [row for row in rows if row["train/length"]]
    assert float(first["train/sample_reward"]) == -float(first["train/length"])
    assert float(first["train/length"]) > 6 and float(last["train/length"]) < 2


def test_the_logged_cider_is_pycocoevalcaps_for_the_greedy_captions(data):
    def held_out_batches():
        batches = [*data.val_dataloader(), *data.test_dataloader()]
        return DataLoader(batches, batch_size=None, collate_fn=lambda batch: batch)

    # It learns the scored images by heart, because on new ones so small a model scores only by luck.
    data.train_dataloader = held_out_batches
    module = Fc(DataShape.of(data), replace(MODEL, embedding=48, hidden=48, init_range=None))
    module.start_stage("cross_entropy", Optimisation(learning_rate=0.005))
    fit = trainer(30, check_val_every_n_epoch=15)
    fit.fit(module, datamodule=data)
    logged = {"val": fit.callback_metrics["val/cider"].item()}
    logged["test"] = fit.test(module, datamodule=data, verbose=False)[0]["test/cider"]
    for split, cider in logged.items():
        tokens = Search()(module.eval()(data.sample_images(split, 10)), data.max_length).tokens[:, 0].tolist()
        references = [list(data.dataset.images[index].tokenised) for index in data.dataset.indices(split)]
        captions = [[data.vocabulary.decode(each)] for each in tokens]
        theirs, _ = Cider().compute_score(dict(enumerate(references)), dict(enumerate(captions)))
        assert theirs > 0.1
        assert_close(cider, float(theirs), rtol=0, atol=1e-5)


def test_a_method_with_earlier_stages_refuses_to_fit_before_one_is_started(data):
    with pytest.raises(RuntimeError, match="Call start_stage before each fit, for attributes, teacher"):
        trainer().fit(both_methods(data), datamodule=data)


def test_the_self_critical_stage_asks_for_its_callback(data):
    module = Fc(DataShape.of(data), MODEL)
    module.start_stage("self_critical")
    with pytest.raises(RuntimeError, match="add the SelfCriticalCider callback"):
        trainer().fit(module, datamodule=data)


def test_scrambling_the_held_out_references_changes_no_prediction(trained, scenes_data, tmp_path):
    content = json.loads((scenes_data.parent / "captions.json").read_text())
    held_out = [image for image in content["images"] if image["split"] != "train"]
    for image, sentences in zip(held_out, [image["sentences"] for image in held_out[::-1]], strict=True):
        image["sentences"] = [{"raw": " ".join(each["raw"].split()[::-1]) + " zebra"} for each in sentences]
    (tmp_path / "captions.json").write_text(json.dumps(content))
    scrambled, images = tmp_path / "data", scenes_data.parent / "images"
    prepare(scrambled, captions=[tmp_path / "captions.json"], images=images, backbone="pixels", grid=2)
    checkpoint = (
        trained("updown-ltg-hsg", "trainer.max_epochs=3", "model.init_range=1", "ltg.start=random")
        / "self_critical"
        / "best.ckpt"
    )
    for split in ("val", "test"):
        true, false = (
            evaluate([checkpoint], split=split, data=data, metrics=["cider"])
            for data in (scenes_data, scrambled)
        )
        assert true.references != false.references
        assert true.predictions == false.predictions
        assert len(set(true.predictions.values())) > 1


def test_a_new_module_resumes_with_the_anchor_that_the_stage_began_with(data, tmp_path):
    module, anchored = Fc(DataShape.of(data), MODEL), SelfCriticalCider(samples=2, kl=0.1)
    start = deepcopy(module.captioner.state_dict())
    first = trainer(callbacks=[anchored])
    first.fit(module, datamodule=data)
    first.save_checkpoint(tmp_path / "last.ckpt")
    assert first.callback_metrics["train/kl"] > 0

    resumed = SelfCriticalCider(samples=2, kl=0.1)
    trainer(2, callbacks=[resumed]).fit(Fc(DataShape.of(data), MODEL), data, ckpt_path=tmp_path / "last.ckpt")
    assert_close(resumed.reference_model.state_dict(), start, rtol=0, atol=0)
