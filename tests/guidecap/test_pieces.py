"""A model with a Hugging Face tokenizer, which is deleted once training has begun."""

import json
import shutil

import pytest
import torch
from PIL import Image

import guidecap as api
from callbacks.self_critical_cider import DecodedReward, bleu_reward, cider_reward
from datamodules.karpathy import KarpathyDataModule
from datamodules.vocabulary import References
from guidecap.errors import ExperimentError
from guidecap.runs.folder import RunFolder
from tests.tiny_tokenizer import save_tokenizer

GATES = {"red": 7, "green": 12, "blue": 747, "yellow": 3}
CAPTIONS = [f"A {colour} sign, for Gate B{number}." for colour, number in GATES.items()]
OTHERS = [f"Gate B{number}'s sign is {colour}!" for colour, number in GATES.items()]
BRIEF = {"size": "tiny", "wandb.mode": "disabled", "trainer.max_epochs": 1, "self_critical.epochs": 0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("pieces"), []
    (folder / "images").mkdir()
    for place, split in enumerate(["train"] * 16 + ["val"] * 4 + ["test"] * 4):
        picture = Image.new("RGB", (32, 32), list(GATES)[place % 4])
        picture.putpixel((place, 0), (0, 0, 0))
        picture.save(folder / f"images/{place}.png")
        captions = [CAPTIONS[place % 4], OTHERS[place % 4]][: 1 + (split != "train" or place < 4)]
        rows += [{"image": f"{place}.png", "split": split, "caption": each} for each in captions]
    (folder / "captions.json").write_text(json.dumps(rows))
    api.prepare(
        folder / "data", captions=folder / "captions.json", images=folder / "images", backbone="pixels"
    )
    settings = {
        "size": "tiny",
        "wandb.mode": "disabled",
        "captions.tokenizer": save_tokenizer(folder / "tokenizer", CAPTIONS, merges=28),
        "cross_entropy": {"epochs": 25, "batch_size": 4},
        "self_critical": {"epochs": 1, "batch_size": 8},
        "trainer.check_val_every_n_epoch": 25,
        "search.beam": 1,
    }
    api.train("fc", folder / "data", folder / "run", settings | {"until": "cross_entropy"})
    shutil.rmtree(folder / "tokenizer")
    api.train("fc", folder / "data", folder / "run", settings)
    return folder


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_captions_keep_case_and_punctuation_in_a_run_an_export_and_an_ensemble(folder):
    api.export("run", "shared", metrics="cider")
    assert str(folder) not in (folder / "shared/guidecap.json").read_text()
    pictures = [f"images/{place}.png" for place in range(20, 24)]
    assert api.load("run").caption(pictures) == api.load("shared").caption(pictures) == CAPTIONS
    for _ in range(2):  # It may replace its own file.
        api.evaluate(["run", "shared"], metrics="cider", predictions="said.json")
    assert [row["caption"] for row in json.loads((folder / "said.json").read_text())] == CAPTIONS


@pytest.mark.parametrize("stage", ["cross_entropy", "self_critical"])
def test_validation_agrees_with_evaluate(stage):
    cider = api.evaluate("run", split="val", stage=stage, beam=1, metrics="cider")["CIDEr"]
    assert 1 < cider < 9 and RunFolder("run").summary(stage).best == pytest.approx(cider, abs=1e-4)


@pytest.mark.parametrize("build", [cider_reward, bleu_reward])
def test_a_text_gets_the_reward_that_a_model_of_words_would(build):
    pieces = KarpathyDataModule("data", vocabulary=api.load("run").module.origin.vocabulary)
    words = KarpathyDataModule("data", min_count=1)
    texts = [[CAPTIONS[0], "A red sign for Gate B12", "."], [OTHERS[1], "Gate is green, is red", "A Z sign"]]
    found = []
    for data, reward in ((pieces, DecodedReward(build, pieces)), (words, build(words.references("train")))):
        ids = References.of([list(map(data.vocabulary.ids, own)) for own in texts]).with_end()
        found.append(reward(*map(torch.from_numpy, ids.padded()), torch.tensor([0, 1])))
    torch.testing.assert_close(*found)
    assert found[0][0, 0] > found[0][0, 1] > found[0][0, 2]


def test_a_caption_is_explained_scored_and_begun_piece_by_piece(guidecap):
    model, picture = api.load("run"), "images/20.png"
    explained = model.explain(picture)
    assert len(explained.words) > len(CAPTIONS[0].split()) + 1
    assert "".join(explained.words).replace("␣", "") == CAPTIONS[0].replace(" ", "") + "<end>"
    [row] = json.loads(guidecap("caption", "run", picture, "--json").out)
    total = pytest.approx(explained.log_probabilities.sum(), abs=1e-4)
    assert row["log_probability"] == total and model.log_probability(picture, CAPTIONS[0]) == total
    assert model.caption(picture, prefix="Gate B").startswith("Gate B")
    with pytest.raises(ExperimentError, match="pieces that the model does not know: Z"):
        model.caption(picture, prefix="A Z")
    diagnosed = guidecap("diagnose", "run")
    assert diagnosed.code == 0, diagnosed.err
    reported = guidecap("report", "run", "--metrics=cider", "--out=report.html")
    assert reported.code == 0, reported.err


def test_init_takes_the_tokenizer_and_refuses_another():
    settings = BRIEF | {"init": "run", "search.beam": 1, "cross_entropy.learning_rate": 1e-6}
    assert api.train("fc", "data", "more", settings).caption("images/21.png") == CAPTIONS[1]
    with pytest.raises(ExperimentError, match=r"Leave captions\.tokenizer out"):
        api.train("fc", "data", "other", settings | {"captions.tokenizer": "words"})
