import csv
import importlib
import json
import re
import shutil
import sys
from dataclasses import replace

import pytest
from PIL import Image

from datamodules.dataset import Dataset
from datamodules.preparation.pipeline import prepare
from guidecap.config.recipes import layered
from guidecap.config.shaping import differences, shaping_settings
from guidecap.runs.folder import RunFolder
from guidecap.runs.metrics_file import PLACE
from guidecap.studies.plan import plan_study
from guidecap.studies.records import describe_content
from guidecap.studies.running import unfinished_jobs

STUDY = """
columns: [CIDEr, val_cider, minutes]
rows:
  - {name: Plain, preset: fc, seeds: [0, 1]}
  - {name: =Attentive, preset: updown, against: [Plain]}
  - {name: Both, preset: fc, seeds: [0, 1], ensemble: true, against: [Plain]}
"""
ARTICLES = """
from caption_metrics.metric import Metric

class Share(Metric):
    labels = {"Share": "Share of a word"}

    def __init__(self, word):
        self.signature = word

    def per_image(self, corpus):
        captions = [text.split() for text in corpus.captions]
        return {"Share": [(words.count(self.signature), len(words)) for words in captions]}
"""
OWN_CODE = """
from callbacks.self_critical_cider import cider_reward
from lightning_modules.fc import Fc

class Mine(Fc):
    pass

def reward(references):
    return cider_reward(references)
"""
ENOUGH_TO_SCORE = (
    "self_critical.epochs=0",
    "cross_entropy.batch_size=2",
    "trainer.max_epochs=4",
    "search.beam=1",
)
RUNS = (("fc", 0), ("fc", 1), ("updown", 0))


@pytest.fixture
def study(guidecap, trained, quick, tmp_path):
    """A finished study's arguments. Its records are written."""
    for preset, seed in RUNS:
        run = trained(preset, f"seed={seed}", *ENOUGH_TO_SCORE)
        shutil.copytree(run, tmp_path / "runs" / preset / f"seed-{seed}")
    (tmp_path / "mine.yaml").write_text(STUDY)
    arguments = [
        str(tmp_path / "mine.yaml"),
        *quick,
        *ENOUGH_TO_SCORE,
        f"out={tmp_path}",
        f"records={tmp_path / 'records'}",
    ]
    done = guidecap("study", *arguments)
    assert done.code == 0 and "0 of 3 jobs to do" in done.err, done.err
    return arguments


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def to_do(arguments):
    return [job.name for job in unfinished_jobs(plan_study(arguments[0], arguments[1:]))]


def test_a_difference_is_the_one_that_compare_finds(guidecap, study, tmp_path):
    runs = [tmp_path / "runs" / preset / f"seed-{seed}" for preset, seed in RUNS]
    systems = json.loads(guidecap("compare", *runs, "--metrics=cider", "--json").out)["systems"]
    expected = systems[1]["differences"]["CIDEr"]
    row, _ = rows_of(tmp_path / "mine-differences.csv")
    assert list(row.values())[:4] == ["'=Attentive", "Plain", "1", "2"]
    assert expected["value"] != 0
    assert [float(row[key]) / 100 for key in ("difference", "low", "high")] == pytest.approx(
        [expected["value"], *expected["interval"]], abs=1e-3
    )
    summary, (_, scores, _) = RunFolder(runs[2]).summary("cross_entropy"), rows_of(tmp_path / "mine.csv")
    assert float(scores["val_cider_mean"]) == pytest.approx(100 * summary.best, abs=1e-3)
    assert float(scores["minutes_mean"]) == pytest.approx(summary.seconds / 60, abs=1e-3)


def test_logged_columns_are_those_of_the_best_validation(guidecap, study, tmp_path):
    run = RunFolder(tmp_path / "runs" / "updown" / "seed-0")
    rows = [row for row in rows_of(run.metrics) if row["val/loss"]]
    best = max(rows, key=lambda row: float(row["val/cider"]))
    with run.metrics.open("w") as file:
        writer = csv.DictWriter(
            file, [*PLACE, "val/cider", "val/loss", "val/saturated_gates"], extrasaction="ignore"
        )
        writer.writeheader()
        writer.writerows(row | {"val/saturated_gates": 0.25 if row is best else 0.5} for row in rows)
    (tmp_path / "mine.yaml").write_text("presets: [updown]\ncolumns: [val_nll, unigram_nll, saturated_share]")
    shutil.rmtree(tmp_path / "records")
    scored = guidecap("study", *study).out
    assert f"| {float(best['val/loss']):.1f} | – | 25.0 |" in " ".join(scored.split())
    shutil.rmtree(tmp_path / "runs")
    assert guidecap("study", *study).out == scored


def test_records_stand_in_for_runs_and_dataset(guidecap, study, tmp_path):
    tables = (tmp_path / "mine.md").read_text()
    shutil.rmtree(tmp_path / "runs")
    assert to_do(study) == []
    without_data = [argument for argument in study if not argument.startswith("data=")]
    done = guidecap("study", *without_data, "--tables-only")
    assert (done.code, done.out) == (0, tables)
    assert "data= or out= is missing" in guidecap("study", *without_data).err

    (tmp_path / "records" / "updown" / "cross_entropy-seed-0.json").unlink()
    assert to_do(study) == ["updown/seed-0"]
    done = guidecap("study", *study, "--tables-only")
    assert done.code == 1 and "Unfinished: =Attentive has 0 of 1 seed." in done.err
    assert done.out != tables == (tmp_path / "mine.md").read_text()
    (tmp_path / "mine.csv").unlink()
    guidecap("study", *study, "--tables-only")
    assert rows_of(tmp_path / "mine-differences.csv")[0]["difference"] == ""
    (tmp_path / "records" / "fc" / "cross_entropy-seed-0+1.json").unlink()
    assert to_do(study) == ["fc/seed-0", "updown/seed-0", "fc/seed-1"]


def test_a_record_of_something_else_is_neither_used_nor_replaced(guidecap, study, tmp_path):
    path = tmp_path / "records" / "fc" / "cross_entropy-seed-0.json"
    record = json.loads(path.read_text())
    shutil.rmtree(tmp_path / "runs")
    assert "model.dropout: 0.1 there, 0.2 here" in guidecap("study", *study, "model.dropout=0.2").err
    assert "search.beam: 1 there, 2 here" in guidecap("study", *study, "search.beam=2").err
    assert json.loads(path.read_text()) == record
    for change, message in (
        ({"dataset": {"captions": "others"}}, "too old to show whether it was made from the images"),
        ({"dataset": {"digest": "other"}}, "different images, captions, splits or features"),
        ({"format_version": 99}, "from a newer guidecap"),
        ({"unheard_of": 1}, "is damaged"),
    ):
        path.write_text(json.dumps(record | change))
        done = guidecap("study", *study)
        assert done.code == 1 and str(path) in done.err and message in done.err


@pytest.mark.parametrize(
    ("preset", "added", "line"),
    [
        ("updown", "encoder=auto", "end_to_end.*: unused there, used here"),
        ("updown", "guides=[words]", "guides: [] there, ['words'] here"),
        ("aoa", "aoa.layers=2", "aoa.layers: 6 there, 2 here"),
        ("fc", "datamodule=mine:Data", "datamodule: None there, mine:Data here"),
    ],
)
def test_what_a_record_does_not_mention_still_tells_it_from_a_row(preset, added, line):
    recorded, row = (shaping_settings(layered(preset, settings)) for settings in ([], [added]))
    assert differences(recorded, row) == f"\n  {line}"


def test_finished_runs_are_scored_with_the_search_that_the_study_names(guidecap, study, tmp_path):
    assert guidecap("study", *study, "search.beam=2", "search.length_penalty=0.5").code == 0
    record = json.loads((tmp_path / "records" / "updown" / "cross_entropy-seed-0.json").read_text())
    assert record["settings"]["search.beam"] == record["signature"]["beam"] == 2
    assert record["settings"]["search.length_penalty"] == record["signature"]["length_penalty"] == 0.5


def test_a_recorded_run_can_be_lengthened_and_is_not_shown_until_it_is(guidecap, study):
    longer = [*study, "trainer.max_epochs=5"]
    assert "Plain has 0 of 2 seeds" in guidecap("study", *longer, "--tables-only").err
    assert len(to_do(longer)) == 3


def test_a_stage_that_can_no_longer_grow_is_not_shown_as_longer(guidecap, trained, quick, tmp_path):
    shutil.copytree(trained("fc"), tmp_path / "runs" / "fc" / "seed-0")
    refused = guidecap("study", "fc", *quick, f"out={tmp_path}", "trainer.max_epochs=2")
    assert "cross_entropy.epochs: 1 there, 2 here" in refused.err


def test_records_are_not_reused_for_other_pictures_with_the_same_names(
    guidecap, study, scenes_data, tmp_path
):
    shutil.rmtree(tmp_path / "runs")
    pictures = shutil.copytree(scenes_data.parent / "images", tmp_path / "pictures")

    def with_data(name):
        captions = [scenes_data.parent / "captions.json"]
        prepare(tmp_path / name, captions=captions, images=pictures, backbone="pixels", grid=2)
        return guidecap("study", *study, f"data={tmp_path / name}")

    assert "0 of 3 jobs to do" in with_data("same").err
    path = min(pictures.iterdir())
    Image.open(path).point(lambda value: 0).save(path)
    assert "has different images" in with_data("black").err


@pytest.fixture
def own_code(tmp_path, monkeypatch):
    """Writes a module of the user's, as though each command were a new process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(text):
        (tmp_path / "studied.py").write_text(text)
        sys.modules.pop("studied", None)
        importlib.invalidate_caches()

    yield write
    sys.modules.pop("studied", None)


def test_an_edited_metric_scores_again(guidecap, study, own_code, tmp_path):
    def share():
        guidecap("study", *study, "--metrics=studied:Share=a")
        return rows_of(tmp_path / "mine.csv")[1]["Share_mean"]

    own_code(ARTICLES)
    before = float(share())
    own_code(ARTICLES.replace("len(words))", "2 * len(words))"))
    assert 0 < float(share()) == pytest.approx(before / 2, abs=1e-3)
    shutil.rmtree(tmp_path / "runs")
    own_code(ARTICLES)
    assert share() == ""


@pytest.mark.parametrize("key", ["init", "cross_entropy.source", "method", "self_critical.reward"])
def test_nothing_is_reused_once_its_source_or_code_has_changed(
    guidecap, trained, quick, own_code, tmp_path, key
):
    source = shutil.copytree(trained("fc"), tmp_path / "source")
    own_code(OWN_CODE)
    settings = [
        *quick,
        f"{key}={ {'method': 'studied:Mine', 'self_critical.reward': 'studied:reward'}.get(key, source) }",
    ]
    assert guidecap("train", "fc", *settings, "out=runs/fc/seed-0").code == 0
    command = ("study", "fc", *settings, "out=.", "records=records", "--metrics=cider")
    done = guidecap(*command)
    assert done.code == 0 and "0 of 1 jobs" in done.err, done.err

    own_code(OWN_CODE + "SCALE = 2")
    shutil.rmtree(source)
    shutil.copytree(trained("fc", "seed=7"), source)
    assert re.search(
        rf"seed-0 differs from the run .*\n  {key}: its content has changed",
        guidecap(*command, "seeds=0,1").err,
    )
    shutil.rmtree("runs")
    assert re.search(rf"json records a different run .*\n  {key}: its", guidecap(*command).err)


def test_images_that_trained_a_source_are_refused_at_once_or_left_out(
    guidecap, trained, quick, scenes_data, tmp_path
):
    content = json.loads((scenes_data.parent / "captions.json").read_text())
    for image in content["images"][:2]:
        image["split"] = "test"
    (tmp_path / "moved.json").write_text(json.dumps(content))
    pictures, run = scenes_data.parent / "images", tmp_path / "runs" / "fc" / "seed-0"
    prepare(tmp_path / "data", captions=[tmp_path / "moved.json"], images=pictures, backbone="pixels", grid=2)
    settings = ["fc", *quick, f"data={tmp_path / 'data'}", f"init={trained('fc')}"]
    for command in (["study"], ["submit", "--dry-run", "study"]):
        assert "2 of the 12 test images" in guidecap(*command, *settings, f"out={tmp_path}").err
    assert guidecap("train", *settings, f"out={run}").code == 0
    done = guidecap("study", *settings, f"out={tmp_path}", f"records={tmp_path}", "unseen_only=true")
    assert done.code == 0 and "that trained an init= model" in done.out, done.err
    assert (
        json.loads((tmp_path / "fc" / "self_critical-seed-0.json").read_text())["signature"]["images"] == 10
    )

    files = [image["filename"] for image in content["images"] if image["split"] == "test"]
    (tmp_path / "file.json").write_text(json.dumps([{"image_id": file, "caption": "a"} for file in files]))
    compared = guidecap("compare", tmp_path / "file.json", run, "--unseen-only", "--json")
    assert [system["signature"]["images"] for system in json.loads(compared.out)["systems"]] == [10, 10]


def test_records_of_two_sources_are_never_pooled(guidecap, study, tmp_path):
    path = tmp_path / "records" / "fc" / "cross_entropy-seed-0.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"dataset": {"digest": "other"}}))
    without_data = [argument for argument in study if not argument.startswith("data=")]
    assert "different versions of data=" in guidecap("study", *without_data, "--tables-only").err


def test_tables_with_nothing_to_read_leave_the_finished_ones(guidecap, study, tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.glob("mine*")}
    shutil.rmtree(tmp_path / "runs")
    done = guidecap("study", *study, f"records={tmp_path / 'mistyped'}", "--tables-only")
    assert done.code == 1 and "The tables were not written" in done.err
    assert {path: path.read_bytes() for path in tmp_path.glob("mine*")} == before


def test_a_users_metric_is_tested_as_compare_does_and_recorded(guidecap, study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "articles.py").write_text(ARTICLES)
    runs = [tmp_path / "runs" / preset / f"seed-{seed}" for preset, seed in RUNS]
    metrics = "--metrics=cider,articles:Share=a"
    expected = json.loads(guidecap("compare", *runs, metrics, "--json").out)["systems"][1]
    done = guidecap("study", *study, metrics)
    assert done.code == 0 and "# Differences in Share of a word" in done.out, done.err
    row = next(row for row in rows_of(tmp_path / "mine-differences.csv") if row["metric"] == "Share")
    found = expected["differences"]["Share"]
    assert [float(row[key]) / 100 for key in ("difference", "low", "high")] == pytest.approx(
        [found["value"], *found["interval"]], abs=1e-5
    )
    share = float(rows_of(tmp_path / "mine.csv")[1]["Share_mean"])
    assert 0 < share == pytest.approx(100 * expected["scores"]["Share"]["value"], abs=1e-3)

    assert guidecap("study", *study, "--metrics=rouge").code == 0
    shutil.rmtree(tmp_path / "runs")
    assert guidecap("study", *study, metrics).out == done.out
    guidecap("study", *study, "--metrics=articles:Share=the")
    assert rows_of(tmp_path / "mine.csv")[1]["Share_mean"] == ""


def test_format_2_described_a_dataset_without_its_paths(scenes_data, tmp_path):
    def prepared(name, images, **options):
        captions = [scenes_data.parent / "captions.json"]
        prepare(
            tmp_path / name, captions=captions, images=images, **{"backbone": "pixels", "limit": 2} | options
        )
        return Dataset(tmp_path / name)

    folder = shutil.copytree(scenes_data.parent / "images", tmp_path / "photos" / "all")
    ours, theirs = prepared("ours", folder), prepared("theirs", folder.parent)
    assert ours.images[0].file != theirs.images[0].file
    assert describe_content(ours) == describe_content(theirs)
    assert describe_content(ours) != describe_content(prepared("more", folder, limit=3))
    finer = prepared("finer", folder, grid=3)
    assert describe_content(ours) != describe_content(finer)
    for dataset in (ours, theirs, finer):  # As if imported.
        dataset.manifest = replace(dataset.manifest, extractor=None)
    assert describe_content(ours) == describe_content(theirs) != describe_content(finer)
