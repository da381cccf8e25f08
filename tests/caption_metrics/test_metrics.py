"""Each newer metric against its paper's definition, on cases worked by hand; and a user's own."""

import json
import math

import numpy as np
import pytest
from PIL import Image, ImageDraw

from caption_metrics.catalogue import load_metrics
from caption_metrics.chair import Chair
from caption_metrics.clipscore import clip_scores
from caption_metrics.counts import corpus_score, image_counts
from caption_metrics.errors import ScoringError
from caption_metrics.metric import Metric
from caption_metrics.scoring import Scores, score_captions

SYNONYMS = """person, man, baby, passenger
dog, puppy
hot dog
bus
train
tie
knife
chair, seat
toilet
dining table, table, Desk
"""


def from_counts(scores, ids):
    """As `compare` rebuilds a score for resampled images."""
    return {key: corpus_score(key, image_counts(scores.per_image, key, ids).sum(0)) for key in scores.values}


@pytest.fixture
def coco(tmp_path):
    """Image 1 has a dog, 2 a person and a table, and 3 nothing."""
    categories = [{"id": 1, "name": "person"}, {"id": 18, "name": "dog"}, {"id": 67, "name": "dining table"}]
    for split, objects in (("val", {1: [18], 2: [1, 67, 1]}), ("train", {3: []})):
        content = {
            "categories": categories,
            "images": [{"id": image, "file_name": f"{image}.jpg"} for image in objects],
            "annotations": [
                {"id": 10 * image + at, "image_id": image, "category_id": each}
                for image in objects
                for at, each in enumerate(objects[image])
            ],
        }
        (tmp_path / f"instances_{split}2014.json").write_text(json.dumps(content))
    (tmp_path / "synonyms.txt").write_text(SYNONYMS)
    return tmp_path


def test_chair_counts_every_mention_and_trusts_the_references(coco, capsys):
    captions = {1: "a puppy and a man and a man", 2: "men with a knife at a desk", "3.jpg": "a blue sky"}
    references = {1: ["an animal"], 2: ["someone holds two knives"], "3.jpg": ["clouds"]}
    scores = score_captions(captions, references, f"chair={coco}")
    # Of six mentions, the two men of the first caption are not there.
    assert scores.values == pytest.approx({"CHAIRs": 1 / 3, "CHAIRi": 2 / 6})
    assert scores.per_image["CHAIRi"] == pytest.approx({"1": 2 / 3, "2": 0, "3.jpg": 0})
    assert from_counts(scores, ["1", "1", "2"]) == pytest.approx({"CHAIRs": 2 / 3, "CHAIRi": 4 / 9})
    assert from_counts(scores, ["3.jpg"]) == {"CHAIRs": 0, "CHAIRi": 0}
    assert scores.lower_is_better == ["CHAIRs", "CHAIRi"]
    assert capsys.readouterr().out == ""

    (coco / "synonyms.txt").write_text(SYNONYMS + "kite")
    assert Chair(coco).signature != scores.signature["chair"]


@pytest.mark.parametrize(
    ("caption", "objects"),
    [
        ("two hot dogs and a dog", ["hot dog", "dog"]),
        ("a baby dog and a baby", ["dog", "person"]),
        ("passenger trains on train tracks", ["train"]),
        ("a bus and buses and ties and puppies", ["bus", "bus", "tie", "dog"]),
        ("the seat of a toilet", ["toilet"]),
        ("a seat at a dining table", ["chair", "dining table"]),
    ],
)
def test_chair_finds_objects_by_the_authors_rules(coco, caption, objects):
    assert list(Chair(coco).objects_in(caption)) == objects


def test_chair_says_what_it_lacks(coco):
    with pytest.raises(ScoringError, match="lack the images 9"):
        score_captions({9: "a dog"}, {9: ["a dog"]}, f"chair={coco}")
    for content in ("[" * 100_000, "[]", '{"images": [{"id": 1}]}'):
        (coco / "instances_val2014.json").write_text(content)
        with pytest.raises(ScoringError, match="not COCO's instance annotations"):
            score_captions({1: "a dog"}, {1: ["a dog"]}, f"chair={coco}")
    (coco / "synonyms.txt").unlink()
    for name in ("chair", f"chair={coco}", f"chair={coco / 'nowhere'}"):
        with pytest.raises(ScoringError, match="guidecap download chair"):
            load_metrics(name)


def test_diversity():
    candidates = {1: ["a b c d e", "a b c d f"], 2: ["p q r s t", "u v w x y"]}
    references = {1: ["a b c d f"], 2: ["p q r s t"]}
    scores = score_captions(candidates, references, "cider,diversity")
    # Against the other candidate, 4 of 10 words match, 3 of 8 bigrams, 2 of 6 trigrams and 1 of 4 4-grams.
    mutual = (4 / 10 * 3 / 8 * 2 / 6 * 1 / 4) ** (1 / 4)
    first = 10 * (4 / 5 + 3 / 4 + 2 / 3 + 1 / 2) / 4  # Every n-gram has the same weight.
    expected = {"Div_1": (6 / 10 + 10 / 10) / 2, "Div_2": (5 / 10 + 8 / 10) / 2, "mBLEU": mutual}
    expected |= {"Oracle_CIDEr": 10, "CIDEr": (first + 10) / 2}
    assert scores.values == pytest.approx(expected)
    assert from_counts(scores, ["1", "2"]) == pytest.approx(expected)
    assert (scores.signature["candidates"], scores.lower_is_better) == (2, ["mBLEU"])
    assert list(score_captions(candidates, {}, "diversity").values) == ["Div_1", "Div_2", "mBLEU"]
    with pytest.raises(ScoringError, match="These images have 1 or 2"):
        score_captions(candidates | {2: "p q"}, references, "diversity")


def test_clipscore_from_vectors():
    pictures = np.array([[1, 0], [1, 0], [1, 0]])
    captions = np.array([[0.6, 0.8], [-0.6, 0.8], [0.6, 0.8]])
    references = [np.array([[1, 0], [0, 1]]), np.array([[0, -1]]), np.array([[0, -1]])]
    scores = clip_scores(pictures, captions, references)
    assert scores["CLIPScore"] == pytest.approx([2.5 * 0.6, 0, 2.5 * 0.6])
    assert scores["RefCLIPScore"] == pytest.approx([2 / (1 / 1.5 + 1 / 0.8), 0, 0])


@pytest.mark.slow
def test_clipscore_is_what_openais_weights_give():
    open_clip = pytest.importorskip("open_clip")
    pictures = {colour: Image.new("RGB", (300, 200), "white") for colour in ("red", "blue")}
    for colour, picture in pictures.items():
        ImageDraw.Draw(picture).ellipse((90, 40, 210, 160), fill=colour)
    references = {"red": ["A red circle."], "blue": ["A cow.", "A blue circle."]}
    captions = dict.fromkeys(pictures, "A red circle.")
    scores = score_captions(captions, references, "clipscore", picture=pictures.get)
    fit, with_references = scores.per_image["CLIPScore"], scores.per_image["RefCLIPScore"]
    assert fit["red"] > fit["blue"]
    assert with_references["red"] == pytest.approx(2 / (1 / fit["red"] + 1), abs=1e-5)

    name = f"hf-hub:{scores.signature['clipscore']}"
    model, resize = open_clip.create_model_from_pretrained(name)
    image = model.encode_image(resize(pictures["red"])[None], normalize=True)
    text = model.encode_text(open_clip.get_tokenizer(name)(["A photo depicts A red circle."]), normalize=True)
    assert fit["red"] == pytest.approx(2.5 * (image @ text.T).item(), abs=1e-4)
    alone = score_captions(captions, {}, "clipscore", picture=pictures.get)
    assert alone.values == {"CLIPScore": scores.values["CLIPScore"]}

    # The prompt and the two markers take five of the 77 tokens.
    long = score_captions({"red": "red " * 72, "blue": "blue " * 73}, {}, "clipscore", picture=pictures.get)
    assert long.notes == ["1 of 2 captions were truncated to 77 tokens, which is CLIP's limit."]


class Given(Metric):
    labels = {"Bleurt": "BLEURT"}
    signature = "v2"

    def __init__(self, rows=None):
        self.rows = rows

    def per_image(self, corpus):
        return self.rows


@pytest.mark.parametrize(
    ("rows", "value"), [([1, 0.5], 0.75), (np.array([1, 0], np.float32), 0.5), ([(1, 1), (0, 3)], 0.25)]
)
def test_a_users_metric_gives_means_or_shares(rows, value):
    scores = score_captions({1: "a", 2: "b"}, {1: ["a"], 2: ["b"]}, [Given({"Bleurt": rows}), "bleu"])
    assert scores.values["Bleurt"] == from_counts(scores, ["1", "2"])["Bleurt"] == value
    assert (scores.labels, scores.signature["given"]) == ({"Bleu_4": "BLEU-4", "Bleurt": "BLEURT"}, "v2")
    assert Scores.from_json(json.loads(json.dumps(scores.to_json()))) == scores


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ([Given({"Bleurt": [1]})], "for each of the 2 images"),
        ([Given({"Bleurt": [1, math.nan]})], "finite number"),
        ([Given({"Bleurt": 0.5})], "for each of the 2 images"),
        ([Given({"Other": [1, 1]})], "keys are in its `labels`"),
        ([Given([1, 1])], "keys are in its `labels`"),
        ([Given(), Given()], "Two scores have the key Bleurt"),
        ([Metric()], "needs `labels`"),
        ([Given], "nor an instance"),
        ("nowhere:Mine", "cannot be imported"),
        ("json:loads", "not a subclass"),
        ("cider=3", "has the wrong arguments"),
    ],
)
def test_a_wrong_metric_gets_one_message(metrics, message):
    with pytest.raises(ScoringError, match=message):
        score_captions({1: "a", 2: "b"}, {1: ["a"], 2: ["b"]}, metrics)
