"""Training and using a model from Python."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import guidecap as api
from datamodules.batch import Images
from datamodules.dataset import Dataset
from datamodules.errors import DataError
from guidecap.errors import ExperimentError
from guidecap.runs.folder import RunFolder
from lightning_modules.base import CaptioningModule
from lightning_modules.decoding.search import Search

SETTINGS = {"size": "tiny", "model": {"hidden": 16}, "trainer.max_epochs": 1, "wandb.mode": "disabled"}


@pytest.fixture(scope="module")
def run(trained):
    return trained("updown-ltg-hsg", "trainer.max_epochs=3", "model.init_range=1")


@pytest.fixture
def first(scenes_data):
    """A picture, and its stored features."""
    dataset = Dataset(scenes_data)
    return scenes_data.parent / "images" / dataset.images[0].file, dataset.features(0)


def handlers():
    return {number: signal.getsignal(number) for number in signal.valid_signals()}


def test_train_gives_the_model_and_leaves_no_handler(scenes_data, first, tmp_path):
    before = handlers()
    model = api.train(
        "fc", data=scenes_data, out=tmp_path / "{method}-{seed}", settings=SETTINGS | {"seed": 3}
    )
    assert handlers() == before
    assert model.caption(first[0]) == api.load(tmp_path / "fc-3").caption(first[0])
    assert model.module.hparams.model["hidden"] == 16


def test_train_works_outside_the_main_thread(scenes_data, tmp_path):
    with ThreadPoolExecutor() as pool:
        assert (
            pool.submit(api.train, "fc-hsg", scenes_data, tmp_path, SETTINGS | {"until": "teacher"}).result()
            is None
        )
    assert RunFolder(tmp_path).finished("teacher")


def test_ctrl_c_saves_and_is_a_keyboard_interrupt(scenes_data, tmp_path, monkeypatch):
    losses, before = CaptioningModule.losses, handlers()
    monkeypatch.setattr(
        CaptioningModule, "losses", lambda *given: os.kill(os.getpid(), signal.SIGINT) or losses(*given)
    )
    with pytest.raises(KeyboardInterrupt):
        api.train("fc", scenes_data, tmp_path, SETTINGS)
    assert RunFolder(tmp_path).last("cross_entropy").exists() and handlers() == before


def test_a_mistake_is_an_exception(scenes_data, tmp_path):
    with pytest.raises(ExperimentError, match=r"Did you mean cross_entropy\.learning_rate"):
        api.train("fc", scenes_data, tmp_path, {"cross_entropy": {"lr": 0.1}})
    with pytest.raises(ExperimentError, match="Did you mean seed"):
        api.train("fc", scenes_data, tmp_path / "{sede}")


def test_an_id_names_the_same_folder_for_the_same_settings(scenes_data, tmp_path):
    for rate in (0.1, 0.2, 0.1):
        settings = SETTINGS | {"cross_entropy.learning_rate": rate, "until": "cross_entropy"}
        api.train("fc", scenes_data, tmp_path / "{id}", settings)
    assert len(list(tmp_path.iterdir())) == 2


def test_log_probabilities_are_the_searchs_own(guidecap, run, first):
    model, (picture, features) = api.load(run), first
    found = Search(beam=3, n_best=3)(model.module(Images.stack([features])), model.module.shape.max_length)
    options = ("--beam", 3, "--n-best", 3, "--length-penalty", 0, "--json")
    rows = json.loads(guidecap("caption", run, picture, *options).out)
    expected = pytest.approx(found.log_probabilities[0].tolist(), abs=1e-4)
    assert [row["log_probability"] for row in rows] == expected
    assert [model.log_probability(picture, row["caption"]) for row in rows] == expected


def test_any_caption_is_explained_word_by_word(run, first):
    model, (picture, features) = api.load(run), first
    explanation = model.explain(picture, "A RED zebra!")
    assert explanation.words == ["a", "red", "<unk>", "<end>"]
    assert explanation.log_probabilities.sum() == pytest.approx(model.log_probability(picture, "a red <unk>"))
    assert explanation.attention.shape == (4, len(features.regions))
    np.testing.assert_allclose(explanation.attention.sum(axis=1), 1, rtol=1e-5)
    assert len(model.explain(picture, "red " * 70).log_probabilities) == 70
    assert " ".join(model.explain(picture).words).removesuffix(" <end>") == model.caption(picture)


def test_features_stand_for_their_picture(run, first):
    model, (picture, features) = api.load(run), first
    caption = model.caption(picture)
    assert model.caption(features) == caption and model.caption([features, picture]) == [caption] * 2
    assert model.candidates(str(picture)) == [[caption]]
    with pytest.raises(DataError, match=r"must be \(regions, \d+\), not \(5, 3\)"):
        model.caption(np.zeros((4, 5, 3)))


def test_a_model_of_imported_features_takes_arrays(scenes_data, tmp_path):
    dataset = Dataset(scenes_data)
    for index, image in enumerate(dataset.images):
        np.save(tmp_path / f"{image.file.removesuffix('.png')}.npy", dataset.features(index).regions)
    api.prepare(tmp_path / "data", captions=scenes_data.parent / "captions.json", features=tmp_path)
    settings = SETTINGS | {"model.init_range": 1, "self_critical.epochs": 0}
    model = api.train("updown", tmp_path / "data", tmp_path / "run", settings)
    api.evaluate(tmp_path / "run", metrics="cider", predictions=tmp_path / "said.json")
    said = [row["caption"] for row in json.loads((tmp_path / "said.json").read_text())]
    regions = np.stack([dataset.features(index).regions for index in dataset.indices("test")])
    assert model.caption(regions) == model.caption(torch.tensor(regions)) == said and len(set(said)) > 1
    assert model.caption(regions[0]) == said[0] and model.log_probability(regions[0], said[0]) < 0
