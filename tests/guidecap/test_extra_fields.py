"""A user's fields and DataModule, from the caption file to a new picture."""

import json
import sys

import pytest
import torch
from PIL import Image

import guidecap as api
from datamodules.errors import DataError
from datamodules.karpathy import KarpathyDataModule
from guidecap.errors import ExperimentError

OWN_CODE = """
import torch

from datamodules.collation import Collator
from datamodules.karpathy import KarpathyDataModule
from lightning_modules.updown import UpDown


class Blind(Collator):
    def images(self, examples):
        images = super().images(examples)
        return images._replace(regions=images.regions * 0, pooled=images.pooled * 0)


class Data(KarpathyDataModule):
    collator_class = Blind

    def extras(self, index):
        stored = super().extras(index)
        return stored | {"barks": int(stored["animal"] == "dog")}


class Told(UpDown):
    def preprocess(self, images, training_positions=None):
        assert not images.pooled.any() and len(images.ids) == len(images.pooled)
        sign = 2.0 * images.extras["barks"][:, None] - 1
        images = super().preprocess(images, training_positions)
        return images._replace(pooled=torch.ones_like(images.pooled) * sign)

    def token_weights(self, batch):
        return batch.captions.per_token(batch.captions.extras["weight"])
"""
SETTINGS = {
    "size": "tiny",
    "method": "told:Told",
    "datamodule": "told:Data",
    "wandb.mode": "disabled",
    "captions.min_count": 1,
    "self_critical.epochs": 0,
    "cross_entropy": {"epochs": 6, "batch_size": 4, "learning_rate": 0.02},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Only a field tells the animal, and most captions are wrong but weigh nothing."""
    folder, rows = tmp_path_factory.mktemp("fields"), []
    (folder / "images").mkdir()
    for place, split in enumerate(["train"] * 16 + ["val"] * 4 + ["test"] * 4):
        animal = ("dog", "cat")[place % 2]
        Image.new("RGB", (32, 32), (10 * place, 0, 0)).save(folder / f"images/{place}.png")
        wrong = {"a green fish swims": 0.0, "a green fish sleeps": 0.0} if split == "train" else {}
        for caption, weight in (wrong | {f"one {animal} sits here": 1.5}).items():
            rows.append({"image": f"{place}.png", "split": split, "caption": caption})
            rows[-1] |= {"animal": animal, "weight": weight}
    (folder / "captions.json").write_text(json.dumps(rows))
    (folder / "told.py").write_text(OWN_CODE)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        api.prepare(
            "data", captions="captions.json", images="images", backbone="pixels", keep=["animal", "weight"]
        )
        api.train("updown", "data", "run", SETTINGS)
    yield folder
    del sys.modules["told"]


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_weights_shape_training_and_fields_reach_evaluation(guidecap, folder):
    api.evaluate("run", metrics="cider", predictions="said.json")
    said = json.loads((folder / "said.json").read_text())
    assert [row["caption"] for row in said] == ["one dog sits here", "one cat sits here"] * 2
    diagnosed = guidecap("diagnose", "run")
    assert diagnosed.code == 0, diagnosed.err
    reported = guidecap("report", "run", "--metrics=cider", "--out=report.html")
    assert reported.code == 0, reported.err


def test_a_new_picture_takes_its_fields_or_is_told_which_it_lacks(guidecap):
    assert guidecap("caption", "run", "images/0.png", "--field", "barks=0").out.endswith("cat sits here\n")
    for flags, message in (([], "--field barks=VALUE"), (["--field=barks"], "takes NAME=VALUE")):
        refused = guidecap("caption", "run", "images/0.png", *flags)
        assert refused.code == 1 and message in refused.err
    model, dog, cat = api.load("run"), {"barks": 1}, {"barks": 0}
    assert model.caption(["images/0.png"] * 2, fields=[cat, dog]) == [
        "one cat sits here",
        "one dog sits here",
    ]
    assert model.explain("images/0.png", fields=dog).words[1] == "dog"
    likely, unlikely = (
        model.log_probability("images/0.png", "one dog sits here", fields=f) for f in (dog, cat)
    )
    assert likely > unlikely + 1
    with pytest.raises(DataError, match="each of the 2 images"):
        model.caption(["images/0.png"] * 2, fields=[cat])


def test_an_exports_datamodule_is_imported_only_if_trusted(folder):
    api.export("run", "shared", metrics="cider")
    assert (
        api.load("shared", trust_code=True).caption("images/0.png", fields={"barks": 1})
        == "one dog sits here"
    )
    header = json.loads((folder / "shared/guidecap.json").read_text())
    header["config"]["method"] = "updown"
    (folder / "shared/guidecap.json").write_text(json.dumps(header))
    with pytest.raises(ExperimentError, match="would import and run told:Data"):
        api.load("shared")


def test_a_class_that_is_no_datamodule_is_refused():
    with pytest.raises(ExperimentError, match="must be a subclass of KarpathyDataModule"):
        api.train("updown", "data", "other", SETTINGS | {"datamodule": "told:Told"})


def test_loader_workers_give_each_caption_its_own_text_and_weight():
    data = KarpathyDataModule("data", min_count=1, workers=1)
    (batch,) = data.train_dataloader()
    said = [
        list(map(data.vocabulary.decode, own))
        for own in batch.captions.unpack(batch.captions.targets).tolist()
    ]
    assert said == batch.captions.text
    right = [
        [animal in text for text in own]
        for animal, own in zip(batch.images.extras["animal"], said, strict=True)
    ]
    assert torch.equal(batch.captions.extras["weight"], 1.5 * torch.tensor(right))
    assert batch.images.ids == [data.dataset.images[data.indices("train")[at]].id for at in batch.positions]
