"""What a submission will cost, against what it asks of the cluster."""

from dataclasses import dataclass, replace

from guidecap.slurm.job import SlurmJob
from guidecap.slurm.resources import Resources
from guidecap.training.costs.estimator import Estimator
from guidecap.training.costs.total import Cost


@dataclass(frozen=True)
class Submission:
    jobs: list[SlurmJob]
    cost: Cost | None = None  # of its training, once the dataset is there


@dataclass(frozen=True)
class Budget:
    resources: Resources
    dry_run: bool = False
    timed: bool = False

    def estimator(self, each_run: Resources) -> Estimator:
        wants_memory = self.dry_run or bool(self.resources.memory_bytes)
        return Estimator(each_run.tasks_per_node * each_run.nodes, wants_memory, self.timed)

    def checked(self, cost: Cost, jobs: list[SlurmJob], each_run: Resources) -> Cost:
        """SLURM may start all the runs at once."""
        packed = max((len(job.groups[0]) for job in jobs), default=1)
        cost = replace(
            cost,
            at_once=len(cost.runs),
            processes=packed * each_run.tasks_per_node,
            runs_per_gpu=min(max((job.runs_per_gpu for job in jobs), default=1), packed) or 1,
        )
        if cost.runs and (asked := self.resources.memory_bytes):
            cost.check_memory(
                asked, f"--memory {self.resources.memory}", each_run.tasks_per_node, self.dry_run
            )
        cost.check_disk(self.dry_run)
        return cost
