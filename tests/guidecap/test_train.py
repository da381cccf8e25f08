import shutil
import subprocess
import sys

import pytest
import torch

from datamodules.preparation.pipeline import prepare
from guidecap.config.recipes import resolve
from guidecap.runs.checkpoint_files import read_checkpoint
from guidecap.runs.folder import RunFolder
from guidecap.runs.metrics_file import read_metrics


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def run(trained, tmp_path):
    return RunFolder(shutil.copytree(trained("fc-hsg"), tmp_path / "run"))


@pytest.fixture(scope="module")
def other_data(scenes_data, tmp_path_factory):
    folder, scenes = tmp_path_factory.mktemp("other") / "data", scenes_data.parent
    prepare(folder, captions=[*scenes.glob("*.json")], images=scenes / "images", backbone="pixels", grid=1)
    return folder


def test_help_does_not_import_torch():
    check = "import sys, guidecap.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["updown-hgs"], "There is no preset 'updown-hgs'. Did you mean updown-hsg?"),
        (["mine.yaml"], "mine.yaml: there is no such file"),
        (["fc", "model.hiden=3"], "Did you mean model.hidden?"),
        (["fc", "learning_rate=1"], "cross_entropy.learning_rate"),
        (["fc", "seed=one"], "seed must be a whole number, not 'one'"),
        (["fc", "seed"], "Write settings as key=value"),
        (["fc", "size=huge"], "size must be one of paper, small, tiny"),
        (["fc", "model.dropout=1"], "model.dropout must be below 1, not 1.0"),
        (["fc", "cross_entropy.learning_rate=nan"], "cross_entropy.learning_rate must be"),
        (["fc", "trainer.precision=fp8"], "trainer.precision must be one of"),
        (["fc", "trainer.num_nodes=2"], "would wait for ever"),
        (["fc", "data=nowhere"], "nowhere"),
        (["fc", "data="], "data= is missing"),
        (["fc", "until=teacher"], "until must be one of cross_entropy, self_critical"),
        (["fc", "captions.min_count=9999"], "No word occurs 9999 times"),
        (["fc", "self_critical.reward=nothing:here"], "cannot be imported"),
        (["fc", "trainer.accelerator=cpu", "trainer.devices=17"], "cannot be shared among 17 devices"),
        (["fc-hsg", "self_critical.samples=1"], "must be at least 2 for Hidden State Guidance"),
        (["fc-hsg", "teacher.source=nowhere"], "is not a run"),
    ],
)
def test_a_mistake_gets_one_message_before_any_work(guidecap, quick, tmp_path, arguments, message):
    done = guidecap("train", arguments[0], *quick, f"out={tmp_path / 'run'}", *arguments[1:])
    assert done.code == 1 and message in done.err and len(done.err.splitlines()) == 1
    assert not (tmp_path / "run").exists()


def test_a_run_holds_every_stage_its_metrics_and_its_origin(run):
    stages = ["teacher", "transformation", "cross_entropy", "self_critical"]
    assert run.record().stages == stages
    for path in (which(stage) for stage in stages for which in (run.best, run.last)):
        assert torch.load(path, weights_only=True)["guidecap"]["format_version"] == 4
    rows = read_metrics(run.metrics)
    assert [row["step"] for row in rows if "val/loss" in row] == [3, 6, 9, 9, 12]
    critical = {name for row in rows if row["stage"] == "self_critical" for name in row}
    terms = ("sample_reward", "baseline_reward", "advantage", "length", "states", "state_policy")
    assert critical >= {"val/cider", "train/gradient_norm", *(f"train/{name}" for name in terms)}
    assert not any("val/cider" in row for row in rows if row["stage"] == "teacher")


def test_the_saved_config_trains_the_same_run_again(guidecap, run, tmp_path):
    assert guidecap("train", run.config, f"out={tmp_path / 'again'}").code == 0
    again = RunFolder(tmp_path / "again")
    weights = [read_checkpoint(each.last("self_critical"))[1]["state_dict"] for each in (run, again)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_best_is_the_epoch_with_the_highest_validation_cider(trained):
    run = RunFolder(trained("fc", "trainer.max_epochs=8", "until=cross_entropy"))
    best = max(
        (row for row in read_metrics(run.metrics) if "val/cider" in row), key=lambda row: row["val/cider"]
    )
    assert run.summary("cross_entropy").best == best["val/cider"] > 0
    assert read_checkpoint(run.best("cross_entropy"))[1]["global_step"] == best["step"]


def test_a_finished_run_is_left_alone(guidecap, quick, run):
    before = contents(run.path)
    done = guidecap("train", "fc-hsg", *quick, f"out={run.path}")
    assert done.code == 0 and "nothing to do" in done.err and contents(run.path) == before


def test_other_settings_are_refused_with_the_difference(guidecap, quick, run, other_data):
    before = contents(run.path)
    for preset, setting, message in (
        ("fc-hsg", "seed=3", "seed: 0 there, 3 here"),
        ("fc-hsg", "self_critical.batch_size=8", "self_critical.batch_size: 16 there, 8 here"),
        ("fc-hsg", "guides=[words]", "guides: [] there, ['words'] here"),
        ("fc", "seed=0", "method: fc-hsg there, fc here"),
        ("fc-hsg", f"data={other_data}", "a different dataset"),
    ):
        done = guidecap("train", preset, *quick, f"out={run.path}", setting)
        assert done.code == 1 and message in done.err
    assert contents(run.path) == before


def test_a_folder_of_other_files_is_refused(guidecap, quick, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    done = guidecap("train", "fc", *quick, f"out={tmp_path}")
    assert done.code == 1 and "is not a run" in done.err and len(contents(tmp_path)) == 1


def test_a_run_from_a_newer_release_is_refused(guidecap, quick, run):
    record = run.record()
    record.format_version += 1
    run.write_record(record)
    assert "Upgrade guidecap" in guidecap("train", "fc-hsg", *quick, f"out={run.path}").err


def test_a_borrowed_teacher_gives_the_same_student_and_outlives_its_source(guidecap, quick, run, tmp_path):
    student = RunFolder(tmp_path / "student")
    command = ("train", "fc-hsg", *quick, f"out={student.path}", f"transformation.source={run.path}")
    for _ in range(2):
        done = guidecap(*command, "until=cross_entropy")
        assert done.code == 0 and "as far as until=cross_entropy" in done.err
    expected = read_checkpoint(run.last("self_critical"))[1]["state_dict"]
    shutil.rmtree(run.path)
    assert f"Finished {student.path}." in guidecap(*command).err
    actual = read_checkpoint(student.last("self_critical"))[1]["state_dict"]
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert {row["stage"] for row in read_metrics(student.metrics)} == {"cross_entropy", "self_critical"}


def test_a_teacher_of_another_shape_is_refused(guidecap, quick, run, tmp_path):
    done = guidecap(
        "train", "fc-hsg", *quick, f"out={tmp_path}/new", f"teacher.source={run.path}", "model.hidden=8"
    )
    assert done.code == 1 and "model.hidden: 16 there, 8 here" in done.err


def test_a_stage_without_guides_is_not_borrowed_for_a_guided_run(guidecap, quick, run, tmp_path):
    source = f"cross_entropy.source={run.path}"
    done = guidecap("train", "fc-hsg", *quick, f"out={tmp_path}/new", source, "guides=[words]")
    assert done.code == 1 and "guides: [] there, ['words'] here" in done.err


def test_a_deleted_best_checkpoint_is_named_and_never_replaced_by_an_earlier_stages(guidecap, quick, run):
    run.best("self_critical").unlink()
    for command in (["evaluate", run.path], ["train", "fc-hsg", *quick, f"out={run.path}"]):
        done = guidecap(*command)
        assert done.code == 1 and f"{run.best('self_critical')} is missing" in done.err


def test_more_epochs_do_not_restart_a_stage_whose_last_checkpoint_was_deleted(guidecap, quick, run):
    run.last("self_critical").unlink()
    before = contents(run.path)
    done = guidecap("train", "fc-hsg", *quick, f"out={run.path}", "trainer.max_epochs=2")
    assert done.code == 1 and "last.ckpt is missing" in done.err
    assert contents(run.path) == before


def test_raising_max_epochs_says_and_records_which_stages_stay(guidecap, quick, run):
    done = guidecap("train", "fc-hsg", *quick, f"out={run.path}", "trainer.max_epochs=2")
    assert done.code == 0 and "teacher stays at 1 epoch(s), because a later stage" in done.err
    saved = resolve(str(run.config))
    assert [saved.epochs(stage) for stage in run.record().stages] == [1, 1, 1, 2]
    assert "nothing to do" in guidecap("train", run.config).err


def test_a_source_may_move_but_not_be_swapped(guidecap, quick, run, trained, tmp_path):
    command = ["train", "fc-hsg", *quick, f"out={tmp_path / 'student'}"]
    assert guidecap(*command, f"transformation.source={run.path}", "until=cross_entropy").code == 0
    other = trained("fc-hsg", "seed=1", "until=transformation")
    done = guidecap(*command, f"transformation.source={other}")
    assert done.code == 1 and "transformation.source: " in done.err
    assert guidecap(*command, f"transformation.source={run.path.rename(tmp_path / 'moved')}").code == 0


def test_a_file_may_have_an_empty_section_and_tags_with_commas(tmp_path):
    (tmp_path / "mine.yaml").write_text("preset: fc\nmodel:\n  # hidden: 8\nwandb:\n  tags: a, b\n")
    config = resolve(str(tmp_path / "mine.yaml"))
    assert (config.model, config.wandb.tags) == (resolve("fc").model, ["a", "b"])


def test_a_finished_stage_with_only_damaged_checkpoints_is_not_started_again(guidecap, quick, run):
    best = run.best("self_critical").read_bytes()
    run.last("self_critical").write_bytes(b"damaged")
    done = guidecap("train", "fc-hsg", *quick, f"out={run.path}", "trainer.max_epochs=2")
    assert done.code == 1 and "last.ckpt is missing or damaged" in done.err
    assert run.best("self_critical").read_bytes() == best
