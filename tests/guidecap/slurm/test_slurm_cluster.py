"""`guidecap submit` against real SLURM daemons."""

import csv
import json
import re
import sys
from pathlib import Path

import pytest

from datamodules.dataset import Dataset
from guidecap.runs.folder import RunFolder
from guidecap.runs.metrics_file import read_metrics
from tests.slurm_cluster import Cluster, why_no_cluster

pytestmark = pytest.mark.slow

PROFILE = "gpus: 0\ncpus: 1\nsetup: export MASTER_ADDR=127.0.0.1 GLOO_SOCKET_IFNAME=lo"
AWKWARD = """it's "100%j" $HOME `id` #1; é"""

# On the job's first turn, holds rank 0 in a self-critical step until the signal has come.
GATED_REWARD = """
import os
import signal
import time
from pathlib import Path

from callbacks.self_critical_cider import cider_reward


def wait_for_the_signal(*_):
    if os.environ["SLURM_PROCID"] == "0" and not Path("waiting").exists():
        came = []
        handler = signal.signal(signal.SIGUSR1, lambda *_: came.append(True))
        Path("waiting").touch()
        while not came:
            time.sleep(0.1)
        signal.signal(signal.SIGUSR1, handler)
        signal.raise_signal(signal.SIGUSR1)


def reward(references):
    cider = cider_reward(references)
    cider.register_forward_pre_hook(wait_for_the_signal)
    return cider
"""

# Takes guidecap's place where only the script is under test. It ends as `guidecap train` would.
STAND_IN = """#!/bin/bash
shift 3
echo "$* turn=${SLURM_RESTART_COUNT:-0}" >>calls
echo "$1 $SLURM_PROCID/$SLURM_NTASKS $SLURM_STEP_TASKS_PER_NODE gpus=$SLURM_GPUS_ON_NODE" >>places
echo "$1 $CUDA_VISIBLE_DEVICES" >>devices
[[ -e fail && $* == *$(cat fail)* ]] && exit 1
[[ -e hold && $* == *$(cat hold)* && -z $SLURM_RESTART_COUNT ]] || exit 0
trap 'stop=1' TERM
[[ -e deaf ]] && trap '' USR1 || trap 'stop=1' USR1
touch waiting "waiting-$$"
until [[ $stop ]]; do sleep 0.1; done
sleep 2
touch saved "saved-$$"
exit 75
"""


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    if reason := why_no_cluster():
        pytest.skip(reason)
    monkeypatch.chdir(tmp_path)
    Path("cluster.yaml").write_text(PROFILE)
    with Cluster() as cluster:
        for name, value in cluster.variables.items():
            monkeypatch.setenv(name, value)
        yield cluster
    for log in tmp_path.rglob("*[0-9].log"):  # pytest shows these if the test failed.
        print(log, log.read_text(), sep="\n")


@pytest.fixture
def submit(guidecap, cluster):
    def run(*arguments):
        outcome = guidecap("submit", "--profile", "cluster.yaml", *arguments)
        assert outcome.code == 0, outcome.err
        return outcome.out.strip()

    return run


@pytest.fixture
def calls(monkeypatch, tmp_path):
    (tmp_path / "python").write_text(STAND_IN)
    (tmp_path / "python").chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    return lambda: (tmp_path / "calls").read_text().splitlines()


def study_file(text):
    Path("mine.yaml").write_text(f"columns: [CIDEr]\n{text}")
    return "mine.yaml"


def test_a_two_node_job_saves_requeues_and_finishes(cluster, submit, quick, monkeypatch, tmp_path):
    submitted = {"version": "0.0.1", "commit": None, "digest": "an-older-one"}
    monkeypatch.setattr("guidecap.slurm.script._code", lambda: json.dumps(submitted))
    Path("gated.py").write_text(GATED_REWARD)
    run = RunFolder(tmp_path / AWKWARD)
    settings = [f"out={run.path}", "self_critical.reward=gated:reward", "trainer.log_every_n_steps=1"]
    job = submit("--nodes", 2, "train", "fc", *quick, *settings, "wandb.mode=offline")
    cluster.wait_for(Path("waiting").exists, job)
    cluster.run("scancel", "--signal=USR1", job)

    assert cluster.drain() == {job: "COMPLETED"}
    log = next(run.path.glob(f"*-{job}.log")).read_text()
    for line in ("Stopped by SIGUSR1", f"Requeueing job {job}", "self_critical: resuming from", "Finished"):
        assert log.count(line) == 1, line
    assert "changed since this job was submitted" in log and "Traceback" not in log
    launches = run.record().launches
    assert [(each["slurm_job"], each["submitted_code"]) for each in launches] == [(job, submitted)] * 2
    assert [row["step"] for row in read_metrics(run.metrics) if "train/loss" in row] == [1, 2, 3, 4, 5, 6]
    assert len(list(run.path.glob("wandb/offline-run-*"))) == 2  # One for each turn, not for each rank.
    assert submit("--nodes", 2, "train", "fc", *quick, *settings) == ""


def test_a_study_follows_a_sharded_prepare(cluster, submit, scenes_data, quick, tmp_path):
    inputs = ["--captions", scenes_data.parent / "captions.json", "--images", scenes_data.parent / "images"]
    prepare = submit("--shards", 2, "prepare", "data", *inputs, "--backbone", "pixels", "--grid", 2)
    study = study_file("presets: [ltg-soft-attention]\nseeds: [0, 1]")
    submit("--after", prepare, "study", study, *quick, "data=data", "out=my study")

    assert list(cluster.drain().values()) == ["COMPLETED"] * 7
    assert Dataset("data").manifest.fingerprint == Dataset(scenes_data).manifest.fingerprint
    shared = sorted((tmp_path / "my study" / "shared").iterdir())
    runs = sorted(Path("my study").glob("runs/*/seed-*"))
    assert [RunFolder(run).summary("attributes").source for run in runs] == [*map(str, shared)]
    scores = [next(run.glob("evaluations/*/scores-*.json")) for run in runs]
    assert all(json.loads(path.read_text()) for path in scores)
    (row,) = csv.DictReader(Path("my study/mine.csv").read_text(encoding="utf-8-sig").splitlines())
    assert row["seeds"] == "2"


def test_every_gpu_gets_a_task_and_one_task_evaluates(cluster, submit, calls, quick):
    submit("--nodes", 2, "--gpus", 2, "study", study_file("presets: [fc]"), *quick, "out=study")
    assert set(cluster.drain().values()) == {"COMPLETED"}
    training = [f"train {rank}/4 2(x2) gpus=2" for rank in range(4)]
    places = sorted(Path("places").read_text().splitlines())
    assert places == ["evaluate 0/1 1 gpus=2", "study 0/1 1 gpus=", *training]


def test_a_cancelled_job_saves_and_stays_cancelled(cluster, submit, calls, quick):
    Path("hold").write_text("train")
    job = submit("train", "fc", *quick, "out=run")
    cluster.wait_for(Path("waiting").exists, job)
    cluster.run("scancel", job)
    assert cluster.drain() == {job: "CANCELLED"}
    assert Path("saved").exists() and len(calls()) == 1


def test_a_preempted_job_saves_and_carries_on(cluster, submit, calls, quick):
    Path("hold").write_text("train")
    job = submit("train", "fc", *quick, "out=run")
    cluster.wait_for(Path("waiting").exists, job)
    cluster.run(
        "sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true"
    )
    assert cluster.drain()[job] == "COMPLETED"
    assert Path("saved").exists() and [call.split()[-1] for call in calls()] == ["turn=0", "turn=1"]


def test_a_job_that_misses_its_warning_is_requeued_at_the_limit(cluster, submit, calls, quick):
    Path("hold").write_text("train")
    Path("deaf").touch()
    job = submit("--time", 60, "train", "fc", *quick, "out=run")
    cluster.wait_for(Path("waiting").exists, job)
    cluster.run("scontrol", "update", f"JobId={job}", "EndTime=now+1")
    cluster.wait_for(lambda: len(calls()) == 2 or cluster.states()[job] == "TIMEOUT")
    assert cluster.drain() == {job: "COMPLETED"}
    assert Path("saved").exists()


def test_requeueing_stops_at_its_limit(cluster, submit, calls, quick):
    Path("hold").write_text("train")
    job = submit("--max-requeues", 0, "train", "fc", *quick, "out=run")
    cluster.wait_for(Path("waiting").exists, job)
    cluster.run("scancel", "--signal=USR1", job)
    assert cluster.drain() == {job: "FAILED"}
    assert "has reached --max-requeues" in Path(f"run/run-{job}.log").read_text()


def test_an_array_task_requeues_only_itself(cluster, submit, calls, quick):
    Path("hold").write_text("seed=1")  # The last task, whose job id is also the array's.
    submit("study", study_file("presets: [fc]\nseeds: [0, 1]"), *quick, "out=study")
    cluster.wait_for(lambda: Path("waiting").exists() and cluster.states()["1_0"] == "COMPLETED")
    cluster.run("scancel", "--signal=USR1", "1_1")
    assert set(cluster.drain().values()) == {"COMPLETED"}
    assert [sum(f"seed={seed}" in call for call in calls()) for seed in (0, 1)] == [1, 2]
    assert "--tables-only" in calls()[-1]


def test_runs_that_share_a_job_take_a_gpu_each_and_all_save_before_the_requeue(cluster, submit, calls, quick):
    Path("hold").write_text("train fc")
    study = study_file("presets: [fc]\nseeds: [0, 1]")
    submit("--gpus", 2, "--runs-per-gpu", 1, "study", study, *quick, "out=study")
    cluster.wait_for(lambda: len(list(Path().glob("waiting-*"))) == 2, "1")
    cluster.run("scancel", "--signal=USR1", "1")
    assert cluster.drain() == {"1": "COMPLETED", "2": "COMPLETED"}
    assert len(list(Path().glob("saved-*"))) == len(list(Path().glob("study/slurm/*-1-?.log"))) == 2
    each = ["evaluate 0", "evaluate 1", "study ", "train 0", "train 0", "train 1", "train 1"]
    assert sorted(Path("devices").read_text().splitlines()) == each


def test_a_failed_teacher_stops_only_its_students(cluster, submit, calls, quick):
    Path("fail").write_text("train fc-hsg")
    submit("study", study_file("presets: [fc-hsg, updown-hsg, fc]"), *quick, "out=study")
    assert sorted(cluster.drain().values()) == ["CANCELLED", *["COMPLETED"] * 4, "FAILED"]
    trained = sorted(call.split()[1] for call in calls() if call.startswith("train"))
    assert trained == ["fc", "fc-hsg", "updown-hsg", "updown-hsg"]
    assert "--tables-only" in calls()[-1]


def test_a_second_study_waits_for_the_runs_that_the_first_has_queued(cluster, submit, calls, quick):
    Path("hold").write_text("until=transformation")
    study = ["study", "fc-hsg", *quick, "out=study"]
    submit(*study, "self_critical.learning_rate=1e-4,2e-4")
    cluster.wait_for(Path("waiting").exists, "1")
    submit(*study, "self_critical.learning_rate=1e-4,2e-4,4e-4")
    cluster.run("scancel", "--signal=USR1", "1")  # It goes on when it is requeued.
    assert set(cluster.drain().values()) == {"COMPLETED"}
    trainings = [call for call in calls() if call.startswith("train")]
    kinds = [re.search(r"until=\w+|cross_entropy.source|$", call)[0] for call in trainings]
    assert kinds[:3] == ["until=transformation", "until=transformation", "until=cross_entropy"]
    assert sorted(kinds[3:]) == ["", "cross_entropy.source", "cross_entropy.source"]
    assert sum("--tables-only" in call for call in calls()) == 2 and "--tables-only" in calls()[-1]


def test_slurms_refusal_is_passed_on(cluster, guidecap, quick):
    options = ["--profile", "cluster.yaml", "--partition", "nowhere"]
    outcome = guidecap("submit", *options, "train", "fc", *quick, "out=run")
    assert outcome.code == 1 and "invalid partition" in outcome.err.lower()
    assert cluster.states() == {}
