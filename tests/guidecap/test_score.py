import json
import shutil

import pytest

import guidecap as package
from caption_metrics.counts import corpus_score, image_counts
from caption_metrics.errors import ScoringError
from caption_metrics.metric import Metric
from caption_metrics.scoring import score_captions
from datamodules.dataset import Dataset
from datamodules.images.pictures import open_image
from guidecap.evaluation.results_file import read_references, score_file

QUICK = ("--metrics", "bleu,rouge,cider")
IMAGES = [  # Id, file, split, references. Bare words, so that no test waits for Java.
    (1, "dog.jpg", "test", ["a dog runs on the grass", "the brown dog is running"]),
    (2, "bike.jpg", "test", ["a man rides a red bicycle", "someone on a bike"]),
    (3, "cups.jpg", "test", ["two cups of tea"]),
    (4, "cat.jpg", "restval", ["a man on a bike"]),
    (5, "cow.jpg", "val", ["a cow"]),
]
CAPTIONS = {1: "a dog runs", 2: "a man on a bike", 3: "two mugs of tea"}
RESULTS = [{"image_id": image, "caption": caption} for image, caption in CAPTIONS.items()]
BY_FILE = [{"image_id": file, "caption": CAPTIONS[image]} for image, file, _, _ in IMAGES[:3]]
EXPECTED = score_captions(CAPTIONS, {row[0]: row[3] for row in IMAGES[:3]}, ["bleu", "rouge", "cider"]).values


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


@pytest.fixture
def karpathy(tmp_path):
    images = [
        {"imgid": image, "filename": file, "split": split, "sentences": [{"raw": text} for text in texts]}
        for image, file, split, texts in IMAGES
    ]
    return write(tmp_path / "dataset.json", {"images": images})


@pytest.fixture
def score(guidecap, tmp_path, karpathy):
    def run(results, *options, references=karpathy):
        return guidecap(
            "score", write(tmp_path / "results.json", results), "--references", references, *options
        )

    return run


def scores_in(outcome):
    assert outcome.code == 0, outcome.err
    return {key: value for key, value in json.loads(outcome.out).items() if key in EXPECTED}


@pytest.mark.parametrize(
    "results",
    [
        RESULTS,
        BY_FILE,
        [entry | {"image_id": str(entry["image_id"])} for entry in reversed(RESULTS)],
        [entry | {"image_id": float(entry["image_id"]), "caption": [entry["caption"]]} for entry in RESULTS],
        [{"file": f"photos/{entry['image_id']}", "caption": entry["caption"]} for entry in BY_FILE],
        {"annotations": RESULTS},
        "\r\n".join(map(json.dumps, RESULTS)).encode("utf-8-sig"),
        json.dumps(RESULTS, indent=2).encode("utf-16"),
    ],
    ids=["ids", "files", "text ids", "float ids", "caption command", "wrapped", "json lines", "utf-16"],
)
def test_results_in_any_usual_form(score, results):
    assert scores_in(score(results, *QUICK, "--json")) == EXPECTED


def test_the_split_and_training_captions_are_found_in_the_references(score):
    outcome = score(RESULTS, *QUICK, "--json")
    summary = json.loads(outcome.out)
    assert summary["signature"]["split"] == "test"
    assert summary["statistics"]["copied_share"] == 1 / 3
    assert "Only" not in outcome.err


def test_coco_references_and_named_training_captions(score, tmp_path):
    images = [{"id": row[0], "file_name": f"COCO_val2014_{row[0]:012}.jpg"} for row in IMAGES]
    annotations = [{"image_id": row[0], "caption": text} for row in IMAGES for text in row[3]]
    references = write(tmp_path / "coco.json", {"images": images, "annotations": annotations})
    training = write(tmp_path / "mine.txt", b"x.jpg#0\tA dog runs .\nx.jpg#1\tTwo mugs of tea\n")
    outcome = score(RESULTS, *QUICK, "--json", "--training-captions", training, references=references)
    assert scores_in(outcome) == EXPECTED
    assert json.loads(outcome.out)["statistics"]["copied_share"] == 2 / 3
    assert json.loads(outcome.out)["signature"]["split"] is None  # Karpathy's test images are in val2014.
    assert "Only 3 of the 5 images" in outcome.err


def test_a_token_file_with_its_lists(score, tmp_path):
    lines = [
        f"{file}#{number}\t{text}\n" for _, file, _, texts in IMAGES for number, text in enumerate(texts)
    ]
    references = write(tmp_path / "Flickr8k.token.txt", "".join(lines).encode())
    write(tmp_path / "Flickr_8k.testImages.txt", b"dog.jpg\nbike.jpg\ncups.jpg\n")
    write(tmp_path / "Flickr_8k.trainImages.txt", b"cat.jpg\n")
    assert scores_in(score(BY_FILE, *QUICK, "--json", "--split", "test", references=references)) == EXPECTED


def test_the_table_says_what_is_missing_without_java(score, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    outcome = score(RESULTS)
    assert outcome.code == 0
    assert all(
        part in outcome.out for part in ["×100", f"{100 * EXPECTED['CIDEr']:.1f}", "No METEOR: Java is not"]
    )


def test_predictions_from_two_splits_are_said_aloud(score):
    assert "images of test and val" in score([*RESULTS, {"image_id": 5, "caption": "a"}], *QUICK).err


@pytest.mark.parametrize(
    ("results", "options", "message"),
    [
        ([*RESULTS, {"image_id": "2", "caption": "b"}], (), "more than one caption for an image: 2."),
        ([*RESULTS, {"image_id": 99, "caption": "b"}], (), "not in the references: 99."),
        ([*RESULTS, {"image_id": 5}], (), "results.json, entry 4 needs"),
        ([{"image_id": 1, "caption": None}], (), "caption of image 1 should be one string"),
        ([{"image_id": 1, "caption": ["a", "b"]}], (), "more than one caption for an image: 1."),
        ([{"image_id": None, "caption": "a"}], (), "entry 1: the image's id"),
        ([], (), "has no predictions"),
        (b"", (), "has no predictions"),
        (b'[\n{"image_id": 1,', (), "results.json, line 2, column 16: not valid JSON"),
        pytest.param(b"[" * 100_000, (), "nested too deeply", id="deep"),
        pytest.param(b'[{"image_id": %s}]' % (b"9" * 5000), (), "a number that is too long", id="huge"),
        ([{"image_id": 1, "caption": "a " * 5001}], (), "over 10,000 characters: 1."),
        (RESULTS, ("--split", "val"), "not in the val split: 1, 2, 3."),
        (RESULTS, ("--split", "tset"), "not a split"),
        (RESULTS, ("--metrics", "blue"), "Did you mean bleu?"),
    ],
)
def test_mistakes_get_one_message(score, results, options, message):
    outcome = score(results, *QUICK, *options)
    assert (outcome.code, outcome.out) == (1, "")
    assert message in outcome.err


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
def test_published_captions_get_pycocoevalcaps_scores(real_data):
    folder = real_data / "coco-scores"
    images = read_references([folder / "references.json"])
    scores = score_file(folder / "predictions.json", images, ["bleu", "meteor", "rouge", "cider"]).scores
    assert scores.values == pytest.approx(json.loads((folder / "expected.json").read_text()), abs=1e-6)
    for key, value in scores.values.items():  # What `compare` resamples.
        counts = image_counts(scores.per_image, key, list(scores.per_image["CIDEr"]))
        assert corpus_score(key, counts.sum(0)) == pytest.approx(value, abs=1e-9)


@pytest.mark.slow
def test_published_captions_get_the_same_scores_without_java(real_data, installed):
    folder = real_data / "coco-scores"
    arguments = [folder / "predictions.json", "--references", folder / "references.json", "--json"]
    outcome = installed("score", *arguments, env={"PATH": ""})
    expected = json.loads((folder / "expected.json").read_text())
    assert scores_in(outcome) == pytest.approx({key: expected[key] for key in EXPECTED}, abs=2e-4)
    assert json.loads(outcome.out)["signature"]["tokenizer"] == "ptb-python"


@pytest.mark.parametrize(
    ("results", "options"),
    [
        ({str(image): caption for image, caption in CAPTIONS.items()}, ()),
        ("".join(f"{entry['image_id']}\t{entry['caption']}\n" for entry in BY_FILE).encode(), ()),
        (b"".join(json.dumps([entry], indent=1).encode() for entry in RESULTS), ()),
        (
            [
                {"image_id": image, "caption": "the truth", "out": {"text": text}}
                for image, text in CAPTIONS.items()
            ],
            ("--prediction-field", "out.text"),
        ),
        (json.dumps(RESULTS).encode("cp037"), ("--encoding", "cp037")),
    ],
    ids=["by id", "caption command", "joined shards", "described", "named encoding"],
)
def test_results_as_other_programs_write_them(score, karpathy, results, options):
    if "--encoding" in options:
        karpathy.write_bytes(karpathy.read_text().encode("cp037"))
    assert scores_in(score(results, *QUICK, *options, "--json")) == EXPECTED


def test_described_fields_serve_the_predictions_only_if_they_need_them(score, tmp_path):
    references = write(tmp_path / "own.json", [{"n": row[0], "words": row[3]} for row in IMAGES[:3]])
    alike = [{"n": image, "words": caption} for image, caption in CAPTIONS.items()]
    for results in (RESULTS, alike):
        outcome = score(
            results, *QUICK, "--json", "--image-field=n", "--caption-field=words", references=references
        )
        assert scores_in(outcome) == EXPECTED
    assert "--prediction-image-field n --prediction-field NAME" in score(alike, *QUICK).err


def harness(layout):
    return [layout(file, texts, CAPTIONS[image]) for image, file, _, texts in IMAGES[:3]]


@pytest.mark.parametrize(
    ("layout", "image", "field"),
    [
        (
            lambda file, texts, said: {
                "doc": {"file_name": file, "answer": texts},
                "target": str(texts),
                "resps": [[said]],
                "filtered_resps": [said],
                "input": "Tell me all that you can see in this picture",
            },
            "doc.file_name",
            "filtered_resps",
        ),
        (lambda file, texts, said: {"pic": file, "predict": said, "output": texts[0]}, "pic", "predict"),
        (lambda file, texts, said: {"image": file, "text": texts, "response": said}, "image", "response"),
        (lambda file, texts, said: {"file": file, "caption": texts[0].upper(), "hyp": said}, "file", "hyp"),
        (lambda file, texts, said: {"image": file, "ref": " | ".join(texts), "pred": said}, "image", "pred"),
    ],
    ids=["nested", "named like an output", "a usual name", "a results file", "joined"],
)
def test_references_in_a_results_file_are_neither_scored_nor_suggested(score, layout, image, field):
    options = ["--prediction-image-field", image, "--prediction-field", field]
    refused = score(harness(layout), *QUICK)
    assert refused.code == 1 and refused.err.endswith(" ".join(options))
    assert scores_in(score(harness(layout), *QUICK, *options, "--json")) == EXPECTED


def test_references_can_be_scored_on_purpose(score):
    both = harness(lambda file, texts, said: {"file": file, "caption": texts[0], "ours": said})
    assert score(both, *QUICK).err.endswith("--prediction-field NAME")
    alone = harness(lambda file, texts, said: {"file": file, "caption": texts[0], "prompt": "What is it?"})
    for outcome in (
        score(both, *QUICK, "--json", "--prediction-field=caption"),
        score(alone, *QUICK, "--json"),
    ):
        assert scores_in(outcome)["ROUGE_L"] == 1 and "repeat the references" in outcome.err


@pytest.mark.parametrize("key", ["caption", "text"])
def test_markers_are_not_scored(score, key):
    outcome = score(
        [{"image_id": i, key: f"<s> {text}</s>"} for i, text in CAPTIONS.items()], *QUICK, "--json"
    )
    assert scores_in(outcome) == EXPECTED and "special tokens around its captions: <s> </s>" in outcome.err


@pytest.mark.parametrize("form", ["<start> {} <end>", "startseq {}", "{}"])
def test_perfect_captions_are_scored_with_or_without_markers(score, form):
    results = [{"image_id": row[0], "caption": form.format(row[3][0])} for row in IMAGES[:3]]
    assert scores_in(score(results, *QUICK, "--json"))["Bleu_4"] == pytest.approx(1)


def test_joined_references_are_scored_apart(score, tmp_path):
    references = write(tmp_path / "own.json", {row[0]: " | ".join(row[3]) for row in IMAGES[:3]})
    assert "--caption-separator='|'" in score(RESULTS, *QUICK, references=references).err
    outcome = score(RESULTS, *QUICK, "--json", "--caption-separator=|", references=references)
    assert scores_in(outcome) == EXPECTED


def test_a_reference_has_a_limit_too(score, tmp_path):
    references = write(tmp_path / "own.json", dict.fromkeys(CAPTIONS, "a " * 5001))
    assert "The references: some images have a caption of over" in score(RESULTS, references=references).err


def test_a_second_caption_field_is_pointed_out(score):
    outcome = score([entry | {"prediction": "a cat"} for entry in RESULTS], *QUICK)
    assert "give --prediction-field prediction" in outcome.err


def test_an_image_with_only_flagged_references_is_left_out(score, tmp_path):
    annotations = [{"image_id": row[0], "caption": text} for row in IMAGES[:3] for text in row[3]]
    annotations.append({"image_id": 4, "caption": "too dark to tell", "is_precanned": True})
    images = [{"id": row[0], "file_name": row[1]} for row in IMAGES[:4]]
    references = write(tmp_path / "val.json", {"images": images, "annotations": annotations})
    outcome = score([*RESULTS, {"image_id": 4, "caption": "a"}], *QUICK, "--json", references=references)
    assert scores_in(outcome) == EXPECTED
    assert "only flagged references: 4." in outcome.err


def test_repeated_images_are_candidates_and_need_no_references(tmp_path):
    results = write(tmp_path / "results.json", [*RESULTS, *RESULTS])
    assert package.score(results, metrics="diversity")["mBLEU"] == pytest.approx(1)
    with pytest.raises(ScoringError, match="cider needs references"):
        package.score(results, metrics="cider,diversity")


def test_python_returns_what_json_prints(guidecap, karpathy, tmp_path):
    files = [write(tmp_path / "a.json", RESULTS), write(tmp_path / "b.json", BY_FILE)]
    printed = guidecap("score", files[0], "--references", karpathy, *QUICK, "--json").out
    assert package.score(str(files[0]), str(karpathy), metrics=QUICK[1]) == json.loads(printed)
    printed = guidecap("compare", *files, "--references", karpathy, "--json").out
    assert package.compare(files, references=karpathy) == json.loads(printed)


def test_a_dataset_gives_the_references_of_the_predictions_split(score, scenes_data):
    val = [image for image in Dataset(scenes_data).images if image.split == "val"]
    results = [{"image_id": image.id, "caption": image.captions[0] + " today"} for image in val]
    found = score(results, *QUICK, "--json", references=scenes_data)
    assert found.code == 0, found.err
    assert found.out == score(results, *QUICK, "--json", references=scenes_data.parent / "captions.json").out
    summary = json.loads(found.out)
    assert (summary["signature"]["split"], summary["signature"]["images"]) == ("val", 10)
    assert "copied_share" in summary["statistics"]
    assert "not in the test split" in score(results, "--split", "test", references=scenes_data).err
    assert "Give it alone" in score(results, "--references", scenes_data).err


def test_a_dataset_gives_its_pictures_too(scenes_data, tmp_path):
    class Width(Metric):
        labels = {"Width": "Width"}
        needs_pictures = True

        def per_image(self, corpus):
            return {"Width": [corpus.picture(image).width for image in corpus.ids]}

    images = Dataset(scenes_data).images[:2]
    results = write(tmp_path / "said.json", [{"image_id": each.id, "caption": "a shape"} for each in images])
    width = open_image(scenes_data.parent / "images" / images[0].file).width
    assert package.score(results, scenes_data, metrics=[Width()])["Width"] == width
    [system] = package.compare(results, references=scenes_data, metrics=[Width()])["systems"]
    assert system["scores"]["Width"]["value"] == width
