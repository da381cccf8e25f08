"""Whole runs with `cuda_graphs=true`: on GPUs if there are any, and on an emulated one."""

import os
import signal
from contextlib import ExitStack
from functools import partial

import pytest
import torch

from benchmarks.emulated_gpu import emulated_gpu
from guidecap import cli
from guidecap.runs.checkpoint_files import read_checkpoint
from guidecap.runs.folder import RunFolder
from guidecap.runs.metrics_file import read_metrics
from tests.lightning_modules.generated import DEVICES
from tests.processes import Job, Trap

STEP = "lightning_modules.replayed.ReplayedStep.__call__"
SETTINGS = ("trainer.max_epochs=2", "trainer.log_every_n_steps=1", "self_critical.samples=2")
pytestmark = [pytest.mark.slow, pytest.mark.parametrize("device", DEVICES)]


def run_command(device, arguments):
    with ExitStack() as stack:
        if device == "cpu":
            stack.enter_context(emulated_gpu())
        cli.main(arguments)


@pytest.fixture
def train(device, quick, tmp_path):
    def run(name, *more, ranks=1, before=None):
        if device == "cuda" and torch.cuda.device_count() < ranks:
            pytest.skip("NCCL needs two GPUs")
        machine = [f"trainer.accelerator={device}", f"trainer.devices={ranks}", "loader.workers=0"]
        arguments = ["train", "updown-ltg-hsg", *quick, *SETTINGS, *machine, f"out={tmp_path / name}", *more]
        return Job(partial(run_command, device), arguments, ranks=ranks, before=before)

    return run


@pytest.mark.parametrize(("ranks", "precision"), [(1, "16-mixed"), (2, "bf16-mixed"), (2, "32")])
def test_replayed_steps_train_as_eager_ones_do(train, tmp_path, ranks, precision):
    more = ["model.dropout=0", f"trainer.precision={precision}", "trainer.accumulate_grad_batches=2"]
    more += ["until=cross_entropy", "cross_entropy.batch_size=8"]
    train("eager", *more, ranks=ranks).succeed()
    assert "without graphs" not in train("graphed", *more, "cuda_graphs=true", ranks=ranks).succeed().log
    eager, graphed = (read_metrics(tmp_path / name / "metrics.csv") for name in ("eager", "graphed"))
    for name in ("train/loss", "train/gradient_norm", "val/loss"):
        found, expected = ([row[name] for row in rows if name in row] for rows in (graphed, eager))
        assert found == pytest.approx(expected, rel=1e-3 if precision == "32" else 0.03, nan_ok=True)


def test_a_run_with_graphs_resumes_to_the_same_bits(train, tmp_path):
    more = ("cuda_graphs=true", "trainer.deterministic=true")
    assert "without graphs" not in train("whole", *more).succeed().log
    stopped = train("stopped", *more, before=Trap(STEP, 25, signal.SIGTERM)).wait()
    assert stopped.codes == [75], stopped.log
    assert "self_critical: resuming" in train("stopped", *more).succeed().log
    last = (RunFolder(tmp_path / name).last("self_critical") for name in ("whole", "stopped"))
    torch.testing.assert_close(*(read_checkpoint(path)[1]["state_dict"] for path in last), rtol=0, atol=0)


def without_a_compiler(cache):
    os.environ.update(CC="false", TRITON_CACHE_DIR=str(cache))


def test_ddp_with_workers_and_one_sample_needs_no_compiler_or_side_stream(train, device, tmp_path):
    if device == "cpu":
        pytest.skip("only a GPU has streams and Triton's kernels")
    more = ("trainer.strategy=ddp", "loader.workers=2", "self_critical.samples=1")
    done = train("run", *more, before=partial(without_a_compiler, tmp_path)).succeed()
    assert "AccumulateGrad" not in done.log
