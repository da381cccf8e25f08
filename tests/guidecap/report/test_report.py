"""The `report` command and the data in its page. test_report_browser.py uses the page."""

import html
import json
import re
import shutil

import numpy as np
import pytest

from datamodules.preparation.pipeline import prepare
from guidecap.report.thinning import MOST_POINTS, Point
from guidecap.runs.metrics_file import read_metrics


@pytest.fixture
def report(guidecap, tmp_path):
    def run(*arguments, diagnosis="--no-diagnosis"):
        done = guidecap("report", *arguments, diagnosis, "--out", tmp_path / "report.html")
        assert (done.code, done.out) == (0, ""), done.err
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        return json.loads(re.search(r'application/json">(.*?)</script>', page)[1]), page, done.err

    return run


@pytest.fixture
def runs(trained):
    return [trained("fc-hsg"), trained("ltg-review-net")]


def test_the_page_holds_what_compare_and_evaluate_give(report, guidecap, runs, tmp_path):
    content, page, _ = report(*runs, diagnosis="--diagnosis")

    items = [html.unescape(item) for item in re.findall("<li>(.*?)</li>", page)]
    systems = json.loads(guidecap("compare", *runs, "--json").out)["systems"]
    for place, (run, system) in enumerate(zip(runs, systems, strict=True)):
        cider = 100 * system["scores"]["CIDEr"]["value"]
        assert f"<b>{cider:.1f}</b>" in page
        assert np.mean([entry["scores"]["CIDEr"][place] for entry in content["entries"]]) == pytest.approx(
            cider, abs=0.01
        )
        for name, part in json.loads(guidecap("diagnose", run, "--json").out).items():
            assert name in ("format", "method", "stage") or set(part["findings"]) <= set(items)
        guidecap("evaluate", run, "--metrics", "bleu,rouge,cider", "--predictions", tmp_path / "said.json")
        said = {
            str(row["image_id"]): row["caption"] for row in json.loads((tmp_path / "said.json").read_text())
        }
        assert {entry["id"]: entry["captions"][place] for entry in content["entries"]} == said
    for entry in content["entries"]:
        fc, review = entry["explanations"]
        assert entry["picture"].startswith("data:image/webp")
        assert fc.keys() == {"words", "guides", "stateLosses", "blind"}
        assert review.keys() == {"words", "guides", "grid", "attention", "reviews", "thoughts"}


def test_curves_follow_the_stages_up_to_the_one_that_is_shown(report, runs):
    content, _, _ = report(f"{runs[0]}:cross_entropy", runs[1], "--pictures", 0)

    stages = {stage["name"]: stage["charts"] for stage in content["stages"]}
    assert list(stages) == ["teacher", "transformation", "attributes", "cross_entropy"]
    chart = stages["cross_entropy"][0]
    assert chart["metric"] == "val/cider"
    for run, line in zip(runs, chart["lines"], strict=True):
        rows = [row for row in read_metrics(run / "metrics.csv") if row["stage"] == "cross_entropy"]
        logged = [100 * row["val/cider"] for row in rows if "val/cider" in row]
        assert [Point(*point).mean for point in line["points"]] == pytest.approx(logged, rel=1e-4)
    assert not any("picture" in entry or "explanations" in entry for entry in content["entries"])


def test_a_long_curve_is_thinned_and_keeps_its_extremes_and_infinities(report, runs, tmp_path):
    run = shutil.copytree(runs[1], tmp_path / "run")
    rows = [f"cross_entropy,1,{step},{step},{step if step % 9 else 'inf'}\n" for step in range(1, 5001)]
    (run / "metrics.csv").write_text("stage,epoch,step,stage_step,train/loss\n" + "".join(rows))

    [stage] = report(run, "--pictures", 0)[0]["stages"]

    points = [Point(*point) for point in stage["charts"][0]["lines"][0]["points"]]
    assert len(points) == MOST_POINTS
    for first, point in zip(range(1, 5001, 25), points, strict=True):
        steps = range(first, first + 25)
        finite, infinite = [step for step in steps if step % 9], [step for step in steps if not step % 9]
        assert point.steps == [first, first + 24] and point.mean == pytest.approx(np.mean(finite), rel=1e-4)
        assert point.extremes == [[finite[0]] * 2, [finite[-1]] * 2]
        assert point.not_finite == [["∞", infinite[0], len(infinite)]]


def test_the_pictures_go_to_the_images_that_lead_each_order(report, trained):
    runs = [trained(preset, "model.init_range=1") for preset in ("fc", "soft-attention")]  # Varied captions.
    content, _, _ = report(*runs, "--pictures", 5)

    entries = content["entries"]
    assert sum("picture" in entry for entry in entries) == 5
    cider = np.array([entry["scores"]["CIDEr"] for entry in entries])
    gains = cider[:, 1] - cider[:, 0]
    assert gains.max() > gains.min()
    assert all("picture" in entries[at] for at in (0, gains.argmax(), gains.argmin(), *cider.argmin(axis=0)))


def test_a_missing_or_broken_picture_costs_only_itself(report, runs, scenes_data, tmp_path):
    moved = shutil.copytree(scenes_data.parent / "images", tmp_path / "images" / "deeper")
    (moved / "test-0058.png").unlink()
    (moved / "test-0060.png").write_text("not a picture")

    content, _, err = report(runs[1], "--images", moved.parent)

    assert [entry["file"] for entry in content["entries"] if not entry["picture"]] == [
        "test-0058.png",
        "test-0060.png",
    ]
    assert "2 of 10 images have no thumbnail" in err and "test-0058.png" in err


def test_without_the_image_files_the_rest_remains(report, runs, scenes_data, tmp_path):
    data = shutil.copytree(scenes_data, tmp_path / "data")
    manifest = json.loads((data / "manifest.json").read_text())
    (data / "manifest.json").write_text(json.dumps(manifest | {"images_folder": str(tmp_path / "gone")}))

    content, page, err = report(*runs, "--data", data, diagnosis="--diagnosis")

    assert "gone is not there" in err and "--images" in err and "No diagnosis" not in page
    assert "data:image/webp" not in page
    fc, review = content["entries"][0]["explanations"]
    assert fc["stateLosses"] and review["guides"] and "attention" not in review


def test_training_images_are_refused_or_left_out_and_counted(report, guidecap, runs, scenes_data, tmp_path):
    captions = json.loads((scenes_data.parent / "captions.json").read_text())
    for image in captions["images"][:3]:
        image["split"] = "test"
    (tmp_path / "captions.json").write_text(json.dumps(captions))
    options = {"images": scenes_data.parent / "images", "backbone": "pixels", "grid": 2}
    prepare(tmp_path / "data", captions=[tmp_path / "captions.json"], **options)
    arguments = [runs[1], "--data", tmp_path / "data", "--pictures", 2]

    assert "3 of the 13 test" in guidecap("report", *arguments, "--out", tmp_path / "report.html").err
    content, page, _ = report(*arguments, "--unseen-only")

    assert len(content["entries"]) == 10
    assert 'caution">Images that were used in training are left out: 3.' in page


def test_only_an_earlier_report_is_replaced(report, guidecap, runs, tmp_path):
    report(runs[1], "--pictures", 0)
    assert "<h1>Again</h1>" in report(runs[1], "--pictures", 0, "--title", "Again")[1]

    (tmp_path / "notes.html").write_text("my notes")
    done = guidecap("report", runs[1], "--out", tmp_path / "notes.html")
    assert done.code == 1 and "notes.html exists" in done.err
    assert (tmp_path / "notes.html").read_text() == "my notes"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "report.pdf"], "must end in .html"),
        (["--out", "folder.html"], "is a folder"),
        (["--images", "nowhere"], "--images nowhere: no such folder"),
        (["nowhere"], "nowhere does not exist"),
        (["folder.html"], "is not a run"),
        (["--metrics", "blue"], "Did you mean bleu?"),
    ],
)
def test_a_mistake_gives_one_message_and_no_page(guidecap, runs, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder.html").mkdir()
    done = guidecap("report", runs[0], *arguments)
    assert done.code == 1 and message in done.err
    assert [path.name for path in tmp_path.iterdir()] == ["folder.html"]
