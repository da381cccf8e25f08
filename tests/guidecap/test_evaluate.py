import json
import re
import shutil
import sys

import pytest
from pycocotools.coco import COCO

import guidecap as package
from datamodules.dataset import Dataset
from datamodules.preparation.pipeline import prepare
from guidecap.evaluation import captioning as evaluation
from guidecap.runs.checkpoint_files import read_checkpoint, write_checkpoint
from guidecap.runs.folder import RunFolder

WIDTHS = """
from caption_metrics.metric import Metric

class Width(Metric):
    labels = {"Width": "Picture width"}
    needs_pictures, needs_references = True, False

    def __init__(self, scale):
        self.scale = int(scale)

    def per_image(self, corpus):
        return {"Width": [corpus.picture(image).width / self.scale for image in corpus.ids]}
"""


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained("fc"), tmp_path / "run", ignore=shutil.ignore_patterns("evaluations"))


@pytest.fixture
def evaluate(guidecap):
    def scores(*arguments):
        outcome = guidecap("evaluate", *arguments, "--metrics", "bleu,rouge,cider", "--json")
        assert outcome.code == 0, outcome.err
        return json.loads(outcome.out)

    return scores


@pytest.fixture
def decodings(monkeypatch):
    """Grows by one whenever captions are really made, which is once for these small splits."""
    calls, describe = [], evaluation.describe
    monkeypatch.setattr(evaluation, "describe", lambda *given: calls.append(given) or describe(*given))
    return calls


@pytest.fixture
def other_data(scenes_data, tmp_path):
    """Prepares three of the test scenes again from COCO's kind of file, under ids 7, 8 and 9."""
    files = [image.file for image in Dataset(scenes_data).images[-3:]]

    def make(name, captioned=(), grid=2):
        document = {
            "images": [{"id": number, "file_name": file} for number, file in enumerate(files, 7)],
            "annotations": [{"image_id": number, "caption": "a red circle"} for number in captioned],
        }
        source = tmp_path / f"{name}.json"
        source.write_text(json.dumps(document))
        images = scenes_data.parent / "images"
        prepare(tmp_path / name, captions=[source], images=images, backbone="pixels", grid=grid)
        return tmp_path / name

    return make


def scale_weights(run, factor):
    path = RunFolder(run).best("cross_entropy")
    header, content = read_checkpoint(path)
    for weight in content["state_dict"].values():
        if weight.is_floating_point():
            weight.mul_(factor)
    write_checkpoint(path, content, header)


def test_the_result_is_signed_and_is_what_score_gives(guidecap, evaluate, run, scenes_data, tmp_path):
    found = evaluate(run, "--beam", 2, "--no-unknown", "--predictions", tmp_path / "out.json")
    references = ["--references", next(scenes_data.parent.glob("*.json")), "--metrics", "bleu,rouge,cider"]
    again = json.loads(guidecap("score", tmp_path / "out.json", *references, "--json").out)
    own = {"beam": 2, "reward": "cider-d-with-end", "no_unknown": True}
    assert found == again | {"signature": again["signature"] | own}
    assert (found["signature"]["split"], found["signature"]["images"]) == ("test", 10)
    assert set(found["statistics"]) == {"mean_length", "distinct_words", "copied_share", "dangling_share"}
    assert evaluate(run, "--stage", "cross_entropy")["signature"]["reward"] == "none"


def test_saved_captions_are_reused_and_the_warnings_repeated(guidecap, run, decodings):
    first, second = (guidecap("evaluate", run, "--metrics", "cider") for _ in range(2))
    assert first.out == second.out
    assert all(part in second.out for part in ("×100", "CIDEr", "Dangling", "Signature"))
    assert "10 is too few" in second.err
    assert "ROUGE-L" in guidecap("evaluate", run, "--metrics", "rouge").out
    assert len(decodings) == 1


def test_no_change_of_setting_reuses_captions(evaluate, run, other_data, decodings):
    changes = [
        [],
        ["--beam", 7],
        ["--beam", 7, "--length-penalty", 1],
        ["--no-unknown"],
        ["--no-repeated-trigrams"],
        ["--split", "val"],
        ["--stage", "cross_entropy"],
        ["--data", other_data("test", captioned=[7, 8, 9])],
        ["--sample"],
        *(["--sample", option, value] for option, value in [("--seed", 1), ("--top-k", 2), ("--top-p", 0.5)]),
        ["--sample", "--temperature", 2],
        [run],
    ]
    for count, change in enumerate(changes, 1):
        evaluate(run, *change)
        assert len(decodings) == count, change


def test_other_weights_and_damaged_files_are_captioned_afresh(evaluate, run, decodings):
    first = evaluate(run, "--stage", "cross_entropy")
    for saved in run.glob("evaluations/*/*.json"):
        saved.write_bytes(saved.read_bytes()[:20])
    assert evaluate(run, "--stage", "cross_entropy") == first
    scale_weights(run, 2)
    evaluate(run, "--stage", "cross_entropy")
    assert len(decodings) == 3


def test_captions_are_saved_before_scoring(evaluate, run, decodings, monkeypatch, tmp_path):
    def run_out_of_memory(*_, **__):
        raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(evaluation, "score_captions", run_out_of_memory)
        evaluate(run, "--predictions", tmp_path / "out.json")
    assert len(json.loads((tmp_path / "out.json").read_text())) == 10
    assert "CIDEr" in evaluate(run)
    assert len(decodings) == 1


@pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
def test_scores_made_without_java_give_way_once_it_is_there(evaluate, run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        assert evaluate(run)["signature"]["tokenizer"] == "ptb-python"
    assert evaluate(run)["signature"]["tokenizer"] == "ptb"


def test_images_with_no_references_give_a_file_for_the_test_server(guidecap, run, other_data, tmp_path):
    data, out = other_data("image_info_test2014"), tmp_path / "captions_test2014_fc_results.json"
    assert "Use --predictions" in guidecap("evaluate", run, "--data", data).err
    outcome = guidecap("evaluate", run, "--data", data, "--predictions", out, "--json")
    assert (outcome.code, json.loads(outcome.out)) == (0, {})
    assert [list(result) for result in json.loads(out.read_text())] == [["image_id", "caption"]] * 3
    official = COCO(tmp_path / "image_info_test2014.json")
    official.dataset["info"] = {}
    assert official.loadRes(str(out)).getImgIds() == [7, 8, 9]


def test_another_dataset_is_scored_where_it_has_references(guidecap, run, other_data):
    outcome = guidecap("evaluate", run, "--data", other_data("test", [7, 8]), "--metrics", "rouge", "--json")
    assert "Only 2 of the 3 images" in outcome.err
    assert "copied_share" in json.loads(outcome.out)["statistics"]


def test_an_ensemble_averages_its_members(evaluate, run, trained, tmp_path):
    def captions(*runs):
        found = evaluate(
            *runs, "--stage", "cross_entropy", "--sample", "--predictions", tmp_path / "out.json"
        )
        assert found["signature"].get("ensemble", 1) == len(runs)
        return (tmp_path / "out.json").read_text()

    other = shutil.copytree(trained("updown"), tmp_path / "other")
    scale_weights(other, 4)
    assert captions(run, run) == captions(run)
    assert captions(run, other) == captions(other, run)
    assert captions(run, other) not in (captions(run), captions(other))


def test_an_ensemble_needs_one_vocabulary(guidecap, run, trained):
    outcome = guidecap("evaluate", run, trained("fc", "captions.min_count=60"))
    assert outcome.code == 1
    assert "different vocabularies" in outcome.err


def test_a_lone_checkpoint_scores_as_its_run_does(evaluate, run):
    assert evaluate(RunFolder(run).best("self_critical")) == evaluate(run)


def test_a_run_that_cannot_be_written_is_still_scored(guidecap, run):
    (run / "evaluations").touch()  # Modes would not bind root.
    outcome = guidecap("evaluate", run, "--metrics", "cider")
    assert outcome.code == 0
    assert "cannot be saved" in outcome.err


def test_the_dataset_must_be_there_and_fit(guidecap, run, other_data):
    folder, data = RunFolder(run), other_data("test", [7, 8], grid=3)
    assert "does not fit" in guidecap("evaluate", run, "--data", data).err
    for path, message in [(data, "no longer the dataset"), (data / "gone", "which is not there")]:
        record = folder.record()
        record.data = str(path)
        folder.write_record(record)
        assert message in guidecap("evaluate", run).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--split", "dev"], "must be train, val or test"),
        (["--stage", "teacher"], "only after"),
        (["--beam", 0], "at least 1"),
        (["--top-k", 3], "only with sample"),
        (["--metrics", "cidre"], "Did you mean cider?"),
        (["--predictions", "."], "is a folder"),
    ],
)
def test_mistakes_get_one_message(guidecap, run, options, message):
    outcome = guidecap("evaluate", run, *options)
    assert (outcome.code, outcome.out) == (1, "")
    assert message in outcome.err


def test_predictions_replace_only_earlier_predictions(guidecap, evaluate, run, scenes_data, tmp_path):
    out = tmp_path / "out.json"
    for options in ([], ["--beam", 3, "--n-best", 2], ["--split", "val"]):
        evaluate(run, "--predictions", out, *options)
    theirs = [
        (scenes_data.parent / "captions.json").read_text(),
        '[{"image_id": 1, "caption": "a cat"}, {"image_id": 1, "caption": "one cat"}]\n',
        '[{"image_id": 1, "caption": "a cat"}]\n',
        "[" * 100_000,
        "notes",
    ]
    for content in theirs:
        out.write_text(content)
        assert "did not make it" in guidecap("evaluate", run, "--predictions", out).err
        assert out.read_text() == content


def test_diversity_is_of_the_beam_and_is_what_score_gives(guidecap, run, scenes_data, tmp_path):
    out, metrics = tmp_path / "out.json", "cider,diversity"
    found = package.evaluate(run, metrics=metrics, beam=3)
    assert found == package.evaluate(str(run), metrics=metrics, beam=3, n_best=3, predictions=str(out))
    assert found == json.loads(guidecap("evaluate", run, "--metrics", metrics, "--beam", 3, "--json").out)
    again = package.score(out, scenes_data.parent / "captions.json", metrics=metrics)
    assert found | {"signature": None} == again | {"signature": None}
    assert found["Oracle_CIDEr"] >= found["CIDEr"] == package.evaluate(run, metrics="cider", beam=3)["CIDEr"]
    assert found["signature"]["candidates"] == 3
    assert "Give --beam 5 or --sample" in guidecap("evaluate", run, "--metrics", metrics, "--beam", 1).err


def test_a_users_metric_sees_the_pictures_and_is_never_stale(
    guidecap, run, other_data, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "widths.py").write_text(WIDTHS)
    for data in ([], ["--data", other_data("image_info_test2014")]):  # With references and without.
        for scale in (100, 200):
            outcome = guidecap("evaluate", run, *data, "--metrics", f"rouge,widths:Width={scale}")
            assert re.search(rf"Picture width\n.*\n.* {100 * 96 / scale:.1f}\n", outcome.out), outcome
    (tmp_path / "empty").mkdir()
    outcome = guidecap("evaluate", run, "--metrics", "widths:Width=1", "--images", "empty")
    assert "width cannot find 10 images" in outcome.err


def test_a_later_launch_sets_the_search_that_is_used(guidecap, evaluate, run):
    assert evaluate(run)["signature"]["beam"] > 1
    assert guidecap("train", run, "search.beam=1").code == 0
    assert RunFolder(run).last_config()["search"]["beam"] == 1
    assert evaluate(run) == evaluate(run, "--beam", 1) == evaluate(run, "--stage", "self_critical")
    assert evaluate(run, "--stage", "cross_entropy")["signature"]["beam"] == 1
    assert guidecap("train", run).code == 0
