"""Which words a model learns, and what it is told of those that it does not."""

import json

import pytest
from PIL import Image

from datamodules.preparation.pipeline import prepare
from datamodules.tokenizers import scorers_words, words
from guidecap.runs.folder import RunFolder

COLOURS = {"red": 7, "green": 12, "blue": 747, "yellow": 3}
BRIEF = ["size=tiny", "self_critical.epochs=0", "wandb.mode=disabled", "cross_entropy.batch_size=4"]


def dataset_of(folder, sentence):
    (folder / "images").mkdir()
    records = []
    for place, split in enumerate(["train"] * 16 + ["val"] * 4):
        colour, number = list(COLOURS.items())[place % 4]
        picture = Image.new("RGB", (32, 32), colour)
        picture.putpixel((place, 0), (0, 0, 0))
        picture.save(folder / f"images/{place}.png")
        caption = sentence.format(colour=colour, number=number)
        records.append({"image": f"{place}.png", "split": split, "caption": caption})
    (folder / "captions.json").write_text(json.dumps(records))
    prepare(folder / "data", captions=[folder / "captions.json"], images=folder / "images", backbone="pixels")
    return [f"data={folder / 'data'}", f"out={folder / 'run'}", *BRIEF]


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("A Boeing 747 at Gate 12.", "a boeing 747 at gate 12"),
        ("A man's 2 T-shirts, at $3.50!", "a man 's 2 t-shirts at $ 3.50"),
        ("¿Un cafe\u0301?", "un café"),
        ("Две собаки, 2 мяча", "две собаки 2 мяча"),
        ("两只 小狗", "两 只 小 狗"),
    ],
)
def test_words_are_the_scorers_tokens(caption, expected):
    assert words(caption) == expected == scorers_words([caption])[0]


def test_signs_are_written_as_they_were_and_scored_as_the_caption_is():
    caption = "A ball (red) for €5 or £4."
    assert words(caption) == "a ball ( red ) for € 5 or £ 4"
    assert scorers_words([words(caption)]) == scorers_words([caption])


def test_a_caption_of_numbers_is_kept_and_rare_words_are_counted(guidecap, tmp_path):
    settings = dataset_of(tmp_path, "10:30 {number}")
    trained = guidecap("train", "fc", *settings, "cross_entropy.epochs=1", "captions.min_count=5")
    assert trained.code == 0 and "captions.min_count=5 turns 50% of the training words" in trained.err


def test_they_are_so_on_real_captions(real_data):
    lines = (real_data / "flickr8k/Flickr8k.token.txt").read_text().splitlines()[::10]
    captions = [line.partition("\t")[2] for line in lines]
    assert (
        sum(scorers_words([words(each)]) != scorers_words([each]) for each in captions)
        <= len(captions) / 1000
    )


@pytest.mark.parametrize("tokenizer", ["words", "letters"])
def test_numbers_are_learnt_or_counted_and_validation_agrees_with_evaluate(guidecap, tmp_path, tokenizer):
    settings = dataset_of(tmp_path, "A {colour} sign for gate B{number}, {number} metres on.")
    settings += ["captions.tokenizer=letters"] * (tokenizer == "letters")
    trained = guidecap("train", "fc", *settings, "cross_entropy.epochs=15", "checkpoint.minutes=10")
    assert ("drops the numbers from 16 of the 16" in trained.err) == (tokenizer == "letters")
    scored = guidecap("evaluate", tmp_path / "run", "--split=val", "--beam=1", "--metrics=cider", "--json")
    cider = json.loads(scored.out)["CIDEr"]
    assert RunFolder(tmp_path / "run").summary("cross_entropy").best == pytest.approx(cider, abs=1e-4)
    assert (cider == pytest.approx(10)) == (tokenizer == "words")


def test_a_presets_length_is_refused_for_long_captions_and_a_given_one_is_counted(guidecap, tmp_path):
    settings = [*dataset_of(tmp_path, "a wall " * 10 + "that is {colour}"), "cross_entropy.epochs=2"]
    for flags in ([], ["--dry-run"]):
        refused = guidecap("train", "fc", *settings, *flags)
        assert refused.code and "captions.max_length=24 would keep" in refused.err
    assert not (tmp_path / "run").exists()
    trained = guidecap("train", "fc", *settings, "captions.max_length=8")
    assert trained.code == 0 and trained.err.count("truncates 16 of the 16 training captions") == 1
    summary = RunFolder(tmp_path / "run").summary("cross_entropy")
    assert (summary.best, summary.best_epoch) == (0, 2)  # A tie at 0 keeps the later epoch.
