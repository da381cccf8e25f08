import json
import os
import shutil
import sys
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from caption_metrics import meteor, spice, tokenizer
from caption_metrics.catalogue import parse_metrics
from caption_metrics.counts import corpus_score, image_counts
from caption_metrics.errors import ScoringError
from caption_metrics.scoring import Scores, score_captions
from caption_metrics.tables import print_scores
from datamodules.captions.cleaning import clean

QUICK = ("bleu", "rouge", "cider")
REFERENCES = {
    1: ["A dog runs on the grass.", "The brown dog is running."],
    2: ["A man rides a red bicycle.", "Someone on a bike", "A cyclist, in red."],
    "café": ["Two cups of café au lait."],
}
PREDICTIONS = {1: "a dog runs on the grass", 2: "a man riding a bike with a", "café": "two mugs of café"}


@pytest.fixture
def java(tmp_path, monkeypatch):
    """Leaves no Java on the PATH. Called with a Python program, it puts that there as `java`."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(program):
        (tmp_path / "java").write_text(f"#!{sys.executable} -IS\nimport os, sys, time\n{program}\n")
        (tmp_path / "java").chmod(0o755)

    return install


def from_counts(scores):
    ids = list(next(iter(scores.per_image.values())))
    return {key: corpus_score(key, image_counts(scores.per_image, key, ids).sum(0)) for key in scores.values}


def sentences(least):
    return st.lists(st.sampled_from(["a", "dog", "cat", "runs"]), min_size=least, max_size=9).map(" ".join)


@given(
    st.lists(st.tuples(sentences(0), st.lists(sentences(1), min_size=1, max_size=4)), min_size=1, max_size=6)
)
def test_any_corpus_scores_as_in_pycocoevalcap(images):
    truths = {image: references for image, (_, references) in enumerate(images)}
    results = {image: [caption] for image, (caption, _) in enumerate(images)}
    scores = score_captions({image: caption for image, (caption,) in results.items()}, truths, QUICK)

    bleus = Bleu().compute_score(truths, results, verbose=0)[0]
    cider, ciders = Cider().compute_score(truths, results)
    expected = {f"Bleu_{order}": bleu for order, bleu in enumerate(bleus, 1)}
    expected |= {"ROUGE_L": Rouge().compute_score(truths, results)[0], "CIDEr": cider}
    assert scores.values == pytest.approx(expected, abs=1e-12)
    assert from_counts(scores) == pytest.approx(expected, abs=1e-12)
    np.testing.assert_allclose(list(scores.per_image["CIDEr"].values()), ciders, atol=1e-12)


def test_line_breaks_order_and_the_type_of_ids_change_nothing():
    breaks = {1: "\r", 2: "\u2028", "café": "\v\f\n"}
    predictions = {
        str(image): text.replace(" ", breaks[image]) for image, text in reversed(PREDICTIONS.items())
    }
    references = {image: [text.replace(" ", breaks[image]) for text in REFERENCES[image]] for image in breaks}
    assert score_captions(predictions, references, QUICK) == score_captions(PREDICTIONS, REFERENCES, QUICK)


def test_an_empty_caption_scores_nothing_and_leaves_the_others(caplog):
    whole = score_captions(PREDICTIONS, REFERENCES, QUICK).per_image["CIDEr"]
    assert score_captions(PREDICTIONS | {2: ""}, REFERENCES, QUICK).per_image["CIDEr"] == whole | {"2": 0}
    assert "empty caption, which counts in the scores: 2." in caplog.text


def test_statistics():
    training = ["Two mugs of CAFÉ!", "a dog runs"]
    scores = score_captions(PREDICTIONS, REFERENCES, ["rouge"], training_captions=iter(training))
    expected = {"mean_length": 17 / 3, "distinct_words": 14, "dangling_share": 1 / 3, "copied_share": 1 / 3}
    assert scores.statistics == pytest.approx(expected)
    assert "copied_share" not in score_captions(PREDICTIONS, REFERENCES, ["rouge"]).statistics


def test_the_signature_tells_references_apart(java):
    def signature(references):
        return score_captions(PREDICTIONS, references, ["rouge"], signature={"beam": 3}).signature

    found = signature(REFERENCES)
    assert found.keys() >= {"tokenizer", "references", "split", "beam", "reward", "version"}
    assert (found["beam"], found["images"], found["reference_captions"]) == (3, 3, 6)
    assert found == signature({image: texts[::-1] for image, texts in reversed(REFERENCES.items())})
    assert found["references"] != signature(REFERENCES | {1: ["A dog.", "A cat."]})["references"]


def test_scores_survive_json():
    scores = score_captions(PREDICTIONS, REFERENCES, QUICK)
    assert Scores.from_json(json.loads(json.dumps(scores.to_json()))) == scores
    assert scores.summary().keys() == {*scores.values, "statistics", "signature", "skipped", "notes"}
    with pytest.raises(ScoringError, match="format 3"):
        Scores.from_json(scores.to_json() | {"format_version": 3})


def test_scores_of_format_1_open_but_are_not_reused():
    scores = score_captions({1: "a dog"}, {1: ["a dog"]}, "rouge")
    saved = {key: value for key, value in scores.to_json().items() if key != "notes"} | {"format_version": 1}
    assert scores.complete and not Scores.from_json(saved).complete
    assert Scores.from_json(saved).values == scores.values


@pytest.mark.parametrize("has_java", [True, False])
def test_accents_and_opening_marks_score_the_same_however_they_are_written(request, has_java):
    if not has_java:
        request.getfixturevalue("java")
    composed = {1: "¡Un niño pequeño! ¿Está en el café?", 2: "Ein Schild „Für Gäste“ hängt dort"}
    decomposed = {image: unicodedata.normalize("NFD", text) for image, text in composed.items()}
    learnt = {image: clean(text) for image, text in decomposed.items()}
    assert learnt[1] == "un niño pequeño está en el café"
    digests = set()
    for written, truths in ((decomposed, composed), (composed, decomposed), (learnt, decomposed)):
        references = {image: [text] for image, text in truths.items()}
        scores = score_captions(written, references, "bleu,rouge", training_captions=truths.values())
        assert list(scores.values.values()) == pytest.approx([1] * 5)
        assert scores.statistics["copied_share"] == 1
        digests.add(scores.signature["references"])
    assert len(digests) == 1


@pytest.mark.parametrize(
    ("words", "note"),
    [
        ("a" * 12, "All 12 images have the same caption, 'plate a'."),
        ("a" * 9 + "bcd", "The 12 images have only 4 distinct captions, and 9 of them have 'plate a'."),
        ("abc" * 10, "The 30 images have only 3 distinct captions, and 10 of them have 'plate a'."),
        ("aaabbbcccddd", None),
    ],
)
def test_one_caption_for_most_images_is_said_aloud(caplog, words, note):
    predictions = {image: f"plate {word}" for image, word in enumerate(words)}
    scores = score_captions(predictions, dict.fromkeys(predictions, ("plate a",)), "rouge")
    assert scores.summary()["notes"] == caplog.messages == ([note] if note else [])


def test_partial_coverage_and_a_tiny_corpus_are_said_aloud(java, caplog):
    scores = score_captions({1: PREDICTIONS[1]}, REFERENCES, ["cider"])
    assert "Only 1 of the 3 images" in caplog.text
    assert "always 0" in caplog.text
    assert scores.signature["unscored_images"] == 2


@pytest.mark.parametrize(
    ("predictions", "references", "message"),
    [
        ({}, REFERENCES, "no predictions"),
        ({1: "a", 7: "b"}, REFERENCES, "no references: 7"),
        ({1: "a"}, {1: []}, "no references: 1"),
        ({1: "a", "1": "b"}, REFERENCES, "as a number and as text: 1"),
        ({1: "a"}, {1: "a dog"}, "list of captions"),
        ({1: "a"}, {1: [""]}, "no words"),
    ],
)
def test_what_cannot_be_scored_is_refused(predictions, references, message):
    with pytest.raises(ScoringError, match=message):
        score_captions(predictions, references, QUICK)


def test_metric_names():
    assert parse_metrics("CIDEr, bleu,cider,") == ("bleu", "cider")
    with pytest.raises(ScoringError, match="Did you mean rouge"):
        parse_metrics("rouge_l")
    with pytest.raises(ScoringError, match="list of metrics is empty"):
        parse_metrics(",")


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (None, "not installed"),
        ("sys.exit('Could not reserve the heap')", "status 1 (Could not reserve the heap)"),
        ("os.kill(os.getpid(), 9)", "lack of memory"),
        ("time.sleep(600)", "hung"),
        ("print('0,5')", "unexpected answer"),
    ],
)
def test_a_broken_java_costs_only_meteor(java, monkeypatch, caplog, program, reason):
    if reason == "hung":
        monkeypatch.setattr(meteor, "PATIENCE_SECONDS", 0.2)
        monkeypatch.setattr(tokenizer, "PATIENCE_SECONDS", 0.2)
    expected = score_captions(PREDICTIONS, REFERENCES, QUICK).values
    if program:
        java(program)
    scores = score_captions(PREDICTIONS, REFERENCES)
    assert scores.values == expected
    assert reason in scores.skipped["meteor"]
    assert "METEOR is skipped" in caplog.text
    assert scores.signature["tokenizer"] == "ptb-python"


def test_a_java_that_reads_nothing_is_killed(java):
    java("print(os.getpid(), flush=True); time.sleep(600)")
    more_than_a_pipe_holds = "word " * 50_000
    reason = score_captions({1: more_than_a_pipe_holds}, {1: ["a"]}, ["meteor"]).skipped["meteor"]
    with pytest.raises(ProcessLookupError):
        os.kill(int(reason.split("'")[1]), 0)


def test_spice_names_all_that_it_needs(java, monkeypatch, tmp_path):
    java("print('openjdk version \"17.0.2\"', file=sys.stderr)")
    monkeypatch.setenv("GUIDECAP_SPICE", str(tmp_path / "jars"))
    reason = score_captions({1: "a dog"}, {1: ["a dog"]}, ["spice"]).skipped["spice"]
    assert all(need in reason for need in ["not Java 17", *spice.CORENLP_JARS, str(tmp_path / "jars")])


def test_spice_results_are_read_by_image(java, monkeypatch, tmp_path):
    # A stand-in for the jar, which needs an old Java and a large download. It answers in reverse order.
    java("""
import json
if "-version" in sys.argv:
    sys.exit(print('java version "1.8.0_101"', file=sys.stderr))
place = sys.argv.index("-out")
images = json.load(open(sys.argv[place - 1]))[::-1]
scores = [{"image_id": i["image_id"], "scores": {"All": {"f": int(i["test"] in i["refs"])}}} for i in images]
json.dump(scores, open(sys.argv[place + 1], "w"))
""")
    monkeypatch.setenv("GUIDECAP_SPICE", str(tmp_path))
    for name in spice.CORENLP_JARS:
        (tmp_path / name).touch()
    scores = score_captions({"x": "a dog", "y": "a cat"}, {"x": ["A dog"], "y": ["a cow"]}, ["spice"])
    assert (scores.values, scores.per_image) == ({"SPICE": 0.5}, {"SPICE": {"x": 1, "y": 0}})


def test_the_table_keeps_names_and_numbers_whole_at_80_columns(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    scores = score_captions(PREDICTIONS, REFERENCES, QUICK)
    scores.values |= {"METEOR": 0.25, "CIDEr": 1.234, "SPICE": 0.2}
    print_scores({"[red]:dog:[/x]": scores, "long/" * 20: Scores({"CIDEr": 0.5}, {"meteor": "no Java"})})
    out = capsys.readouterr().out
    assert max(map(len, out.splitlines())) <= 80
    assert all(part in out for part in ["×100", "[red]:dog:[/x]", "123.4", "50.0", "No METEOR: no Java."])
    assert "…" not in out


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
def test_meteor_survives_awkward_captions_and_follows_from_its_counts():
    predictions = PREDICTIONS | {
        "bars": "a cat",
        "spaced": "a cat",
        "empty": "",
        "lines": "a dog\nruns on\rthe grass",
    }
    references = REFERENCES | {
        "bars": ["a cat ||| a dog"],
        "spaced": ["a cat | | | a dog"],
        "empty": ["a cat"],
    }
    scores = score_captions(predictions, references | {"lines": REFERENCES[1]}, ["meteor"])
    each = scores.per_image["METEOR"]
    assert (each["1"], each["lines"], each["empty"]) == (1, 1, 0)
    assert 0 < each["bars"] == each["spaced"] < 1
    assert from_counts(scores) == pytest.approx(scores.values, abs=1e-12)
    for image, score in each.items():
        assert corpus_score("METEOR", image_counts(scores.per_image, "METEOR", [image])[0]) == pytest.approx(
            score
        )
