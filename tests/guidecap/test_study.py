import csv
import json
import shutil
import signal
import statistics
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from caption_metrics.significance import Difference
from guidecap.config.recipes import layered, resolve
from guidecap.errors import ExperimentError
from guidecap.runs.folder import RunFolder, RunRecord
from guidecap.studies import results as study_results
from guidecap.studies.plan import plan_study
from guidecap.studies.results import RowResult, collect_results
from guidecap.studies.running import run_jobs
from guidecap.studies.tables import write_tables

PLACES = ["data=data", "out=out"]
RELEASED = [{"code": {"version": "0.1.0"}}]
THOUSAND = ",".join(map(str, range(1, 1001)))
STUDY = """
title: Fish & chips
seeds: [0, 1]
columns: [Bleu_4, CIDEr, distinct_words]
settings: {trainer.max_epochs: 4, cross_entropy.batch_size: 1, ltg.weight: 1}
rows:
  - {preset: fc, name: Broken, settings: {cross_entropy.learning_rate: 1e30}}
  - {preset: ltg-soft-attention, name: Guided, published: {CIDEr: 102.3}}
  - {preset: ltg-soft-attention, ensemble: true}
"""


def study_file(folder, text):
    (folder / "mine.yaml").write_text(text)
    return str(folder / "mine.yaml")


@pytest.mark.parametrize(
    ("name", "shared"), [*((f"ltg-table{number}", 1) for number in range(1, 6)), ("hsg-table1", 2)]
)
def test_a_papers_table_trains_each_shared_stage_once_for_each_seed(name, shared):
    study = plan_study(name, [*PLACES, "seeds=0,1"])
    seeds = {job.out: job.config.seed for job in study.shared}
    assert sorted(seeds.values()) == [0] * shared + [1] * shared
    for job in study.runs:
        config = job.config
        assert config.wandb.group == name
        assert job.needs is None or seeds[job.needs] == config.seed
        assert (job.needs is None) == (config.method in ("soft-attention", "review-net", "fc", "updown"))


def test_tables_in_one_folder_share_their_runs():
    single, ensembles = (plan_study(name, [*PLACES, "seeds=0"]) for name in ("ltg-table1", "ltg-table2"))
    assert {job.out for job in ensembles.runs} == {job.out for job in single.runs}


def test_rows_are_chosen_by_number_and_keep_their_runs_and_the_controls_that_remain():
    whole, part, no_control = (
        plan_study("fc,fc-hsg,updown", PLACES, only=each) for each in (None, "3,1", "2")
    )
    assert [job.out for job in part.runs] == [job.out for job in whole.runs[::2]] and not part.shared
    assert [row.against for row in (*part.file.rows, *no_control.file.rows)] == [[], ["fc"], []]
    with pytest.raises(ExperimentError, match="3  updown"):
        plan_study("fc,fc-hsg,updown", PLACES, only="4")


def test_a_grid_multiplies_presets_settings_and_seeds(tmp_path):
    text = "presets: [fc, fc-hsg]\nseeds: [3, 4]\n"
    text += "grid: {model.hidden: [8, 16], hsg.cross_entropy_weight: [0, 1]}"
    study = plan_study(study_file(tmp_path, text), PLACES)
    assert len({job.out for job in study.runs}) == 12  # FC has no λ, so it is trained once.
    assert [row.name for row in study.file.rows[1:3]] == [
        "fc model.hidden=16",
        "fc-hsg model.hidden=8 hsg.cross_entropy_weight=0",
    ]
    for job in (*study.shared, *study.runs):
        config = resolve(job.train[1], job.train[2:])
        assert (job.config, job.config.given) == (config, config.given)
    assert len(study.shared) == 4  # A teacher for each width and seed, whatever λ.


def test_a_grid_needs_no_file():
    grid = ["model.hidden=8,16", "self_critical.reward=cider,{cider: 1, bleu: 0.5}", "wandb.tags=a,b"]
    study = plan_study("fc,updown", ["data=a,b", "out=out", *grid, "seeds=0,1"])
    assert study.name == "fc-updown-model.hidden-self_critical.reward"
    assert (len(study.runs), study.file.split, study.data.name) == (16, "val", "a,b")
    first, *others = study.file.rows
    assert first.name == "fc model.hidden=8 self_critical.reward=cider"
    assert all(row.against == [first.name] for row in others)
    config = study.runs[-1].config
    assert (config.method, config.seed, config.model.hidden) == ("updown", 1, 16)
    assert (config.self_critical.reward, config.wandb.tags) == ({"cider": 1, "bleu": 0.5}, ["a", "b"])


def test_a_recipe_or_a_studys_file_takes_a_grid_too(tmp_path):
    for text in ("preset: fc\nmodel: {hidden: 8}", "presets: [fc]\nsettings: {model.hidden: 8}"):
        study = plan_study(study_file(tmp_path, text), [*PLACES, "model.dropout=0,0.25"])
        assert [(job.config.model.hidden, job.config.model.dropout) for job in study.runs] == [
            (8, 0),
            (8, 0.25),
        ]


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("fc,updwn", "seeds=0", "Did you mean updown"),
        ("fc", "model.hidden=8,", "an empty value"),
        ("fc", "model.dropout=0.1,0.10", "the same value twice"),
        ("fc", "model.hidden=8,wide", "must be a whole number"),
        ("fc", "model.hiden=8,16", "Did you mean model.hidden"),
        (
            "fc",
            "trainer.max_epochs=1 cross_entropy.epochs=1,5",
            "max_epochs=1 overrides cross_entropy.epochs",
        ),
        ("fc", "trainer.max_steps=9 cross_entropy.epochs=1,5", "max_steps=9 overrides cross_entropy.epochs"),
        ("ltg-table3", "search.beam=1,5", "`beam` overrides search.beam"),
        ("ltg-table3", "ltg.weight=2,3", "ltg.weight would change nothing"),
        ("fc", "ltg.weight=1,2", "would change nothing"),
        ("soft-attention", "self_critical.kl=0,1", "would change nothing"),
        (
            "fc",
            f"model.hidden={THOUSAND} model.embedding={THOUSAND}",
            "1,000,000 runs .* the limit is 10,000",
        ),
        ("fc", f"model.hidden={THOUSAND} seeds={THOUSAND}", "1,000,000 runs"),
    ],
    ids=lambda text: text[:30],
)
def test_a_wrong_grid_is_refused(name, setting, message):
    with pytest.raises(ExperimentError, match=message):
        plan_study(name, [*PLACES, *setting.split()])


def test_a_grid_is_scored_on_validation_unless_test_is_asked_for(tmp_path):
    def split(text, *settings):
        return plan_study(study_file(tmp_path, f"presets: [fc]\n{text}"), [*PLACES, *settings]).file.split

    grid = "grid: {model.hidden: [8, 16]}"
    assert split(grid) == split("", "model.hidden=8,16") == "val"
    assert split("") == split(grid, "split=test") == split(f"{grid}\nsplit: test") == "test"
    assert split(grid, "model.hidden=16") == "test"  # The choice has been made.


def test_a_control_keeps_its_own_setting_under_a_grid_and_names_keep_their_text(tmp_path):
    text = "rows:\n- {name: 007, preset: fc-hsg, settings: {hsg.cross_entropy_weight: 0}}\n"
    text += "- {preset: fc-hsg, against: [007], settings: {wandb.group: 007}}\n"
    study = plan_study(study_file(tmp_path, text + "grid: {hsg.cross_entropy_weight: [1e-2, 1]}"), PLACES)
    assert [(row.name, row.against) for row in study.file.rows] == [
        ("007", []),
        ("fc-hsg wandb.group=007 hsg.cross_entropy_weight=0.01", ["007"]),
        ("fc-hsg wandb.group=007 hsg.cross_entropy_weight=1", ["007"]),
    ]
    assert [job.config.hsg.cross_entropy_weight for job in study.runs] == [0, 0.01, 1]


def test_a_grid_reads_its_recipe_once(monkeypatch):
    read = []
    monkeypatch.setattr("guidecap.studies.grid.layered", lambda *given: read.append(given) or layered(*given))
    assert len(plan_study("fc-hsg", [*PLACES, "model.hidden=8,16,32", "seeds=0,1"]).runs) == 6
    assert len(read) == 1


@pytest.mark.parametrize(
    ("jobs", "settings", "expected"),
    [
        (2, [], ["3", "GPU-b", "3", "GPU-b"]),
        (2, ["trainer.devices=2"], ["3,GPU-b"] * 2),
        (3, ["trainer.accelerator=cpu"], ["3,GPU-b"] * 3),
        (None, [], ["3,GPU-b"]),
    ],
)
def test_jobs_go_on_each_gpu(monkeypatch, jobs, settings, expected):
    """Two GPUs are pretended. Each run is a process that ends at once."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-b")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr("guidecap.studies.running.POLL_SECONDS", 0)
    events = []

    class Run(subprocess.Popen):
        def __init__(self, command, env):
            events.append(env["CUDA_VISIBLE_DEVICES"])
            super().__init__(["true"])

        def poll(self):
            events.append("look")
            return self.wait()

    study = plan_study("fc", [*PLACES, *settings, "seeds=0,1,2,3,4"])
    monkeypatch.setattr(subprocess, "Popen", Run)
    assert run_jobs(study, study.runs, jobs) == []
    assert events[: events.index("look")] == expected
    assert len(events) == 2 * 5


@pytest.mark.parametrize("ending", [".md", ".tex", ".csv", "-differences.csv"])
def test_tables_replace_only_tables(guidecap, tmp_path, ending):
    arguments = [study_file(tmp_path, "presets: [fc]\ncolumns: [CIDEr]"), "data=d", f"out={tmp_path}"]
    study, path = plan_study(arguments[0], arguments[1:]), tmp_path / f"mine{ending}"
    for _ in range(2):
        write_tables(study, [RowResult("fc", 1, {"CIDEr": [1.0]}, {}, {("CIDEr", "fc"): None})])
    text = "Notes\n" if "csv" in ending else path.read_text() + "Notes\n"
    path.write_text(text)
    assert "or it has been edited" in guidecap("study", *arguments).err
    assert path.read_text() == text


def test_tables_of_an_earlier_release_are_kept_beside_the_new_ones(tmp_path):
    study = plan_study(study_file(tmp_path, "presets: [fc]\ncolumns: [CIDEr]"), ["data=d", f"out={tmp_path}"])
    earlier = {"mine.csv": "system,seeds\nfc,1\n", "mine.md": "A table with notes"}
    for name, text in earlier.items():
        (tmp_path / name).write_text(text)
    for _ in range(2):
        markdown = write_tables(study, [RowResult("fc", 1, {"CIDEr": [1.0]}, {})])
    assert (tmp_path / "mine.md").read_text() == markdown
    assert {path.name: path.read_text() for path in tmp_path.glob("earlier-tables-*/*")} == earlier


def test_the_figure_shows_each_difference_keeps_names_as_text_and_replaces_only_itself(tmp_path):
    study = plan_study(study_file(tmp_path, "presets: [fc]\ncolumns: [CIDEr]"), ["data=d", f"out={tmp_path}"])
    found = Difference(0.012, (-0.004, 0.031), (0, 0), (0, 0), 0.2, False)
    results = [
        RowResult("fc", 1, {"CIDEr": [1.0]}, {}),
        RowResult("$a_1$ <b>", 1, {"CIDEr": [2.2]}, {}, {("CIDEr", "fc"): found}),
    ]
    path, drawings = tmp_path / "mine-differences.svg", set()
    for _ in range(2):
        write_tables(study, results)
        drawings.add(path.read_bytes())
    [drawing] = drawings
    assert {
        "$a_1$ <b> − fc †",
        "+1.2 (-0.4, +3.1)",
        "† compares single runs, and cannot judge the methods",
    } <= set(ElementTree.fromstring(drawing).itertext())
    assert "single runs leaves out some of the randomness" in (tmp_path / "mine.md").read_text()
    path.write_text("<svg/>")
    with pytest.raises(ExperimentError, match="or it has been edited"):
        write_tables(study, results)


def test_twins_are_runs_that_differ_only_after_cross_entropy(tmp_path):
    grid = ["self_critical.kl=0,0.1", "model.dropout=0,0.1", "seeds=0,1"]
    study = plan_study("fc-hsg,soft-attention", [*PLACES, *grid])
    for job in study.runs:
        twins = [(twin.config.seed, twin.config.model.dropout) for twin in study.twins(job)]
        assert twins == [(job.config.seed, job.config.model.dropout)] * (job.config.method == "fc-hsg")
    apart = plan_study(study_file(tmp_path, "presets: [fc]\nshare: false"), [*PLACES, *grid])
    assert not any(map(apart.twins, apart.runs))


@pytest.mark.slow
def test_twins_train_their_cross_entropy_stage_once_to_the_same_end(guidecap, quick, trained, tmp_path):
    text = "rows: [{preset: fc-hsg}, {preset: fc-hsg, stage: cross_entropy}]\n"
    text += "columns: [CIDEr, val_cider, minutes]"
    places = [f"out={tmp_path / 'out'}", f"records={tmp_path / 'records'}"]
    command = ("study", study_file(tmp_path, text), *quick, "self_critical.kl=0,0.1", *places, "--jobs=2")
    done = guidecap(*command)
    assert done.code == 0, done.err
    first, second = (RunFolder(run) for run in sorted((tmp_path / "out" / "runs").glob("*/seed-0")))
    assert second.summary("cross_entropy").source == str(first.path)
    alone = RunFolder(trained("fc-hsg", "self_critical.kl=0.1"))
    ours, theirs = (torch.load(run.last("self_critical"))["state_dict"] for run in (second, alone))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    own, taken = (json.loads(path.read_text()) for path in sorted(tmp_path.glob("records/*/self_critical-*")))
    assert own["stages"]["cross_entropy"] == taken["stages"]["cross_entropy"]
    assert taken["stages"]["teacher"]["epochs"] == 1

    shutil.rmtree(second.path / "self_critical")
    shutil.rmtree(first.path)
    (tmp_path / "records" / second.path.parent.name / "self_critical-seed-0.json").unlink()
    again = guidecap(*command)
    assert again.code == 0 and "1 of 3 jobs to do" in again.err, again.err


def test_a_metric_that_could_not_score_is_refused_before_training(guidecap, quick, tmp_path, monkeypatch):
    command = ("study", "fc", *quick, f"out={tmp_path}")
    assert (
        "Set the study's `beam` to 2 or more"
        in guidecap(*command, "search.beam=1", "--metrics=diversity").err
    )
    monkeypatch.setattr("caption_metrics.clipscore.find_spec", lambda name: None)
    assert "guidecap[clip]" in guidecap(*command, "--metrics=clipscore").err
    assert "Unfinished" in guidecap(*command, "--metrics=clipscore", "--tables-only").err
    assert not list(tmp_path.iterdir())


def test_every_row_gets_its_first_seed_before_any_gets_a_second(tmp_path):
    mine = study_file(tmp_path, "seeds: [5, 2]\nrows: [{preset: fc}, {preset: updown, seeds: [7]}]")
    assert [job.name for job in plan_study(mine, PLACES).runs] == ["fc/seed-5", "updown/seed-7", "fc/seed-2"]
    assert [job.name for job in plan_study(mine, [*PLACES, "seeds=1"]).runs] == ["fc/seed-1", "updown/seed-1"]
    jobs = plan_study("fc-hsg", [*PLACES, "seeds=5,2"]).to_do(lambda config: True)
    assert [(job.config.seed, bool(job.needs)) for job in jobs] == [
        (5, False),
        (5, True),
        (2, False),
        (2, True),
    ]


def test_a_study_that_was_begun_with_one_teacher_for_all_seeds_goes_on_so(tmp_path):
    def planned():
        return plan_study("fc-hsg", ["data=data", f"out={tmp_path}", "seeds=0,1,2"])

    def begin(job, teacher):
        job.out.mkdir(parents=True)
        settings = {"transformation.source": str(teacher.out), "cross_entropy.source": None}
        RunFolder(job.out).write_record(RunRecord("id", "data", "", [], settings, RELEASED))

    begin(planned().runs[0], planned().shared[0])
    new = planned()
    assert len(new.shared) == 3
    begin(new.runs[1], new.shared[0])
    assert [job.needs for job in planned().runs] == [new.shared[0].out] * 3
    begin(new.runs[2], new.shared[2])
    with pytest.raises(ExperimentError, match=r"seed-1 shares its early stages .*seed-2 does not"):
        planned()


@pytest.mark.parametrize("begun", ["runs/ltg-soft-attention/seed-0", "shared/attributes-41334ed6"])
def test_a_study_that_the_release_began_keeps_its_defaults_and_folders(tmp_path, begun):
    arguments = ("ltg-soft-attention,ltg-review-net", ["data=data", f"out={tmp_path}"])
    assert [job.config.ltg.start for job in plan_study(*arguments).runs] == ["attributes"] * 2
    RunFolder(tmp_path / begun).write_record(RunRecord("id", "data", "", [], {}, RELEASED))
    study = plan_study(*arguments)
    assert [resolve(job.train[1], job.train[2:]).ltg.start for job in study.runs] == ["random"] * 2
    assert tmp_path / begun in {job.out for job in (*study.shared, *study.runs)}
    assert "that release's defaults" in write_tables(study, collect_results(replace(study, data=None)))


def test_a_row_meets_its_control_at_the_same_point_of_the_grid(tmp_path):
    text = "rows: [{preset: fc}, {preset: fc-hsg, against: [fc]}]\ngrid: {model.hidden: [8, 16]}"
    rows = plan_study(study_file(tmp_path, text), PLACES).file.rows
    assert [row.against for row in rows] == [[], [], ["fc model.hidden=8"], ["fc model.hidden=16"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("preset: [fc]", "preset"),
        ("presets: [fcc]", "Did you mean fc"),
        ("presets: [fc]\nseed: 1", "Did you mean seeds"),
        ("presets: [fc]\nseeds: [1, 1]", "different numbers"),
        ("presets: [fc]\ngrid: {model.hiden: [1]}", "Did you mean model.hidden"),
        (f"presets: [fc]\nseeds: [{THOUSAND}]\ngrid: {{model.hidden: [{THOUSAND}]}}", "the limit is 10,000"),
        (f"presets: [fc]\nseeds: [{THOUSAND * 300}]", "over the limit of 1 MB"),
        ("presets: [fc]\ncolumns: [cider]", "no column cider"),
        ("rows: [{preset: fc-hsg, stage: teacher}]", "no teacher stage to score"),
        ("rows: [{preset: fc, seeds: []}]", "different numbers"),
        ("rows: [{preset: updown}, {preset: fc, against: [updwn]}]", "Did you mean updown"),
        ("rows: [{preset: fc, against: [fc]}]", "must name exactly one other row"),
    ],
    ids=lambda text: text[:50],
)
def test_a_wrong_study_is_refused(tmp_path, text, message):
    with pytest.raises(ExperimentError, match=message):
        plan_study(study_file(tmp_path, text), PLACES)


def test_two_recipes_with_one_name_are_not_taken_for_one_run(tmp_path):
    (tmp_path / "fc.yaml").write_text("preset: fc\nmodel: {hidden: 8}")
    with pytest.raises(ExperimentError, match="would share the folder"):
        plan_study(study_file(tmp_path, "presets: [fc, fc.yaml]"), PLACES)


def test_a_begun_shared_stage_follows_the_studys_new_devices(tmp_path):
    arguments = ["data=data", f"out={tmp_path}", "seeds=1"]
    [job] = plan_study("ltg-table3", arguments).shared
    job.out.mkdir(parents=True)
    RunFolder(job.out).config.write_text("preset: mil-review-net\ntrainer: {devices: 4}")
    [job] = plan_study("ltg-table3", [*arguments, "loader.workers=3"]).shared
    config = resolve(job.train[1], job.train[2:])
    assert (config.method, config.trainer.devices, config.loader.workers) == ("mil-review-net", None, 3)


def test_tables_show_the_spread_and_the_papers_figure_and_keep_names_as_text(tmp_path):
    study = plan_study(study_file(tmp_path, "presets: [fc]\ncolumns: [CIDEr]"), ["data=d", f"out={tmp_path}"])
    write_tables(study, [RowResult("=a_1 | 5% & <b>", 3, {"CIDEr": [1.0, 2.0, 6.0]}, {"CIDEr": 95.4})])
    markdown, latex = ((tmp_path / f"mine.{suffix}").read_text() for suffix in ("md", "tex"))
    assert r"| =a_1 \| 5% \& \<b\> | 3 | 3.0 ± 2.6 | 95.4 |" in " ".join(markdown.split())
    assert r"=a\_1 \textbar{} 5\% \& \textless{}b\textgreater{} &" in latex and r"3.0 $\pm$ 2.6" in latex
    assert "CIDEr (paper)" in markdown and "CIDEr (paper)" in latex
    [row] = csv.DictReader((tmp_path / "mine.csv").read_text().splitlines())
    assert list(row.values()) == ["'=a_1 | 5% & <b>", "3", "3.0", "2.6458", "95.4"]


def test_published_figures_stand_only_beside_results_on_coco(scenes_data, tmp_path, monkeypatch):
    for name in ("COCO_val2014_000000391895.jpg", "000000391895.jpg"):
        assert study_results.COCO_FILE.fullmatch(name)
    assert not study_results.COCO_FILE.fullmatch("1000268201_693b08cb0e.jpg")
    study = plan_study("ltg-table1", [f"data={scenes_data}", f"out={tmp_path}"])
    assert not any(result.published for result in collect_results(study))
    monkeypatch.setattr(study_results, "COCO_FILE", study_results.re.compile(".*"))
    assert all(result.published for result in collect_results(study))


def test_a_shared_job_is_wanted_only_while_a_run_needs_it():
    study = plan_study("ltg-table1", [*PLACES, "seeds=0"])
    assert study.to_do(lambda config: config.until) == []
    wanted = study.to_do(lambda config: config.until or config.method == "lstm-a5")
    assert [job.config.until for job in wanted] == ["attributes", None]


def test_no_table_is_made_of_runs_with_other_settings(guidecap, trained, quick, tmp_path):
    shutil.copytree(trained("fc"), tmp_path / "runs" / "fc" / "seed-0")
    mine = study_file(tmp_path, "presets: [fc]\ncolumns: [CIDEr]")
    command = ("study", mine, *quick, f"out={tmp_path}", "--tables-only")
    assert "model.hidden: 16 there, 32 here" in guidecap(*command, "model.hidden=32").err
    assert not (tmp_path / "mine.md").exists()
    assert guidecap(*command).code == 0


@pytest.mark.slow
def test_a_study_survives_a_failed_run_and_a_signal_and_skips_what_is_finished(guidecap, quick, tmp_path):
    settings = [setting for setting in quick if "max_epochs" not in setting]
    arguments = ["study", study_file(tmp_path, STUDY), *settings, f"out={tmp_path / 'out'}", "--jobs=2"]
    command = [Path(sys.executable).with_name("guidecap"), *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("attributes epoch 1/4: val"))
        process.send_signal(signal.SIGTERM)
        assert "Run the same command again to resume the study" in process.stderr.read()
    assert process.returncode == 75

    done = guidecap(*arguments)
    assert done.code == 1 and "Failed: fc," in done.err and "Traceback" not in done.err, done.err
    assert done.out == (tmp_path / "out" / "mine.md").read_text()
    broken, guided, ensemble = csv.DictReader((tmp_path / "out" / "mine.csv").read_text().splitlines())
    assert (broken["seeds"], broken["CIDEr_mean"], ensemble["seeds"], ensemble["CIDEr_sd"]) == (
        "0",
        "",
        "2",
        "",
    )
    runs = sorted((tmp_path / "out" / "runs" / "ltg-soft-attention").iterdir())
    scores = [
        100 * json.loads(guidecap("evaluate", run, "--metrics=cider", "--json").out)["CIDEr"] for run in runs
    ]
    assert float(guided["CIDEr_mean"]) == pytest.approx(statistics.mean(scores), abs=1e-3)
    assert float(guided["CIDEr_sd"]) == pytest.approx(statistics.stdev(scores), abs=1e-3)
    assert float(ensemble["CIDEr_mean"]) > 0
    shared = sorted((tmp_path / "out" / "shared").iterdir())
    assert [RunFolder(run).summary("attributes").source for run in runs] == [*map(str, shared)]

    Path(arguments[1]).write_text("\n".join(line for line in STUDY.splitlines() if "Broken" not in line))
    done = guidecap(*arguments)
    assert done.code == 0 and "0 of 4 jobs to do" in done.err
