"""Whatever happens around a run, what it has done is neither lost nor hidden."""

import multiprocessing
import os
import shutil
import signal

import pytest

from guidecap.runs.folder import RunFolder
from guidecap.runs.metrics_file import read_metrics
from tests.processes import Trap, start_training

STEP = "lightning_modules.base.CaptioningModule.losses"


@pytest.fixture
def command(quick, tmp_path):
    return ("fc", *quick, "self_critical.epochs=0", "trainer.max_epochs=2", f"out={tmp_path}/run")


@pytest.fixture
def copy(trained, tmp_path):
    return RunFolder(shutil.copytree(trained("fc", "self_critical.epochs=0"), tmp_path / "copy"))


def break_the_pipe(*_):
    reader, writer = os.pipe()
    os.close(reader)
    for stream in (1, 2):
        os.dup2(writer, stream)


def ctrl_c_under_tee(*_):
    break_the_pipe()
    os.kill(os.getpid(), signal.SIGINT)


def kill_a_worker(*_):
    os.kill(multiprocessing.active_children()[0].pid, signal.SIGKILL)


def ignore_and_send_sighup():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    Trap(STEP, 2, signal.SIGHUP)()


@pytest.mark.parametrize(("action", "status"), [(signal.SIGHUP, 75), (ctrl_c_under_tee, 130)])
def test_a_run_saves_when_its_terminal_or_pipe_goes(command, action, status):
    assert start_training(*command, before=Trap(STEP, 2, action)).wait().codes == [status]
    assert "resuming from step 2" in start_training(*command).succeed().log


@pytest.mark.parametrize("before", [Trap(STEP, 2, break_the_pipe), ignore_and_send_sighup])
def test_a_run_that_cannot_print_or_is_under_nohup_finishes(command, tmp_path, before):
    start_training(*command, before=before).succeed()
    assert RunFolder(tmp_path / "run").finished("cross_entropy")


@pytest.mark.slow
def test_a_run_that_starts_with_no_standard_error_finishes(installed, command, tmp_path):
    assert installed("train", *command, preexec_fn=lambda: os.close(2)).code == 0
    assert RunFolder(tmp_path / "run").damage("cross_entropy") is None
    assert len(read_metrics(tmp_path / "run/metrics.csv")) >= 2


def test_a_killed_worker_gets_one_message(command):
    job = start_training(*command, "loader.workers=1", before=Trap(STEP, 2, kill_a_worker)).wait()
    assert job.codes == [1] and "A DataLoader worker was killed" in job.log and "Traceback" not in job.log


@pytest.mark.parametrize(
    "damage", [lambda data: data[:5000], lambda data: data[:9000] + b"x" * 64 + data[9064:]]
)
def test_a_damaged_best_is_named_by_info_and_train_and_the_advice_mends_it(guidecap, copy, damage):
    best = copy.best("cross_entropy")
    best.write_bytes(damage(best.read_bytes()))
    refusal = guidecap("train", copy.path)
    assert (
        refusal.code == 1 and f"{best} is damaged" in refusal.err and "copy last.ckpt over it" in refusal.err
    )
    assert f"{best} is damaged" in guidecap("info", copy.path).out
    shutil.copy(copy.last("cross_entropy"), best)
    assert guidecap("evaluate", copy.path, "--metrics", "cider").code == 0


def test_a_stage_that_starts_again_keeps_a_better_best(command, tmp_path):
    run, command = RunFolder(tmp_path / "run"), ("fc-hsg", *command[1:], "trainer.max_epochs=4")
    start_training(*command, before=Trap(STEP, 11, signal.SIGKILL)).wait()
    losses = [row["val/loss"] for row in read_metrics(run.metrics) if "val/loss" in row]
    assert losses[-1] < losses[0]
    kept = run.best("teacher").read_bytes()
    for path in (run.last("teacher"), run.previous("teacher")):
        path.unlink()
    job = start_training(*command, before=Trap(STEP, 4, signal.SIGTERM)).wait()
    assert "starts again" in job.log and run.best("teacher").read_bytes() == kept


@pytest.mark.parametrize("name", ["config.yaml", ""])
def test_a_copy_trains_its_own_folder(guidecap, trained, copy, name):
    assert guidecap("train", copy.path / name, "trainer.max_epochs=2").code == 0
    assert copy.summary("cross_entropy").epochs == 2
    assert RunFolder(trained("fc", "self_critical.epochs=0")).summary("cross_entropy").epochs == 1


@pytest.mark.parametrize(
    ("damage", "place"),
    [
        (lambda text: text.replace(",", ";").encode(), "line 1: it does not name the columns"),
        (lambda text: text.encode("utf-16"), "line 1: it does not name the columns"),
        (lambda text: text.replace(".", ",").encode(), "line 2: it has"),
        (lambda text: text.replace("entropy,1,", "entropy,one,").encode(), "line 2: epoch is 'one'"),
    ],
)
def test_damaged_metrics_are_named_and_left_as_they_are(guidecap, copy, damage, place):
    copy.metrics.write_bytes(damaged := damage(copy.metrics.read_text()))
    refusal = guidecap("train", copy.path, "trainer.max_epochs=2")
    assert refusal.code == 1 and f"{copy.metrics}, {place}" in refusal.err
    assert copy.metrics.read_bytes() == damaged and copy.finished("cross_entropy")


@pytest.mark.parametrize("name", ["run.json", "cross_entropy/summary.json", "config.yaml"])
@pytest.mark.parametrize("text", ["[" * 100_000, '{"seed": ' + "9" * 5000 + "}"], ids=["deep", "huge"])
def test_an_unreadable_record_is_named(guidecap, copy, name, text):
    (copy.path / name).write_text(text)
    outcome = guidecap("train", copy.path)
    assert outcome.code == 1 and name in outcome.err
