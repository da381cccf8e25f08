"""Where a run computes: devices, ranks and precision, from the config and from SLURM."""

import os
from dataclasses import dataclass
from typing import Any

import torch
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.plugins.environments import (
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning.strategies import DDPStrategy

from experiments.config import TrainerConfig
from experiments.errors import ExperimentError


def under_srun() -> bool:
    """A batch script also has SLURM's variables, but only srun starts one process for each task."""
    step = os.environ.get("SLURM_STEP_ID", "")
    return step.isdigit() and int(step) < 2**31 and int(os.environ.get("SLURM_NTASKS", 1)) > 1


def is_first_process() -> bool:
    """Whether this is rank 0, known before any process group exists."""
    names = ["SLURM_PROCID"] if under_srun() else ["RANK", "NODE_RANK", "LOCAL_RANK"]
    return all(os.environ.get(name, "0") == "0" for name in names)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@dataclass(frozen=True)
class Devices:
    accelerator: str
    per_node: int
    nodes: int
    precision: str

    @staticmethod
    def of(trainer: TrainerConfig) -> "Devices":
        accelerator = {"auto": best_device().type, "gpu": "cuda"}.get(
            trainer.accelerator, trainer.accelerator
        )
        per_node, nodes = (
            _allocation(trainer) if under_srun() else (trainer.devices or 1, trainer.num_nodes or 1)
        )
        if nodes > 1 and not under_srun() and not {"NODE_RANK", "GROUP_RANK"} & set(os.environ):
            raise ExperimentError(
                f"trainer.num_nodes={nodes} would wait for ever for the other nodes. Use `guidecap submit`, "
                "or start the command on every node with srun or torchrun."
            )
        if accelerator == "cuda" and per_node > torch.cuda.device_count():
            raise ExperimentError(
                f"The run needs {per_node} GPU(s) on this node, and {torch.cuda.device_count()} can be seen. "
                "Lower trainer.devices, or set trainer.accelerator=cpu."
            )
        precision = {"32": "32-true"}.get(trainer.precision, trainer.precision)
        if precision == "auto":  # On a CPU, and on GPUs that only emulate it, bf16 is the slower choice.
            fast = accelerator == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
            precision = "bf16-mixed" if fast else "32-true"
        return Devices(accelerator, per_node, nodes, precision)

    @property
    def ranks(self) -> int:
        return self.per_node * self.nodes

    def trainer_arguments(self, *plugins: Any) -> dict[str, Any]:
        chosen = [*plugins, self._environment()]
        if self.precision != "32-true":  # As a plugin, or on a CPU Lightning would swap fp16 for bf16.
            chosen.append(MixedPrecision(self.precision, self.accelerator))  # type: ignore[arg-type]
        # No buffer changes during training, and gradients may live in DDP's buckets to save a copy.
        strategy = (
            DDPStrategy(broadcast_buffers=False, gradient_as_bucket_view=True) if self.ranks > 1 else "auto"
        )
        return {
            "accelerator": self.accelerator,
            "devices": self.per_node,
            "num_nodes": self.nodes,
            "strategy": strategy,
            "plugins": chosen,
        }

    def _environment(self) -> Any:
        if under_srun():
            os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(self.per_node))
            return SLURMEnvironment(auto_requeue=False)  # Its own requeue saves inside a signal handler.
        return TorchElasticEnvironment() if TorchElasticEnvironment.detect() else LightningEnvironment()


def _allocation(trainer: TrainerConfig) -> tuple[int, int]:
    tasks, nodes = int(os.environ["SLURM_NTASKS"]), int(os.environ.get("SLURM_NNODES", 1))
    if tasks % nodes:
        raise ExperimentError(
            f"SLURM's {tasks} tasks do not divide among {nodes} nodes. Use --ntasks-per-node."
        )
    for key, asked, given in (
        ("devices", trainer.devices, tasks // nodes),
        ("num_nodes", trainer.num_nodes, nodes),
    ):
        if asked not in (None, given):
            raise ExperimentError(
                f"trainer.{key}={asked} conflicts with SLURM's {tasks // nodes} task(s) on each of {nodes} "
                f"node(s). Leave trainer.{key} out: it is taken from the allocation."
            )
    return tasks // nodes, nodes
