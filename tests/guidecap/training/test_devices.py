import os
import subprocess
import sys

import pytest
import torch
from pytorch_lightning import Trainer

from datamodules.features import device
from guidecap.config.schema import TrainerConfig
from guidecap.errors import ExperimentError
from guidecap.training.launch.devices import Devices, is_first_process

BATCH = {"SLURM_JOB_ID": 7, "SLURM_NTASKS": 8, "SLURM_NNODES": 2, "SLURM_PROCID": 0, "SLURM_NODEID": 0}
SRUN = BATCH | {"SLURM_STEP_ID": 0, "SLURM_STEP_TASKS_PER_NODE": "4(x2)", "SLURM_LOCALID": 0}
TORCHRUN = {"TORCHELASTIC_RUN_ID": "a", "WORLD_SIZE": 6, "LOCAL_WORLD_SIZE": 3, "GROUP_RANK": 0}
TORCHRUN |= {"RANK": 0, "LOCAL_RANK": 0}
CU126, CU130 = "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90", "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"


@pytest.fixture
def machine(monkeypatch):
    """Sets what a launcher would, and how many GPUs torch sees."""

    def describe(variables, gpus=0, bf16=True, capability=(9, 0), built=CU130):
        others = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
        monkeypatch.setattr(os, "environ", others | {name: str(value) for name, value in variables.items()})
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: bf16)
        monkeypatch.setattr(torch.cuda, "get_arch_list", built.split)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda gpu: "card")

    return describe


@pytest.mark.parametrize(
    ("variables", "counts"),
    [
        ({}, (1, 1)),
        (BATCH, (1, 1)),
        (BATCH | {"SLURM_STEP_ID": 4294967290}, (1, 1)),  # salloc's shell
        (SRUN, (4, 2)),
        (SRUN | {"SLURM_NNODES": 4, "SLURM_STEP_NUM_NODES": 2, "SLURM_NTASKS_PER_NODE": 8}, (4, 2)),
        (TORCHRUN, (3, 2)),
        (SRUN | TORCHRUN, (3, 2)),
    ],
)
def test_the_trainer_takes_its_counts_from_the_launcher(machine, variables, counts):
    machine(variables)
    trainer = Trainer(**Devices.of(TrainerConfig()).trainer_arguments(), barebones=True)
    assert (trainer.num_devices, trainer.num_nodes) == counts
    if trainer.world_size > 1:
        trainer.strategy.cluster_environment.validate_settings(*counts)


@pytest.mark.parametrize(
    ("variables", "gpus", "settings", "message"),
    [
        (SRUN, 0, {"devices": 2}, "trainer.devices=2 conflicts"),
        (SRUN, 0, {"num_nodes": 1}, "trainer.num_nodes=1 conflicts"),
        (TORCHRUN, 0, {"devices": 2}, "trainer.devices=2 conflicts"),
        (SRUN | {"SLURM_STEP_TASKS_PER_NODE": "5,3"}, 0, {}, "not spread evenly"),
        (BATCH, 0, {"num_nodes": 2}, "would wait for ever"),
        (SRUN, 1, {}, "--gpus-per-task hides"),
        ({}, 1, {"devices": 2}, "Lower trainer.devices"),
        (SRUN | {"SLURM_GPUS_ON_NODE": 4}, 0, {}, "cannot use any"),
    ],
)
def test_what_would_hang_or_waste_a_job_fails_at_once(machine, variables, gpus, settings, message):
    machine(variables, gpus)
    with pytest.raises(ExperimentError, match=message):
        Devices.of(TrainerConfig(**settings))


@pytest.mark.parametrize(
    ("capability", "built"),
    [((8, 9), CU130), ((10, 3), CU130), ((7, 0), CU126), ((12, 0), "sm_90a compute_90"), ((9, 4), "gfx942")],
)
def test_a_gpu_that_torch_has_kernels_for_is_used(machine, capability, built):
    machine({}, 1, capability=capability, built=built)
    assert Devices.of(TrainerConfig()).accelerator == "cuda"


@pytest.mark.parametrize(
    ("capability", "built", "driver", "wheel"),
    [((7, 0), CU130, 580, "cu126"), ((10, 0), CU126, 580, "cu130"), ((12, 0), CU126, 570, "cu128")],
)
def test_a_gpu_without_kernels_is_named_with_its_wheel(
    machine, tmp_path, caplog, capability, built, driver, wheel
):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{driver}.1, 8.0, another card'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    machine({"PATH": tmp_path}, 1, capability=capability, built=built)
    device._warn_of_unused_gpu.cache_clear()
    assert Devices.of(TrainerConfig()).accelerator == "cpu" and f"whl/{wheel}" in caplog.text
    with pytest.raises(ExperimentError, match=f"no kernels for the card.*whl/{wheel}"):
        Devices.of(TrainerConfig(accelerator="gpu"))
    machine({"SLURM_GPUS_ON_NODE": 1}, 1, capability=capability, built=built)
    with pytest.raises(ExperimentError, match="cannot use any"):
        Devices.of(TrainerConfig())


def test_ddp_is_built_on_the_current_stream(monkeypatch):
    monkeypatch.setattr(torch.cuda, "Stream", lambda: pytest.fail("a side stream was made"))
    monkeypatch.setattr("guidecap.training.launch.ddp.DistributedDataParallel", lambda _, **options: options)
    strategy = Devices("cuda", 2, 1, "32-true").trainer_arguments()["strategy"]
    strategy.parallel_devices = [torch.device("cuda", 0)]
    built = strategy._setup_model(torch.nn.Identity())
    assert built["device_ids"] == [0] and built["gradient_as_bucket_view"]


def test_idle_gpus_get_a_warning(machine, caplog):
    machine(BATCH | {"SLURM_GPUS_ON_NODE": 4}, gpus=4)
    assert Devices.of(TrainerConfig()).ranks == 1
    assert "uses 1 of the job's 4 GPUs" in caplog.text


@pytest.mark.parametrize(
    ("gpus", "bf16", "precision"), [(0, True, "32-true"), (1, False, "32-true"), (1, True, "bf16-mixed")]
)
def test_bf16_is_the_default_only_where_it_is_fast(machine, gpus, bf16, precision):
    machine({}, gpus, bf16)
    assert Devices.of(TrainerConfig()).precision == precision


@pytest.mark.parametrize(
    ("variables", "first"),
    [
        (SRUN, True),
        (SRUN | {"SLURM_PROCID": 4}, False),
        (SRUN | TORCHRUN | {"RANK": 1}, False),
        (BATCH | {"LOCAL_RANK": 1}, False),
    ],
)
def test_only_rank_zero_leads(machine, variables, first):
    machine(variables)
    assert is_first_process() == first


def test_a_child_ends_when_its_parent_is_killed():
    start = "import os, subprocess, sys, time; from guidecap.training.launch.parent_watch import *; "
    child = start + "end_with_parent(); print(flush=True); time.sleep(600)"
    parent = start + f"subprocess.run([sys.executable, '-c', {child!r}], env=os.environ | for_children())"
    with subprocess.Popen([sys.executable, "-c", parent], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"\n"
        process.kill()
        assert process.communicate(timeout=120)[0] == b""  # The pipe closes only once the child has gone.
