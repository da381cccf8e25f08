"""The cost of a whole request, as a summary and as JSON, and the refusal of one that cannot fit."""

import logging
import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from rich.filesize import decimal
from tabulate import tabulate

from datamodules.features.device import best_device
from datamodules.problems import counted
from guidecap.config.schema import Config, TrainerConfig
from guidecap.errors import ExperimentError
from guidecap.runs.earlier_defaults import with_its_folder
from guidecap.training.costs.disk import Disk, check_room, free_space
from guidecap.training.costs.estimator import Estimator, RunCost
from guidecap.training.costs.memory import MemoryNeeds

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
ROOMY = 2**30 / 1.3  # bytes to put in each of SLURM's G, as the estimate may be 30% short


@dataclass(frozen=True)
class Cost:
    runs: list[RunCost]  # in the order in which they start
    out: Path
    on_gpu: bool
    at_once: int = 1  # runs
    processes: int = 1  # on one host
    runs_per_gpu: int = 1
    shared_stages: int = 0  # that are trained once for several runs

    @cached_property
    def disk(self) -> Disk:
        """At worst, the runs that train together all reach their peaks together."""
        total, extras, peak = Disk(), [0], 0
        for run in self.runs:
            total += run.disk
            extras.append(extras[-1] + run.disk.peak - run.disk.end)
            peak = max(peak, total.end + extras[-1] - extras[max(len(extras) - 1 - self.at_once, 0)])
        return replace(total, peak=peak)

    @cached_property
    def _memory(self) -> MemoryNeeds:
        return MemoryNeeds.most(run.memory for run in self.runs)

    @property
    def host_memory(self) -> int:
        return self.processes * (self._memory.beside_gpu if self.on_gpu else self._memory.on_cpu)

    @property
    def gpu_memory(self) -> int:
        return self.runs_per_gpu * self._memory.gpu

    def check_disk(self, dry_run: bool = False) -> None:
        """A dry run is how one learns what to make room for, so it only warns."""
        try:
            check_room(self.out, self.disk.certain)
        except ExperimentError as error:
            if not dry_run:
                raise
            log.warning("Without --dry-run, this command would be refused. %s", error)
            return
        if self.disk.peak > (free := free_space(self.out)):
            log.warning(
                "%s has %s free, and the runs may need %s at their peak. A run stops if the disk fills up, "
                "and you can resume it by running the same command again.",
                *(self.out, decimal(free), decimal(self.disk.peak)),
            )

    def check_memory(self, asked: int, option: str, together: int, dry_run: bool = False) -> None:
        """`together` processes certainly share that memory. Runs side by side may end at different times."""
        least = together * (self._memory.certain_beside_gpu if self.on_gpu else self._memory.certain_on_cpu)
        advice = (
            f"Training needs about {decimal(self.host_memory)}, "
            f"so ask for --memory {math.ceil(self.host_memory / ROOMY)}G."
        )
        if least > asked:
            raise ExperimentError(
                f"{option} cannot hold the model. {advice}" + f"\n\n{self.summary().rstrip()}" * dry_run
            )
        if self.host_memory > asked:
            log.warning("%s may be too little. %s", option, advice)

    def as_json(self) -> dict[str, Any]:
        timed = [run.seconds for run in self.runs if run.seconds is not None]
        return {
            "format_version": FORMAT_VERSION,
            "runs": sum(not run.is_shared for run in self.runs),
            "shared_stages": self.shared_stages,
            "steps": sum(run.steps for run in self.runs),
            "disk_bytes": max(self.disk.end, 0),
            "peak_disk_bytes": self.disk.peak,
            "cleaned_disk_bytes": max(self.disk.cleaned, 0),
            "free_disk_bytes": free_space(self.out),
            "host_memory_bytes": self.host_memory,
            "gpu_memory_bytes": self.gpu_memory,
            "hours": sum(timed) / 3600 if timed else None,
            "jobs": [
                {
                    "name": run.name,
                    "trains": run.trained,
                    "borrows": run.borrowed,
                    "steps": run.steps,
                    "disk_bytes": max(run.disk.end, 0),
                    "hours": run.seconds and run.seconds / 3600,
                }
                for run in self.runs
            ],
        }

    def summary(self) -> str:
        facts = self.as_json()
        if not self.runs:
            return "Nothing is left to train.\n"
        end, peak, cleaned, free = (
            decimal(facts[f"{name}disk_bytes"]) for name in ("", "peak_", "cleaned_", "free_")
        )
        sharing = f" for {self.processes} processes" if self.processes > 1 else ""
        device, unused = ("GPU", "") if self.on_gpu else ("CPU", ", if it trained on a GPU")
        lines = {
            "Runs": f"{facts['runs']:,} to train, with {counted(self.shared_stages, 'shared stage')}",
            "Steps": f"{facts['steps']:,}, unless a stage stops early",
            "Disk": f"{peak} at the peak, {end} at the end, {cleaned} once cleaned ({free} is free)",
            "Host memory": f"{decimal(self.host_memory)}{sharing}, training on a {device}",
            "GPU memory": f"{decimal(self.gpu_memory)} on each GPU{unused}",
        }
        if facts["hours"] is not None:
            lines["Time"] = f"{_hours(facts['hours'])} hours on one device like this machine's"
        text = "Estimated cost of the work that remains:\n" + tabulate(lines.items(), tablefmt="plain") + "\n"
        if facts["hours"] is None or len(self.runs) == 1:
            return text
        rows = [(job["name"], f"{job['steps']:,}", _hours(job["hours"])) for job in facts["jobs"]]
        table = tabulate(rows, ("Run", "Steps", "Hours"), "plain", disable_numparse=True)
        return f"{text}\n{table}\n"

    def comments(self) -> str:
        """The summary, for the top of a script or of YAML."""
        return "".join(f"# {line}".rstrip() + "\n" for line in self.summary().splitlines())


def cost_of_run(config: Config, timed: bool = False) -> Cost:
    """On this machine."""
    full = with_its_folder(config)
    run = Estimator(timed=timed).run(Path(full.out).name, replace(full, out=config.out and full.out))
    runs = [run] if run.trained or run.borrowed else []
    return Cost(runs, Path(full.out), uses_gpu(config.trainer), processes=config.trainer.devices or 1)


def uses_gpu(trainer: TrainerConfig) -> bool:
    return trainer.accelerator != "cpu" and (trainer.accelerator != "auto" or best_device().type == "cuda")


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 10 else f"{hours:.2g}"
