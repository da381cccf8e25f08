"""Where a run computes: devices, ranks and precision, from the config and from SLURM."""

import logging
import os
import platform
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.plugins.environments import (
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning.strategies import Strategy

from callbacks.preemption import SIGNALS
from caption_metrics.gpu import has_kernels
from datamodules.features.device import best_device, has_bf16, missing_kernels
from guidecap.config.methods import build_named
from guidecap.config.schema import TrainerConfig
from guidecap.errors import ExperimentError
from guidecap.training.launch.ddp import SameStreamDDP
from guidecap.training.launch.parent_watch import VARIABLE, for_children
from lightning_modules.options import Named, name_and_arguments

log = logging.getLogger(__name__)


def under_srun() -> bool:
    """A batch script also has SLURM's variables, but only srun starts one process for each task."""
    step = os.environ.get("SLURM_STEP_ID", "")
    several = step.isdigit() and int(step) < 2**31 and int(os.environ.get("SLURM_NTASKS", 1)) > 1
    return several and not TorchElasticEnvironment.detect()  # With `srun torchrun`, torchrun makes the ranks.


def is_first_process() -> bool:
    """Whether this is rank 0, known before any process group exists."""
    names = ["SLURM_PROCID"] if under_srun() else ["RANK", "NODE_RANK", "LOCAL_RANK"]
    return all(os.environ.get(name, "0") == "0" for name in names)


def process_name() -> str:
    """For a log that several ranks write."""
    rank = os.environ.get("SLURM_PROCID" if under_srun() else "RANK") or os.environ.get("LOCAL_RANK", "0")
    return f"rank {rank} on {platform.node()}"


def check_counts(trainer: TrainerConfig, per_node: int, nodes: int) -> None:
    """Lightning would hang at its start, waiting for processes that never come."""
    for key, asked, given in (
        ("devices", trainer.devices, per_node),
        ("num_nodes", trainer.num_nodes, nodes),
    ):
        if asked not in (None, given):
            raise ExperimentError(
                f"trainer.{key}={asked} conflicts with the job's {per_node} task(s) on each of {nodes} "
                f"node(s). Leave trainer.{key} out: it is taken from the allocation."
            )


@dataclass(frozen=True)
class Devices:
    accelerator: str
    per_node: int
    nodes: int
    precision: str
    strategy: Named = "auto"

    @staticmethod
    def of(trainer: TrainerConfig) -> "Devices":
        named = {"gpu": "cuda"}.get(trainer.accelerator, trainer.accelerator)
        accelerator = best_device().type if named == "auto" else named
        if launched := _launched():
            check_counts(trainer, *launched)
        per_node, nodes = launched or (trainer.devices or 1, trainer.num_nodes or 1)
        if nodes > 1 and not launched and "NODE_RANK" not in os.environ:
            raise ExperimentError(
                f"trainer.num_nodes={nodes} would wait for ever for the other nodes. Use `guidecap submit`, "
                "or start the command on every node with srun or torchrun."
            )
        _check_gpus(accelerator, per_node, chosen=trainer.accelerator != "auto")
        precision = {"32": "32-true"}.get(trainer.precision, trainer.precision)
        if precision == "auto":
            fast = accelerator == "cuda" and has_bf16(torch.device("cuda"))
            precision = "bf16-mixed" if fast else "32-true"
        return Devices(accelerator, per_node, nodes, precision, trainer.strategy)

    @property
    def ranks(self) -> int:
        return self.per_node * self.nodes

    @property
    def own(self) -> torch.device:
        """This process's, for work before Lightning has chosen it."""
        if self.accelerator != "cuda":
            return torch.device("cpu")
        rank = int(os.environ.get("SLURM_LOCALID" if under_srun() else "LOCAL_RANK", 0))
        return torch.device("cuda", rank % torch.cuda.device_count())

    @contextmanager
    def starting_ranks(self) -> Iterator[None]:
        """For a `fit` in which Lightning may start the other ranks. They inherit what is set here."""
        if self.per_node == 1 or _launched() or os.environ.get("LOCAL_RANK"):
            yield
            return
        os.environ.update(for_children())
        # Held until each rank's `Preemption` listens, or a Ctrl-C would kill those that are still importing.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
            del os.environ[VARIABLE]

    def trainer_arguments(self, *plugins: Any) -> dict[str, Any]:
        chosen = [*plugins, self._environment()]
        if self.precision != "32-true":  # As a plugin, or on a CPU Lightning would swap fp16 for bf16.
            chosen.append(MixedPrecision(self.precision, self.accelerator))  # type: ignore[arg-type]
        return {
            "accelerator": self.accelerator,
            "devices": self.per_node,
            "num_nodes": self.nodes,
            "strategy": self._strategy(),
            "plugins": chosen,
        }

    def _strategy(self) -> Strategy | str:
        name = name_and_arguments(self.strategy)[0]
        if ":" in name:
            return build_named(self.strategy, "trainer.strategy", Strategy)
        if name == "auto" and self.ranks == 1:
            return name
        # No buffer changes during training, and gradients may live in DDP's buckets to save a copy.
        usual: dict[str, Any] = {"broadcast_buffers": False, "gradient_as_bucket_view": True}
        usual["find_unused_parameters"] = name.endswith("_true")
        return SameStreamDDP(**usual | name_and_arguments(self.strategy)[1])

    def _environment(self) -> Any:
        if under_srun():
            # Lightning compares these, which may be the whole job's or missing, with the step's counts.
            os.environ.update(SLURM_NTASKS_PER_NODE=str(self.per_node), SLURM_NNODES=str(self.nodes))
            return SLURMEnvironment(auto_requeue=False)  # Its own requeue saves inside a signal handler.
        return TorchElasticEnvironment() if TorchElasticEnvironment.detect() else LightningEnvironment()


def _launched() -> tuple[int, int] | None:
    """Processes on each node, and nodes, if a launcher has already started them."""
    if TorchElasticEnvironment.detect():
        per_node = int(os.environ["LOCAL_WORLD_SIZE"])
        return per_node, int(os.environ["WORLD_SIZE"]) // per_node
    if not under_srun():
        return None
    tasks = int(os.environ["SLURM_NTASKS"])
    nodes = int(os.environ.get("SLURM_STEP_NUM_NODES") or os.environ.get("SLURM_NNODES", "1"))
    if tasks % nodes or "," in os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""):  # `4(x2)`, but `5,3`.
        raise ExperimentError(
            f"SLURM's {tasks} tasks are not spread evenly over its {nodes} nodes. Use --ntasks-per-node."
        )
    return tasks // nodes, nodes


def _check_gpus(accelerator: str, per_node: int, chosen: bool) -> None:
    """`chosen`: the user named the accelerator."""
    seen, allocated = torch.cuda.device_count(), int(os.environ.get("SLURM_GPUS_ON_NODE") or 0)
    if accelerator == "cuda" and per_node > seen:
        advice = (
            "Ask SLURM for the GPUs with --gres=gpu:N, because --gpus-per-task hides each task's GPU from "
            "the others."
            if under_srun()
            else "Lower trainer.devices, or set trainer.accelerator=cpu."
        )
        raise ExperimentError(
            f"The run needs {per_node} GPU(s) on this node, but torch sees {seen}. {advice}"
        )
    for gpu in range(per_node if accelerator == "cuda" and torch.cuda.is_available() else 0):
        if not has_kernels(gpu):
            raise ExperimentError(missing_kernels(gpu))
    if accelerator == "cpu" and allocated and not chosen:
        raise ExperimentError(
            f"SLURM gave this job {allocated} GPU(s), but torch {torch.__version__} cannot use any. Install "
            "a build that supports the GPU and its driver (see nvidia-smi), run Apptainer with --nv, or set "
            "trainer.accelerator=cpu."
        )
    if accelerator == "cuda" and allocated > per_node and is_first_process():
        log.warning(
            "The run uses %d of the job's %d GPUs on this node. Start one task for each GPU with srun, as "
            "`guidecap submit` does.",
            per_node,
            allocated,
        )
