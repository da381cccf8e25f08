"""How many of a study's runs train at once, and on which GPUs."""

import os
from collections import Counter

import torch

from guidecap.config.schema import TrainerConfig

CPU = ("cpu",)


class Slots:
    """`each` runs on every GPU, or on a CPU. With None, one run has the machine to itself."""

    def __init__(self, each: int | None, accelerator: str) -> None:
        count = (
            torch.cuda.device_count() if each and accelerator != "cpu" and torch.cuda.is_available() else 0
        )
        # A scheduler names the job's GPUs here, by number or by UUID.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
        self._gpus = tuple(name.strip() for name in visible.split(",")[:count])
        self._each = each or 1
        self._load = Counter[str]()

    @property
    def count(self) -> int:
        return self._each * len(self._gpus or CPU)

    def take(self, trainer: TrainerConfig) -> tuple[str, ...] | None:
        """The least busy GPUs that the run needs, or None while they are full."""
        chosen = tuple(sorted(self._gpus or CPU, key=self._load.__getitem__)[: trainer.devices or 1])
        if any(self._load[name] >= self._each for name in chosen):
            return None
        self._load.update(chosen)
        return chosen

    def release(self, taken: tuple[str, ...]) -> None:
        self._load.subtract(taken)

    def environment(self, taken: tuple[str, ...]) -> dict[str, str]:
        at_once = self.count
        threads = {"OMP_NUM_THREADS": str(max(torch.get_num_threads() // at_once, 1))} if at_once > 1 else {}
        environment = threads | dict(os.environ)
        if self._gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(taken)
            if "SLURM_GPUS_ON_NODE" in environment:  # Or each run would warn that it leaves GPUs idle.
                environment["SLURM_GPUS_ON_NODE"] = str(len(taken))
        return environment
