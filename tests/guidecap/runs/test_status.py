"""What became of a run, as `guidecap info` and the run's own folder tell it."""

import json
import logging
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from pytorch_lightning import Callback

import guidecap as api
from callbacks import run_progress
from datamodules.io.lock import LEASE, FolderLock
from guidecap.runs.folder import RunFolder
from guidecap.runs.provenance import PACKAGES
from tests.processes import Trap, start_training

STEP = "lightning_modules.base.CaptioningModule.losses"


class Trouble(Callback):
    """Acts after the fourth step, which is the first of the second epoch."""

    action = None

    def on_train_batch_end(self, trainer, module, *_):
        if trainer.global_step == 4 and Trouble.action:
            Trouble.action(module)


def crash(*_):
    raise RuntimeError("the disk is on fire")


@pytest.fixture
def rows(guidecap):
    return lambda *paths: json.loads(guidecap("info", *paths, "--json").out)


@pytest.fixture
def command(quick, tmp_path):
    return ("fc", *quick, "trainer.max_epochs=2", f"out={tmp_path}/run")


@pytest.fixture
def troubled(guidecap, command):
    return lambda: guidecap("train", *command, f"trainer.callbacks=[{__name__}:Trouble]")


def test_a_folder_of_runs_gives_a_row_for_each(guidecap, rows, trained, tmp_path):
    names = ["runs/fc/seed-2", "runs/fc/seed-10", "runs/fc/seed-11", "shared/early"]
    for name in names:
        source = trained("fc", "until=cross_entropy") if "shared" in name else trained("fc")
        shutil.copytree(source, tmp_path / name)
    (tmp_path / names[2] / "run.json").write_text("{")
    (tmp_path / "table.md").touch()
    (tmp_path / "runs/loop").symlink_to(tmp_path)
    whole, _, damaged, early = found = rows(tmp_path)
    assert [row["path"] for row in found] == [str(tmp_path / name) for name in names]
    assert [row["state"] for row in found] == ["finished", "finished", "failed", "finished"]
    assert (whole["stage"], whole["progress"], whole["seconds_left"]) == ("self_critical", 1, 0)
    assert whole["best"] == RunFolder(trained("fc")).summary("self_critical").best
    files = [path for path in (tmp_path / names[0]).rglob("*") if path.is_file()]
    assert whole["bytes"] == sum(path.stat().st_size for path in files)
    assert "run.json is damaged" in damaged["reason"] and early["until"] == "cross_entropy"
    assert rows(tmp_path / names[0], tmp_path / "table.md", tmp_path / "shared") == [whole, early]
    text = guidecap("info", tmp_path).out
    assert "3 finished, 1 failed" in text and f"CIDEr {100 * whole['best']:.1f}" in text
    script = "import sys; from guidecap.cli import app; app(sys.argv[1:], standalone_mode=False)\n"
    subprocess.run(
        [sys.executable, "-c", script + "assert 'torch' not in sys.modules", "info", tmp_path], check=True
    )


def test_a_run_that_diverges_at_once_has_failed(guidecap, rows, command, tmp_path):
    assert guidecap("train", *command, "cross_entropy.learning_rate=1e30").code == 1
    (row,), alone = rows(tmp_path), rows(tmp_path / "run")
    assert (row["state"], row["stage"]) == ("failed", "cross_entropy") and "diverged" in row["reason"]
    assert (alone["state"], alone["stages"]["cross_entropy"]["state"]) == ("failed", "failed")
    assert "Error: cross_entropy diverged" in RunFolder(tmp_path / "run").log.read_text()


def test_a_failure_is_forgotten_once_the_run_is_resumed(troubled, rows, tmp_path, monkeypatch):
    run, seen = RunFolder(tmp_path / "run"), []
    monkeypatch.setattr(Trouble, "action", crash)
    with pytest.raises(RuntimeError):
        troubled()
    (row,) = rows(tmp_path)
    assert (row["state"], row["reason"]) == ("failed", "RuntimeError: the disk is on fire")

    def look_and_stop(_):
        seen.extend(rows(tmp_path))
        os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(Trouble, "action", look_and_stop)
    assert troubled().code == 75
    (row,) = rows(tmp_path)
    assert [(each["state"], each["reason"]) for each in (*seen, row)] == [
        ("running", None),
        ("stopped", None),
    ]
    assert (row["steps"], row["progress"]) == (4, pytest.approx(4 / 12)) and row["best"] is not None
    monkeypatch.setattr(Trouble, "action", None)
    assert troubled().code == 0 and rows(tmp_path)[0]["state"] == "finished"
    assert re.search(r"Traceback.*on fire.*Stopped by SIGTERM.*Finished", run.log.read_text(), re.DOTALL)


def test_a_killed_run_has_stopped(rows, command, tmp_path):
    start_training(*command, before=Trap(STEP, 5, signal.SIGKILL)).wait()
    (row,) = rows(tmp_path)
    assert (row["state"], row["stage"], row["steps"]) == ("stopped", "cross_entropy", 4)
    assert "killed" in row["reason"] and row["seconds_left"] > 0 and row["later_stages"] == ["self_critical"]


def test_another_host_is_judged_by_its_heartbeat_and_not_its_clock(rows, trained, tmp_path, monkeypatch):
    live, dead = (shutil.copytree(trained("fc"), tmp_path / name) for name in "ab")
    (dead / "self_critical/summary.json").unlink()
    with FolderLock(live):
        shutil.copy(live / LEASE, dead / LEASE)
        monkeypatch.setattr(socket, "gethostname", lambda: "login-node")
        an_hour_on = SimpleNamespace(
            time=lambda: time.time() + 3600, monotonic=time.monotonic, sleep=time.sleep
        )
        monkeypatch.setattr("guidecap.runs.liveness.time", an_hour_on)
        assert [row["state"] for row in rows(tmp_path)] == ["running", "stopped"]


def test_the_reason_comes_from_the_rank_that_failed_first(rows, command, tmp_path):
    start_training(*command, ranks=2, before=Trap(STEP, 2, crash, rank=1)).wait()
    assert rows(tmp_path)[0]["reason"] == "RuntimeError: the disk is on fire"
    assert re.search(r"\[rank 1 on .*\] Error: Traceback", RunFolder(tmp_path / "run").log.read_text())


def test_python_keeps_the_log_and_leaves_the_callers_logging_alone(quick, tmp_path, caplog, monkeypatch):
    for package in PACKAGES:
        caplog.set_level(logging.WARNING, package)
    caplog.handler.setLevel(logging.NOTSET)
    monkeypatch.setattr(Trouble, "action", lambda _: logging.getLogger("callbacks.mine").warning("Look out."))
    more = {"trainer.max_epochs": 2, "until": "cross_entropy", "trainer.callbacks": [f"{__name__}:Trouble"]}
    api.train("fc", out=tmp_path, settings=dict(each.split("=") for each in quick) | more)
    text = RunFolder(tmp_path).log.read_text()
    assert re.search(r"epoch 2/2: val.*\(loss \d+\.\d+, [\d,.]+ images/s, run ends in 0:00:00\)", text)
    ours = [record for record in caplog.records if record.name.partition(".")[0] in PACKAGES]
    assert "Warning: Look out." in text and [record.message for record in ours].count("Look out.") == 1
    assert {record.levelname for record in ours} == {"WARNING"}
    assert not logging.getLogger("guidecap").isEnabledFor(logging.INFO)


@pytest.mark.parametrize(("max_steps", "steps_left"), [(-1, 19 + 50), (25, 14 + 25)])
def test_the_time_left_counts_later_stages_and_not_the_first_step(monkeypatch, max_steps, steps_left):
    clock, reports = SimpleNamespace(), []
    monkeypatch.setattr(run_progress, "time", clock)
    trainer = SimpleNamespace(num_training_batches=20, accumulate_grad_batches=2, is_global_zero=True)
    trainer.max_epochs, trainer.max_steps = 3, max_steps
    progress = run_progress.RunProgress(None, [5], lambda *report: reports.append(report))
    trainer.global_step, clock.monotonic = 0, lambda: 0
    progress.on_train_start(trainer, None)
    for step, now in ((1, 100), (11, 120)):
        trainer.global_step, clock.monotonic = step, lambda now=now: now
        progress.on_train_batch_end(trainer)
    assert reports == [(0, 0, None), (0.1, 1, None), (1.1, 11, 2 * steps_left)]
