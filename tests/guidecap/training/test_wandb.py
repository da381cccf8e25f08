"""Real offline W&B runs, read back from disk."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from wandb.util import get_core_path

from callbacks.preemption import Interrupted
from datamodules.dataset import ImageRecord
from datamodules.io.lock import FolderLock
from guidecap.config.recipes import resolve
from guidecap.runs.claiming import record_launch
from guidecap.runs.folder import RunFolder
from guidecap.runs.metrics_file import MetricsFile, read_metrics
from guidecap.training.tracking.wandb_run import WandbRun
from tests.processes import Trap, start_training

SETTINGS = ("wandb.mode=offline", "wandb.samples=2", "trainer.log_every_n_steps=1", "trainer.max_epochs=2")


def pieces(run):
    return sorted(Path(run).glob("wandb/offline-run-*"))


def leet(command, *arguments):
    """`wandb leet`, without the seconds that its Python half takes to start."""
    program = [get_core_path(), "leet", command, "--no-observability", *arguments]
    return json.loads(subprocess.run(program, capture_output=True).stdout or "{}")


def history(run, key):
    answers = [
        leet("history", "--keys", key, "--limit", "1000", *piece.glob("*.wandb")) for piece in pieces(run)
    ]
    return [row[key] for answer in answers for row in answer.get("rows") or []]


def overview(piece):
    return leet("summary", *piece.glob("*.wandb"))


def newest_table(run):
    files = pieces(run)[-1].glob("files/media/table/*.json")
    table = max((json.loads(file.read_text()) for file in files), key=lambda table: len(table["data"]))
    return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


def signal_the_service(number):
    """As SLURM does, which signals every process of a job."""
    for children in Path("/proc/self/task").glob("*/children"):
        for child in map(int, children.read_text().split()):
            if Path(f"/proc/{child}/comm").read_text() == "wandb-core\n":
                os.kill(child, number)
                if number != signal.SIGUSR1:
                    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
                return
    pytest.skip("needs /proc to find W&B's service")


@pytest.fixture
def folder(tmp_path):
    return RunFolder(tmp_path / "run")


@pytest.fixture
def launch(folder):
    def start(*settings):
        config = resolve("fc", [f"out={folder.path}", *settings])
        record_launch(folder, config, "fingerprint")
        return WandbRun(config.wandb, folder)

    return start


def validate(wandb, *steps):
    metrics = MetricsFile(wandb.folder.metrics)
    for step in steps:
        place = {"stage": "cross_entropy", "epoch": step, "step": step, "stage_step": step}
        metrics.add(row := place | {"val/cider": 1 / step, "val/loss": 1 / step})
        wandb.log_row(row)


def test_an_experiment_is_one_run_with_every_value(trained, guidecap, tmp_path):
    settings = [*SETTINGS, "wandb.group=paper", "wandb.tags=mine,tiny", "wandb.checkpoints=true"]
    run = shutil.copytree(trained("fc-hsg", *settings), tmp_path / "run")
    rows, found = read_metrics(run / "metrics.csv"), overview(pieces(run)[0])
    assert found["run_id"] == RunFolder(run).record().id
    assert (found["config"]["model"]["hidden"], found["tags"]) == (16, ["fc-hsg", "tiny", "mine"])
    assert history(run, "step") == sorted(history(run, "step"))
    for stage, name in [
        ("teacher", "train/learning_rate"),
        ("transformation", "train/gradient_norm"),
        ("cross_entropy", "train/images_per_second"),
        ("self_critical", "train/sample_reward"),
        ("self_critical", "val/cider"),
    ]:
        values = [row[name] for row in rows if row["stage"] == stage and name in row]
        assert values and history(run, f"{stage}/{name}") == pytest.approx(values)
    for stage in ("transformation", "cross_entropy"):
        kept = RunFolder(run).summary(stage)
        assert found["summary"][f"best/{stage}/{kept.monitor}"] == pytest.approx(kept.best)
    staged = {file.read_bytes() for file in run.glob("wandb/data/artifacts/staging/*")}
    assert RunFolder(run).best("self_critical").read_bytes() in staged

    pictures = [
        file for file in run.glob("wandb/data/artifacts/staging/*") if b"JFIF" in file.read_bytes()[:10]
    ]
    assert len(pictures) == 2
    table = newest_table(run)
    assert all(row["image"] for row in table) and any(content[6:10] == b"JFIF" for content in staged)
    assert [row["file"] for row in table] == [table[0]["file"], table[1]["file"]] * 5
    assert [row["epoch"] for row in table[::2]] == [1, 2, 0, 1, 2]

    command = ["evaluate", run, "--metrics", "cider", "--json"]
    with FolderLock(run):
        assert "not sent to W&B, because the run is still training" in guidecap(*command).err
    cider = json.loads(guidecap(*command).out)["CIDEr"]
    guidecap(*command)  # Sends nothing new.
    assert len(pieces(run)) == 2 and overview(pieces(run)[1])["run_id"] == found["run_id"]
    summary = overview(pieces(run)[1])["summary"]
    assert summary["self_critical/test/CIDEr"] == summary["test/CIDEr"] == pytest.approx(cider)
    guidecap(*command, "--beam", 2)
    assert "self_critical/test,beam=2/CIDEr" in overview(pieces(run)[2])["summary"]


def test_evaluating_a_run_without_wandb_starts_none(trained, guidecap, tmp_path):
    run = shutil.copytree(trained("fc"), tmp_path / "run")
    assert guidecap("evaluate", run, "--metrics", "cider").code == 0
    assert not (run / "wandb").exists()


def test_best_values_and_samples_outlive_a_resume(launch, folder, caplog):
    caplog.set_level("INFO", "guidecap")
    image = ImageRecord(1, "gone.jpg", "val", ("A dog.",), ("a dog",))
    with launch() as wandb:
        for step in (1, 2):
            wandb.log_samples("cross_entropy", step, step, [(image, f"caption {step}")])
            validate(wandb, step)
    with launch("cross_entropy.epochs=99") as wandb:
        wandb.log_samples("cross_entropy", 1, 1, [(image, "a step taken again")])
        wandb.log_samples("cross_entropy", 3, 3, [(image, "caption 3")])
        validate(wandb, 3)
    found = overview(pieces(folder.path)[1])
    assert (found["summary"]["best/val/cider"], found["config"]["cross_entropy"]["epochs"]) == (1, 99)
    assert found["summary"]["best/cross_entropy/val/loss"] == pytest.approx(1 / 3)
    assert [row["caption"] for row in newest_table(folder.path)] == ["caption 1", "caption 2", "caption 3"]
    assert history(folder.path, "step") == [1, 2, 2, 3, 3]
    assert caplog.messages.count(f"To upload this run to W&B: wandb sync {folder.path}/wandb") == 2


def test_a_copy_goes_on_as_another_run_and_a_moved_run_as_itself(launch, folder, tmp_path):
    with launch() as wandb:
        validate(wandb, 1)
    first = folder.record().id

    def go_on(path):
        config, run = resolve(str(path)), RunFolder(path)
        record_launch(run, config, "fingerprint")
        with WandbRun(config.wandb, run) as wandb:
            validate(wandb, 2)
        assert history(path, "step") == [1, 2]
        (logged_as,) = {overview(piece)["run_id"] for piece in pieces(path)}
        assert logged_as == run.record().id
        return logged_as

    assert go_on(shutil.copytree(folder.path, tmp_path / "copy")) != first
    assert go_on(folder.path.rename(tmp_path / "moved")) == first


def test_another_project_gets_the_whole_history(launch, folder):
    for step, settings in enumerate([["wandb.project=first"], [], ["wandb.project=second"]], start=1):
        with launch(*settings) as wandb:
            validate(wandb, step)
    assert [overview(piece)["project"] for piece in pieces(folder.path)] == ["first", "first", "second"]
    assert history(folder.path, "step") == [1, 2, 1, 2, 3]


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_the_service_loses_no_row(launch, folder, number):
    with pytest.raises(Interrupted), launch() as wandb:
        validate(wandb, 1, 2)
        signal_the_service(number)
        validate(wandb, 3)
        raise Interrupted(number)
    with launch() as wandb:
        validate(wandb, 4)
    assert history(folder.path, "step") == [1, 2, 3, 4]


def test_a_service_that_dies_is_replaced_in_the_same_launch(launch, folder, caplog):
    with launch() as wandb:
        validate(wandb, 1)
        signal_the_service(signal.SIGKILL)
        validate(wandb, 2, 3)
    assert history(folder.path, "step") == [1, 2, 3]


def test_settings_that_wandb_refuses_do_not_stop_training(launch, caplog):
    with launch("wandb.project=a/b") as wandb:
        validate(wandb, 1)
    assert "Invalid project name" in caplog.text


@pytest.mark.slow
def test_two_ranks_killed_and_resumed_log_each_step_once(quick, tmp_path):
    arguments = ["fc", *quick, *SETTINGS, f"out={tmp_path}"]
    trap = Trap("lightning_modules.base.CaptioningModule.losses", 6, signal.SIGKILL)
    assert start_training(*arguments, ranks=2, before=trap).wait().codes[0] == -signal.SIGKILL
    assert "resuming from step 3" in start_training(*arguments, ranks=2).succeed().log
    assert len(pieces(tmp_path)) == len(list(tmp_path.glob("wandb/unfinished/wandb/offline-*"))) == 1
    assert history(tmp_path, "row") == list(range(1, len(read_metrics(tmp_path / "metrics.csv")) + 1))
    assert history(tmp_path, "step") == sorted(history(tmp_path, "step"))
