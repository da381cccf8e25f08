"""The estimates against real runs, and the refusal of what cannot fit."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

from guidecap.config.recipes import resolve
from guidecap.runs.folder import RunFolder
from guidecap.runs.status import size_of
from guidecap.training.costs import disk, estimator, memory, network
from guidecap.training.costs.total import cost_of_run
from guidecap.training.experiment import train

OWN_METHOD = """
from torch import nn

from lightning_modules.base import Term
from lightning_modules.fc import Fc


class Wide(Fc):
    def __init__(self, shape, model):
        super().__init__(shape, model)
        self.captioner.extra = nn.Linear(shape.pooled_width, 2000)

    def reading_terms(self, batch, reading):
        size = self.captioner.extra(batch.images.pooled).square().mean()
        return {"size": Term(size if size.item() < 100 else size.sqrt())}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def free(monkeypatch):
    usage = shutil.disk_usage(".")
    return lambda size: monkeypatch.setattr(disk.shutil, "disk_usage", lambda _: usage._replace(free=size))


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("fc-hsg", "self_critical.kl=0.1 cross_entropy.ema=0.9 trainer.max_epochs=3 trainer.max_steps=7"),
        ("ltg-review-net", "cross_entropy.optimiser=adagrad trainer.accumulate_grad_batches=2"),
        ("fc", "wandb.mode=offline trainer.max_epochs=4"),
        ("fc", "method=wide:Wide self_critical.optimiser=sgd"),
        ("soft-attention", "guides=[neighbours] init={soft_attention}"),
    ],
)
def test_steps_and_disk_are_those_of_a_real_run(
    preset, settings, quick, trained, guidecap, monkeypatch, caplog
):
    monkeypatch.setattr(network, "IMAGES_FOR_GUIDES", 32)
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    Path("wide.py").write_text(OWN_METHOD)
    monkeypatch.syspath_prepend(".")
    settings = settings.format(soft_attention="init" in settings and trained(preset, "model.hidden=64"))
    config = resolve(preset, [*quick, "out=run", "model.hidden=64", *settings.split()])
    cost, sizes, sync = cost_of_run(config), [], os.fsync
    assert not Path("run").exists() and "leaves out activations" not in caplog.text

    monkeypatch.setattr(os, "fsync", lambda file: (sizes.append(size_of(Path("run"))), sync(file)))
    run = train(config)
    assert cost.runs[0].steps == sum(run.summary(stage).steps for stage in run.record().stages)
    assert cost.disk.certain <= size_of(run.path) == pytest.approx(cost.disk.end, rel=0.1)
    assert cost.disk.peak == pytest.approx(max(sizes), rel=0.1)
    guidecap("clean", "run", "--yes")
    assert cost.disk.cleaned == pytest.approx(size_of(run.path), rel=0.1)


def test_host_memory_is_that_of_a_real_run(quick):
    settings = [*quick, "out=run", "model.hidden=1500", "trainer.max_steps=2", "trainer.accelerator=cpu"]
    cost = cost_of_run(resolve("soft-attention", settings))
    # Not `ru_maxrss`, which a child inherits from the test's own process.
    code = "import atexit; from guidecap.cli import main; "
    code += "atexit.register(lambda: print(open('/proc/self/status').read())); main()"
    status = subprocess.check_output([sys.executable, "-c", code, "train", "soft-attention", *settings])
    peak = 1024 * int(status.partition(b"VmHWM:")[2].split()[0])
    assert cost.runs[0].memory.certain_on_cpu < peak == pytest.approx(cost.host_memory, rel=0.3)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_memory_is_that_of_a_real_run(scenes_data):
    settings = [f"data={scenes_data}", "out=run", "trainer.max_epochs=1", "wandb.mode=disabled"]
    config = resolve("ltg-review-net", [*settings, "trainer.accelerator=cuda"])
    estimate = cost_of_run(config).gpu_memory - memory.CUDA_ON_GPU
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    train(config)
    assert estimate == pytest.approx(torch.cuda.max_memory_allocated() - before, rel=0.3)


def test_a_study_counts_only_what_remains(guidecap, quick):
    command = ["study", "fc-hsg", *quick, "out=out", "seeds=0,1", "self_critical.learning_rate=1e-4,2e-4"]
    whole = json.loads(guidecap(*command, "--dry-run", "--json").out)
    # Each seed has a teacher, a transformation and a cross-entropy stage, and each run one stage more.
    assert (whole["runs"], whole["shared_stages"], whole["steps"]) == (4, 6, 3 * (6 + 4))
    assert not Path("out").exists()

    shared = whole["jobs"][0]
    guidecap("train", "fc-hsg", *quick, f"out=out/shared/{shared['name']}", "until=transformation")
    rest = json.loads(guidecap(*command, "--dry-run", "--json").out)
    assert (rest["runs"], rest["shared_stages"], rest["steps"]) == (4, 4, 3 * (4 + 4))
    assert whole["disk_bytes"] - rest["disk_bytes"] == pytest.approx(size_of(Path("out")), rel=0.1)


def test_runs_that_differ_only_in_rates_and_seeds_are_measured_once(guidecap, quick, monkeypatch):
    built = []
    monkeypatch.setattr(estimator, "Network", lambda *given: built.append(given) or network.Network(*given))
    grid = ["cross_entropy.learning_rate=0.1,0.2,0.3", "model.hidden=8,16", "seeds=0,1,2"]
    assert "18 to train" in guidecap("study", "soft-attention", *quick, "out=out", *grid, "--dry-run").out
    assert len(built) == 2


def test_timed_steps_give_hours_for_each_run_and_in_all(guidecap, quick):
    command = ["study", "fc", *quick, "out=out", "--time-steps"]
    facts = json.loads(guidecap(*command, "trainer.max_epochs=1,10", "--json").out)
    short, long = (job["hours"] for job in facts["jobs"])
    assert facts["hours"] == pytest.approx(short + long) and long == pytest.approx(10 * short) != 0
    assert not Path("out").exists()


def test_a_dry_run_opens_with_the_summary_and_stays_usable(guidecap, quick):
    command = ["train", "fc", *quick, "out=run"]
    plan, script = guidecap(*command, "--dry-run").out, guidecap("submit", "--dry-run", *command).out
    assert plan.startswith("# Estimated cost") and yaml.safe_load(plan)["method"] == "fc"
    assert script.startswith("#!/bin/bash\n# Estimated cost") and "training on a GPU" in script
    assert all(line.startswith("#") for line in script.partition("#SBATCH --requeue")[0].splitlines())
    assert "Put it before" in guidecap("submit", "study", "fc", *quick, "out=out", "--dry-run").err


def test_a_terminal_gets_the_summary_again_after_the_scripts(guidecap, quick, monkeypatch):
    command = ["submit", "--dry-run", "train", "fc", *quick, "out=run"]
    assert "Estimated cost" not in guidecap(*command).err
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "Estimated cost" in guidecap(*command).err


def test_timed_steps_do_not_judge_the_teacher(guidecap, quick):
    outcome = guidecap("train", "fc-hsg", *quick, "teacher.learning_rate=0", "--time-steps")
    assert outcome.code == 0 and "predicts captions no better" not in outcome.err


@pytest.mark.parametrize("command", ["train fc", "study fc", "submit train fc", "submit study fc"])
def test_what_cannot_fit_the_disk_is_refused(command, guidecap, quick, free):
    free(50_000)
    outcome = guidecap(*command.split(), *quick, "out=out")
    assert outcome.code == 1 and "has 50.0 kB free" in outcome.err and not Path("out").exists()


def test_what_just_fits_the_disk_is_trained(guidecap, quick, trained, free):
    free(size_of(trained("fc")))
    assert guidecap("train", "fc", *quick, "out=run").code == 0
    assert RunFolder("run").finished("self_critical")


def test_memory_is_refused_only_if_it_is_certainly_too_little(guidecap, scenes_data):
    def submit(*options):
        return guidecap(
            "submit", "--dry-run", *options, "train", "ltg-review-net", f"data={scenes_data}", "out=a"
        )

    refused, doubted = submit("--memory", "1G", "--gpus", 2), submit("--memory", 2048)
    assert refused.code == 1 and "--memory 1G cannot hold the model" in refused.err
    assert "Host memory" in refused.err
    assert doubted.code == 0 and "may be too little" in doubted.err
