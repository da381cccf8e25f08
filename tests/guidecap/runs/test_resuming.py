"""A run that is stopped anywhere, and given the same command again, ends exactly as if it never had been."""

import functools
import os
import resource
import shutil
import time
from signal import SIGINT, SIGKILL, SIGTERM, SIGUSR1

import pytest
import torch

from guidecap.runs.checkpoint_files import read_checkpoint
from guidecap.runs.folder import RunFolder
from guidecap.runs.metrics_file import read_metrics
from tests.processes import Trap, start_training

# Three steps in an epoch and two epochs in a stage: teacher 1-6, transformation 7-12, cross-entropy 13-18,
# self-critical 19-24. Dropout, sampling, a schedule, a plateau and an average have state to get wrong.
STAGES = ("teacher", "transformation", "cross_entropy", "self_critical")
SETTINGS = (
    "trainer.max_epochs=2",
    "loader.evaluation_batch_size=4",
    "teacher.schedule=plateau",
    "teacher.decay_epochs=1",
    "cross_entropy.scheduled_sampling=0.3",
    "self_critical.samples=2",
    "self_critical.kl=0.1",
    "cross_entropy.ema=0.6",
    "self_critical.ema=0.6",
)
STEP = "lightning_modules.base.CaptioningModule.losses"
VALIDATION = "lightning_modules.base.CaptioningModule._evaluate"
STAGE = "guidecap.training.experiment.Experiment._fit"
SUMMARY = "guidecap.runs.folder.RunFolder.write_summary"
SAVE = "guidecap.runs.checkpoint_files.DurableCheckpointIO.save_checkpoint"


@pytest.fixture(scope="module")
def command(quick):
    return lambda out, *more: ("fc-hsg", *quick, *SETTINGS, f"out={out}", *more)


@pytest.fixture(scope="module")
def undisturbed(command, tmp_path_factory):
    @functools.cache
    def run(ranks=1, *more):
        out = tmp_path_factory.mktemp("undisturbed")
        start_training(*command(out, *more), ranks=ranks).succeed()
        return out

    return run


def assert_same_run(one, other, stages=STAGES):
    one, other = RunFolder(one), RunFolder(other)
    for stage in stages:
        for which in (RunFolder.best, RunFolder.last):
            ours, theirs = (read_checkpoint(which(run, stage))[1] for run in (one, other))
            torch.testing.assert_close(ours["state_dict"], theirs["state_dict"], rtol=0, atol=0)
        moments = [content["optimizer_states"][0]["state"] for content in (ours, theirs)]
        torch.testing.assert_close(*moments, rtol=0, atol=0)
        assert vars(one.summary(stage)) | {"seconds": 0} == vars(other.summary(stage)) | {"seconds": 0}
    validations = [[row for row in read_metrics(run.metrics) if "val/loss" in row] for run in (one, other)]
    assert validations[0] == validations[1]
    steps = [row["step"] for row in read_metrics(one.metrics)]
    assert steps == sorted(steps)


def die_halfway_through_the_file(*_):
    os.fsync = lambda descriptor: (os.ftruncate(descriptor, 1000), os.kill(os.getpid(), SIGKILL))


def fill_the_disk(*_):
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


@pytest.mark.parametrize(
    "traps",
    [
        pytest.param([(STEP, 2, SIGTERM), (STEP, 12, SIGUSR1), (STEP, 5, SIGINT)], id="mid-epoch"),
        pytest.param([(STEP, 3, SIGTERM), (STEP, 15, SIGUSR1), (STEP, 6, SIGINT)], id="last-batch"),
        pytest.param([(VALIDATION, 2, SIGTERM), (VALIDATION, 16, SIGUSR1)], id="validation"),
        pytest.param([(STAGE, 2, SIGTERM), (STAGE, 3, SIGUSR1)], id="between-stages"),
        pytest.param([(STEP, 5, SIGKILL), (VALIDATION, 2, SIGKILL), (STEP, 17, SIGKILL)], id="killed"),
        pytest.param([(SUMMARY, 1, SIGKILL), (STAGE, 4, SIGKILL)], id="killed-between-stages"),
        pytest.param([(SAVE, call, die_halfway_through_the_file) for call in (2, 3, 4)], id="killed-saving"),
    ],
)
@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_stopped_run_ends_with_the_same_bits(command, undisturbed, tmp_path, traps, ranks):
    for target, call, action in traps:
        rank = ranks - 1 if target in (STEP, VALIDATION, STAGE) else 0
        job = start_training(*command(tmp_path), ranks=ranks, before=Trap(target, call, action, rank)).wait()
        if action in (SIGTERM, SIGUSR1, SIGINT):
            assert job.codes[0] == (130 if action == SIGINT else 75), job.log
            assert "after saving" in job.log and "Traceback" not in job.log
        else:
            assert job.codes[rank] == -SIGKILL and all(job.codes), job.log
    start_training(*command(tmp_path), ranks=ranks).succeed()
    assert_same_run(tmp_path, undisturbed(ranks))
    assert not [*tmp_path.rglob("*.partial"), *tmp_path.glob(".lock*")]


def test_two_ranks_resume_after_a_signal_to_one_of_them(command, undisturbed, tmp_path):
    job = start_training(*command(tmp_path), ranks=2, before=Trap(STEP, 20, SIGUSR1, rank=1)).wait()
    assert job.codes[0] == 75, job.log
    assert "self_critical: resuming from step 2" in start_training(*command(tmp_path), ranks=2).succeed().log
    assert_same_run(tmp_path, undisturbed(2))


def test_the_clock_saves_between_epochs(command, undisturbed, tmp_path):
    start_training(*command(tmp_path, "checkpoint.minutes=0"), before=Trap(STEP, 15, SIGKILL)).wait()
    assert "cross_entropy: resuming from step 2" in start_training(*command(tmp_path)).succeed().log
    assert_same_run(tmp_path, undisturbed())


def test_accumulated_batches_and_loader_workers_resume(command, undisturbed, tmp_path):
    more = ("trainer.accumulate_grad_batches=2", "teacher.batch_size=8", "until=teacher")
    job = start_training(*command(tmp_path, *more, "loader.workers=2"), before=Trap(STEP, 3, SIGTERM)).wait()
    assert job.codes == [75], job.log
    assert "from step 2" in start_training(*command(tmp_path, *more, "loader.workers=1")).succeed().log
    assert_same_run(tmp_path, undisturbed(1, *more), ["teacher"])


def test_early_stopping_keeps_count_and_stays_stopped(command, undisturbed, tmp_path):
    more = ("trainer.max_epochs=9", "teacher.learning_rate=0", "teacher.patience=2", "until=teacher")
    for trap in (Trap(STEP, 7, SIGKILL), Trap(SUMMARY, 1, SIGKILL)):
        assert start_training(*command(tmp_path, *more), before=trap).wait().codes == [-SIGKILL]
    start_training(*command(tmp_path, *more)).succeed()
    summary = RunFolder(tmp_path).summary("teacher")
    assert (summary.epochs, summary.steps, summary.best_epoch, summary.stopped_early) == (3, 9, 1, True)


@pytest.mark.parametrize("damage", [lambda data: data[:5000], lambda data: data[:9000] + data[:8999:-1]])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(command, undisturbed, tmp_path, damage):
    start_training(*command(tmp_path), before=Trap(STEP, 17, SIGTERM)).wait()
    last = RunFolder(tmp_path).last("cross_entropy")
    last.write_bytes(damage(last.read_bytes()))
    log = start_training(*command(tmp_path)).succeed().log
    assert f"Warning: {last} is damaged" in log and "resuming from step 3" in log
    assert_same_run(tmp_path, undisturbed())


def test_a_failed_write_is_loud_and_leaves_the_last_checkpoint_whole(command, undisturbed, tmp_path):
    job = start_training(*command(tmp_path), before=Trap(STEP, 4, fill_the_disk)).wait()
    assert job.codes == [1] and "Traceback" not in job.log
    assert f"Error: {tmp_path / 'teacher'}" in job.log
    assert read_checkpoint(RunFolder(tmp_path).last("teacher"))[1]["global_step"] == 3
    start_training(*command(tmp_path)).succeed()
    assert_same_run(tmp_path, undisturbed())


def test_a_run_and_its_dataset_can_move(command, undisturbed, scenes_data, tmp_path):
    start_training(*command(tmp_path / "here"), before=Trap(STEP, 16, SIGTERM)).wait()
    out, data = (
        (tmp_path / "here").rename(tmp_path / "there"),
        shutil.copytree(scenes_data, tmp_path / "data"),
    )
    start_training(*command(out, f"data={data}", "trainer.log_every_n_steps=1", "wandb.tags=moved")).succeed()
    assert_same_run(out, undisturbed())


def test_another_number_of_devices_goes_on_with_the_next_batch(command, tmp_path):
    more = ("model.dropout=0", "until=teacher")
    start_training(*command(tmp_path / "one", *more)).succeed()
    start_training(*command(tmp_path / "mixed", *more), before=Trap(STEP, 2, SIGTERM)).wait()
    start_training(*command(tmp_path / "mixed", *more), ranks=2).succeed()
    one, mixed = (RunFolder(tmp_path / name).summary("teacher") for name in ("one", "mixed"))
    assert (mixed.steps, mixed.best) == (6, pytest.approx(one.best, rel=1e-4))


def test_more_epochs_give_the_run_that_had_asked_for_them(command, undisturbed, tmp_path):
    epochs = ["trainer.max_epochs=null", *(f"{stage}.epochs=2" for stage in STAGES)]
    start_training(*command(tmp_path, *epochs, "self_critical.epochs=1")).succeed()
    start_training(*command(tmp_path, *epochs)).succeed()
    assert_same_run(tmp_path, undisturbed())
    job = start_training(*command(tmp_path, *epochs, "teacher.epochs=3")).wait()
    assert job.codes == [1] and "teacher cannot have more epochs" in job.log


def wait_to_be_killed(*_):
    time.sleep(600)


def test_two_live_jobs_cannot_share_a_folder_and_a_dead_one_does_not_block_it(command, tmp_path):
    first = start_training(*command(tmp_path, "until=teacher"), before=Trap(STEP, 1, wait_to_be_killed))
    try:
        while first.processes[0].is_alive() and not RunFolder.holds_run(tmp_path):
            time.sleep(0.05)
        second = start_training(*command(tmp_path, "until=teacher")).wait()
    finally:
        first.processes[0].kill()
        first.wait()
    assert second.codes == [1] and f"in use by process {first.processes[0].pid}" in second.log
    start_training(*command(tmp_path, "until=teacher")).succeed()
    assert RunFolder(tmp_path).finished("teacher")
