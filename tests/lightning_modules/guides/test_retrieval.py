"""The store of captions, on a real dataset in which every image has a word of its own."""

import json
import shutil
from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize
from torch.testing import assert_close

from benchmarks.guides import generated_knowledge
from datamodules.batch import Images
from datamodules.errors import DataError
from datamodules.karpathy import KarpathyDataModule
from datamodules.preparation.pipeline import prepare
from lightning_modules.guides.attributes import Attributes
from lightning_modules.guides.retrieval import Neighbours, Retrieved
from lightning_modules.guides.training_set import TrainingSet

SPLITS = ["train"] * 12 + ["val"] * 3 + ["test"] * 3
COPIES = {1: 0, 2: 0}  # The first is the same file, and the second is smaller and a JPEG.


def prepared(folder, held_out_word="held"):
    chance, records = np.random.default_rng(0), []
    (folder / "images").mkdir()
    for number, split in enumerate(SPLITS):
        name = f"{number}.{'jpg' if number == 2 else 'png'}"
        if number == 1:
            shutil.copy(folder / "images/0.png", folder / "images" / name)
        elif number == 2:
            Image.open(folder / "images/0.png").resize((48, 48)).save(folder / "images" / name, quality=90)
        else:
            noise = Image.fromarray(chance.integers(256, size=(4, 4, 3), dtype=np.uint8))
            noise.resize((64, 64), Image.Resampling.NEAREST).save(folder / "images" / name)
        own = f"word{number}" if split == "train" else f"{held_out_word} word5"
        captions = [f"a {own}", f"the {own} {own}", "a thing"][: 2 + number % 2]
        records.append({"filename": name, "split": split, "sentences": [{"raw": each} for each in captions]})
    (folder / "captions.json").write_text(json.dumps({"images": records}))
    prepare(folder / "data", captions=[folder / "captions.json"], images=folder / "images", backbone="pixels")
    return KarpathyDataModule(folder / "data", min_count=1)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("store"))


def fitted(guide, data):
    torch.manual_seed(0)
    with generated_knowledge():
        guide.fit(TrainingSet(data.dataset, data.vocabulary))
    return guide


def images_of(data, split):
    return Images.stack([data.dataset.features(index) for index in data.indices(split)])


def test_neighbours_follow_their_formula(data):
    guide, images = fitted(Neighbours(4), data), images_of(data, "val")
    stored = images_of(data, "train").pooled.float()
    cosines = normalize(images.pooled - stored.mean(dim=0)) @ normalize(stored - stored.mean(dim=0)).T
    captions = [data.dataset.images[index].captions for index in data.indices("train")]

    def share(word, texts):
        return sum(word in text.split() for text in texts) / len(texts)

    for row, (token, word) in product(range(3), enumerate(data.vocabulary.words, start=2)):
        nearest = cosines[row].topk(4)
        weights = (15 * nearest.values).softmax(dim=0)
        found = sum(
            weight * share(word, captions[at]) for weight, at in zip(weights, nearest.indices, strict=True)
        )
        usual = share(word, [text for own in captions for text in own])
        assert_close(guide(images)[row, token], ((found + 0.01) / (usual + 0.01)).log(), atol=0.02, rtol=0)
    assert not guide(images)[:, :2].any()


@pytest.mark.parametrize("kind", [Neighbours, Retrieved])
@pytest.mark.parametrize("in_training", [True, False])
def test_an_image_retrieves_neither_its_own_captions_nor_its_copies(kind, in_training, data):
    guide, images = fitted(kind(count=1000), data), images_of(data, "train")
    scores = guide(images, torch.arange(12) if in_training else None)
    none_found = (0.01 / (guide.usual_share + 0.01)).log()
    for image, other in product(range(12), repeat=2):
        if COPIES.get(image, image) == COPIES.get(other, other):
            token = 2 + data.vocabulary.words.index(f"word{other}")
            assert scores[image, token] == none_found[token]
            assert not any(f"word{other}" in text.split() for text in guide.retrieved(images, 1000)[image])
    assert (scores > none_found).any(dim=1).all()


@pytest.mark.parametrize("kind", [Neighbours, Retrieved, Attributes])
def test_nothing_of_the_held_out_captions_reaches_a_guide(kind, data, tmp_path):
    ours, other = fitted(kind(), data), fitted(kind(), prepared(tmp_path, held_out_word="word7 word8"))
    assert_close(dict(ours.named_buffers()), dict(other.named_buffers()), rtol=0, atol=0)
    assert kind is Attributes or b"held" not in ours.texts.numpy().tobytes()


def test_a_training_set_refuses_held_out_images(data):
    with pytest.raises(DataError, match="only those"):
        TrainingSet(data.dataset, data.vocabulary, [*data.indices("train"), data.indices("val")[0]])


def test_an_image_with_nothing_to_retrieve_gets_no_opinion(data):
    guide = Neighbours()
    guide.fit(TrainingSet(data.dataset, data.vocabulary, data.indices("train")[:2]))
    assert not guide(images_of(data, "train"), torch.arange(2)).any()


def test_a_second_run_searches_nothing(data, monkeypatch):
    train, first, second = TrainingSet(data.dataset, data.vocabulary), Neighbours(), Neighbours()
    first.fit(train)
    monkeypatch.setattr(Neighbours, "search", None)
    monkeypatch.setattr(type(data.dataset), "features", None)
    second.fit(TrainingSet(data.dataset, data.vocabulary))
    assert second.nearest_entries.equal(first.nearest_entries)


def test_a_saved_guide_needs_no_data(data):
    guide, loaded, images = fitted(Retrieved(), data), Retrieved(), images_of(data, "test")
    loaded.load_state_dict(guide.state_dict())
    assert loaded(images).equal(guide(images)) and loaded.retrieved(images, 2) == guide.retrieved(images, 2)


def test_the_classifier_learns_which_words_go_with_which_image(data):
    guide, images = fitted(Attributes(), data), images_of(data, "train")
    scores, out_of_fold = guide(images), guide(images, torch.arange(12))
    tokens = [2 + data.vocabulary.words.index(f"word{number}") for number in range(3, 12)]
    assert scores[3:, tokens].argmax(dim=1).tolist() == [*range(9)]
    assert (out_of_fold[3:, tokens].diagonal() < scores[3:, tokens].diagonal() - 1).all()


def test_loading_a_guide_again_keeps_its_memory_and_notices_another_store(data):
    guide, other = fitted(Neighbours(), data), Neighbours()
    place = guide.images.data_ptr()
    guide.load_state_dict(guide.state_dict())
    assert guide.images.data_ptr() == place and guide.searched
    other.fit(TrainingSet(data.dataset, data.vocabulary, data.indices("train")[4:]))
    guide.load_state_dict(other.state_dict())
    assert guide(images_of(data, "train"), torch.arange(12)).equal(other(images_of(data, "train")))
