"""One sbatch script, and the tasks in it."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

from guidecap.slurm.queued import Claim
from guidecap.slurm.resources import Resources


@dataclass
class Task:
    name: str
    command: list[str]  # guidecap's arguments, run by every process of the job
    afterwards: list[list[str]] = field(default_factory=list)  # each run by one process
    claim: Claim | None = None  # the run that it trains


@dataclass
class SlurmJob:
    """One sbatch script: a job array if its tasks need several allocations."""

    name: str
    tasks: list[Task]
    resources: Resources
    logs: Path
    paths: list[Path]  # what a container must see
    # In these two, a text is the number of a job that was submitted earlier.
    needs: tuple["SlurmJob", int] | str | None = None  # starts once that job's task has succeeded
    follows: list["SlurmJob | str"] = field(default_factory=list)  # starts once these have ended in any way
    runs_per_gpu: int = 0  # With 0, a task has the whole allocation. Otherwise it is one process of several.

    def __post_init__(self) -> None:
        if self.runs_per_gpu:  # No GPU stands idle beside a few runs.
            gpus = min(self.resources.gpus, math.ceil(len(self.tasks) / self.runs_per_gpu))
            self.resources = replace(self.resources, gpus=gpus, tasks=None if gpus else self.resources.tasks)

    @property
    def groups(self) -> list[list[Task]]:
        """The tasks that share each allocation."""
        size = self.runs_per_gpu * self.resources.tasks_per_node or 1
        return [self.tasks[start : start + size] for start in range(0, len(self.tasks), size)]

    @property
    def cpus_per_task(self) -> int:
        return self.resources.cpus * len(self.groups[0])

    @property
    def is_array(self) -> bool:
        return len(self.groups) > 1

    @property
    def is_sweep(self) -> bool:
        return self.tasks[0].command[0] == "agent"
