import csv
import json
import shutil

import pytest
from PIL import Image

from guidecap.runs.folder import RunFolder, RunRecord

IMAGES = 12


@pytest.fixture
def compare(guidecap, tmp_path, monkeypatch):
    """In a folder where right3.json describes three images well, and so on."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    truths = {f"{image}.jpg": f"a thing{'s' * image} on grass" for image in range(IMAGES)}
    (tmp_path / "truth.txt").write_text("".join(f"{file}#0\t{text}\n" for file, text in truths.items()))
    for right in range(IMAGES + 1):
        captions = [*list(truths.values())[:right], *["a"] * (IMAGES - right)]
        results = [{"image_id": file, "caption": text} for file, text in zip(truths, captions, strict=True)]
        (tmp_path / f"right{right}.json").write_text(json.dumps(results))
    (tmp_path / "part.json").write_text(json.dumps(results[:5]))
    return lambda *arguments: guidecap("compare", *arguments, "--references", "truth.txt")


def systems_in(outcome):
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)["systems"]


def test_files_get_the_scores_of_score_and_a_verdict(compare, guidecap):
    first, near, far = systems_in(compare("right3.json", "right4.json", "right12.json", "--json"))
    alone = guidecap(
        "score", "right3.json", "--references", "truth.txt", "--metrics", "bleu,rouge,cider", "--json"
    )
    for key, found in first["scores"].items():
        assert found["value"] == pytest.approx(json.loads(alone.out)[key])
        assert found["interval"][0] < found["value"] < found["interval"][1]
    assert not near["differences"]["CIDEr"]["significant"]
    assert far["differences"]["CIDEr"]["significant"]


def test_the_table_says_what_one_run_cannot_show(compare):
    out = " ".join(compare("right3.json", "right12.json").out.split())
    assert all(
        part in out for part in ["CIDEr ×100", "BLEU-4", "+750.0", "*<0.001", "several seeds", "Signature"]
    )


THREE = ("right1.json", "right11.json", "right12.json")


def test_the_best_is_named_with_those_that_are_not_significantly_different(compare):
    assert " ".join(compare(*THREE).out.split()).startswith(
        "Of these runs, right12.json has the best CIDEr (1000.0), "
        "but is not significantly different from right11.json (916.7). "
        "It leads right1.json (83.3) by more than the choice of images explains. "
        "With one run of each, this cannot judge the methods"
    )
    assert "and leads right1.json (83.3) by more" in " ".join(compare(*THREE[::2]).out.split())
    assert compare(THREE[0]).out.startswith("right1.json has a CIDEr of 83.3.")


def test_every_pair_is_tested_and_corrected(compare):
    found = json.loads(compare(*THREE, "--json").out)
    assert found["best"] == {
        "metric": "CIDEr",
        "system": THREE[2],
        "not_told_from": [THREE[1]],
        "judges_methods": False,
    }
    assert "cannot judge the methods" in found["verdict"]
    pairs = {(pair["system"], pair["against"]): pair["differences"]["CIDEr"] for pair in found["pairs"]}
    assert {gap["compares"] for gap in pairs.values()} == {"single runs"}
    assert list(pairs) == [(THREE[2], THREE[1]), (THREE[2], THREE[0]), (THREE[1], THREE[0])]
    assert pairs[THREE[2], THREE[0]].items() > found["systems"][2]["differences"]["CIDEr"].items()
    least, _, most = ordered = sorted(gap["p_value"] for gap in pairs.values())
    assert ordered[1] == least  # No resample reaches 0 for the two wide gaps, and equal p's stay equal.
    assert [gap["holm_p_value"] for gap in pairs.values()] == pytest.approx([most, 3 * least, 3 * least])
    margins = [50 * (gap["interval"][1] - gap["interval"][0]) for gap in pairs.values()]
    assert f"about {min(margins):.1f} to {max(margins):.1f} CIDEr" in " ".join(compare(*THREE).out.split())


def test_tables_for_a_paper_and_a_spreadsheet(compare):
    arguments = ("@a_1|b=right1.json", *THREE[1:], "--format")
    worst, _, best = csv.DictReader(compare(*arguments, "csv").out.splitlines())
    assert (worst["system"], worst["CIDEr"], worst["CIDEr_behind_best"]) == ("'@a_1|b", "83.3333", "916.6667")
    assert (best["CIDEr"], best["holm_p"]) == ("1000.0", "")
    rows = [line for line in compare(*arguments, "markdown").out.splitlines() if line.startswith("|")]
    assert len(rows) == 2 * (2 + 3) and rows[2].startswith(r"| @a_1\|b ")
    assert r"@a\_1\textbar{}b " in compare(*arguments, "latex").out


OWN_METRIC = """
from caption_metrics.metric import Metric

class Terse(Metric):
    labels = {"Terse": "One-word share"}
    lower_is_better = ("Terse",)

    def per_image(self, corpus):
        return {"Terse": [" " not in caption for caption in corpus.captions]}

class Red(Metric):
    labels = {"Red": "Red"}
    needs_pictures, needs_references = True, False

    def per_image(self, corpus):
        return {"Red": [corpus.picture(image).getpixel((0, 0))[0] / 255 for image in corpus.ids]}
"""


@pytest.fixture
def own_metric(compare, tmp_path, monkeypatch):
    (tmp_path / "compared_metrics.py").write_text(OWN_METRIC)
    monkeypatch.syspath_prepend(tmp_path)


def test_a_users_metric_gets_intervals_and_may_decide_by_being_lowest(compare, own_metric):
    arguments = (*THREE, "--metrics", "cider,compared_metrics:Terse", "--by", "terse")
    found = json.loads(compare(*arguments, "--json").out)
    assert found["best"] == {
        "metric": "Terse",
        "system": THREE[2],
        "not_told_from": [THREE[1]],
        "judges_methods": False,
    }
    worst = found["systems"][0]["scores"]["Terse"]
    assert worst["interval"][0] < worst["value"] == pytest.approx(11 / 12)
    assert compare(*arguments).out.startswith(
        "Of these runs, right12.json has the lowest One-word share (0.0)"
    )
    assert "One-word share ↓" in compare(*arguments, "--format", "markdown").out
    row = next(csv.DictReader(compare(*arguments, "--format", "csv").out.splitlines()))
    low, behind, high = (float(row[f"Terse_behind_best{end}"]) for end in ("_low", "", "_high"))
    assert low < behind == 91.6667 <= high


def test_a_metric_of_the_pictures_alone_needs_no_references(guidecap, own_metric, tmp_path):
    for image in range(IMAGES):
        Image.new("RGB", (4, 4), (255 * (image < 3), 0, 0)).save(tmp_path / f"{image}.jpg", "png")
    arguments = ("compare", *THREE[:2], "--metrics", "compared_metrics:Red", "--json")
    assert "--images" in guidecap(*arguments).err
    assert systems_in(guidecap(*arguments, "--images", "."))[0]["scores"]["Red"]["value"] == 0.25


def test_diversity_is_compared_only_among_as_many_candidates(compare, tmp_path):
    for name, captions in {
        "same": ["a b", "a b"],
        "varied": ["a b", "c d"],
        "three": ["a", "b", "c"],
    }.items():
        results = [{"image_id": f"{image}.jpg", "caption": captions} for image in range(IMAGES)]
        (tmp_path / name).write_text(json.dumps(results))
    _, varied = systems_in(compare("same", "varied", "--metrics", "diversity", "--json"))
    assert varied["differences"]["Div_1"]["interval"] == pytest.approx([0.5, 0.5])
    assert "three has 3" in compare("same", "three", "--metrics", "diversity").err


def test_files_are_read_as_score_reads_them(compare, guidecap, tmp_path):
    rows = [f"{image}.jpg,şu {'a' * (image + 1)},x" for image in range(IMAGES)]
    (tmp_path / "table.csv").write_text("\n".join(["resim,metin,not", *rows]), encoding="cp1254")
    options = ("--image-field", "resim", "--caption-field", "metin", "--encoding", "cp1254", "--json")
    [system] = systems_in(guidecap("compare", "table.csv", "--references", "table.csv", *options))
    assert system["scores"]["ROUGE_L"]["value"] == 1


def test_paths_may_start_at_home(compare, guidecap, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert systems_in(guidecap("compare", "a=~/right3.json", "--references=~/truth.txt", "--json"))


def test_files_under_one_name_are_seeds(compare):
    arguments = ["[b]old=right2.json", "new=right10.json", "[b]old=right3.json", "new=right12.json"]
    assert [(s["name"], len(s["runs"])) for s in systems_in(compare(*arguments, "--json"))] == [
        ("[b]old", 2),
        ("new", 2),
    ]
    out = compare(*arguments).out
    assert "Seeds only" in out
    assert "[b]old" in out
    assert "…" not in out
    assert max(map(len, out.splitlines())) <= 80


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["right3.json", "part.json"], "different images (12 and 5"),
        (["right3.json", "absent.json"], "absent.json does not exist"),
        (["right3.json", "."], "is not a run"),
        (["right3.json", "--format", "csv", "--json"], "Give one of them"),
        (["right3.json", "--by", "spice"], "not among the scores of --metrics: BLEU-1"),
        (["right3.json", "--beam", "3"], "are for runs"),
    ],
)
def test_mistakes_get_one_message(compare, arguments, message):
    outcome = compare(*arguments)
    assert (outcome.code, outcome.out) == (1, "")
    assert message in outcome.err


def test_files_need_references(compare, guidecap):
    assert "Give --references" in guidecap("compare", "right3.json", "right4.json").err


def test_runs_with_no_model_are_named_and_the_others_are_compared(compare, guidecap, tmp_path):
    stages = ["teacher", "cross_entropy"]
    RunFolder("diverged").write_record(RunRecord("id", "data", "fingerprint", stages, {"method": "fc-hsg"}))
    for file in ("diverged/teacher/best.ckpt", "queued/job.sbatch"):
        (tmp_path / file).parent.mkdir()
        (tmp_path / file).touch()
    outcome = compare("diverged", *THREE, "queued", "--json")
    assert systems_in(outcome) == systems_in(compare(*THREE, "--json"))
    found = json.loads(outcome.out)
    assert found["left_out"] == {
        "diverged": "it has no cross_entropy checkpoint",
        "queued": "it has not started",
    }
    assert found["verdict"].endswith("Runs with no model are left out: diverged, queued.")
    assert "diverged is left out, because it has no cross_entropy checkpoint" in outcome.err

    page = guidecap("report", "diverged", *THREE, "--references", "truth.txt")
    assert page.code == 0 and "are left out: diverged." in (tmp_path / "report.html").read_text("utf-8")
    nothing = guidecap("compare", "diverged", "queued")
    assert nothing.code == 1 and "None of these runs has a model" in nothing.err


@pytest.mark.slow
def test_runs_are_grouped_by_their_settings(guidecap, trained):
    runs = [trained("fc"), trained("fc", "model.hidden=8", "cross_entropy.ema=0.5"), trained("fc", "seed=7")]
    first, second = systems_in(guidecap("compare", *runs, "--json"))
    assert [run["path"] for run in first["runs"]] == [str(runs[0]), str(runs[2])]
    assert first["settings"] == {"model.hidden": 16, "cross_entropy.ema": 0}  # A default, so unrecorded.
    assert second["settings"] == {"model.hidden": 8, "cross_entropy.ema": 0.5}
    assert "model.hidden" in guidecap("compare", *runs).out


@pytest.mark.slow
def test_seeds_that_share_a_teacher_are_one_system_wherever_it_has_gone(guidecap, trained, tmp_path):
    first = trained("fc-hsg")
    source = shutil.copytree(first, tmp_path / "source")
    second = trained("fc-hsg", "seed=7", f"teacher.source={source}")
    shutil.rmtree(source)
    [system] = systems_in(guidecap("compare", first, second, "--json"))
    assert system["shared_stages"] == ["teacher"]


@pytest.mark.slow
def test_stages_of_one_run_can_be_compared(guidecap, trained):
    run = trained("fc-hsg")
    before, after = systems_in(guidecap("compare", f"{run}:cross_entropy", run, "--json"))
    assert (before["name"], after["name"]) == ("fc-hsg:cross_entropy", "fc-hsg")
    assert (before["settings"]["stage"], after["settings"]["stage"]) == ("cross_entropy", "self_critical")
    assert "only after" in guidecap("compare", f"{run}:teacher", run).err


@pytest.mark.slow
def test_a_run_equals_its_own_predictions_but_not_those_of_another_split(
    guidecap, trained, scenes_data, tmp_path
):
    run = shutil.copytree(trained("fc"), tmp_path / "run")
    for split in ("test", "val"):
        guidecap(
            "evaluate",
            run,
            "--split",
            split,
            "--metrics",
            "cider",
            "--predictions",
            tmp_path / f"{split}.json",
        )
    references = ["--references", next(scenes_data.parent.glob("*.json"))]
    for options in ([], references):
        _, same = systems_in(guidecap("compare", tmp_path / "test.json", run, "--json", *options))
        assert same["differences"]["CIDEr"]["interval"] == [0, 0]
    assert "different splits" in guidecap("compare", run, tmp_path / "val.json", *references).err


@pytest.mark.slow
def test_a_file_beside_a_run_is_scored_on_that_runs_pictures(guidecap, own_metric, trained):
    guidecap("evaluate", trained("fc"), "--metrics", "cider", "--predictions", "said.json")
    arguments = ("said.json", trained("fc"), "--metrics", "compared_metrics:Red", "--json")
    file, run = systems_in(guidecap("compare", *arguments))
    assert file["scores"] == run["scores"] and run["scores"]["Red"]["value"] > 0
