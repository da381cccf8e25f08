"""A study's training as job arrays, each of which waits for the stages that its runs take."""

import logging
from dataclasses import replace
from pathlib import Path

from datamodules.problems import counted
from guidecap.slurm.job import SlurmJob, Task
from guidecap.slurm.queued import Claim, Queue
from guidecap.slurm.resources import Resources
from guidecap.studies.study import TWIN_STAGE, Job, Study

log = logging.getLogger(__name__)


class StudyArrays:
    """The shared stages, then the cross-entropy stages that twins share, then the runs.

    Such a stage is a job of its own, so that its twins neither wait for the rest of its run nor fail with it.
    """

    def __init__(self, study: Study, to_do: list[Job], queue: Queue, logs: Path, paths: list[Path]) -> None:
        self.study, self.logs, self.paths = study, logs, paths
        shared = [job for job in to_do if job in study.shared]
        runs = [job for job in to_do if job not in shared]
        self.claims = {job: Claim.of(job.out, job.config, job in shared) for job in to_do}
        queued = {job: number for job in to_do if (number := queue.job_for(self.claims[job]))}
        lenders = {job: lender for job, lender in study.lenders(to_do).items() if job not in queued}
        beginnings = {
            lender: replace(lender.given({"until": TWIN_STAGE}), evaluations=[])
            for lender in dict.fromkeys(lenders.values())
            if not lender.has_trained_beginning
        }
        for lender, job in beginnings.items():
            self.claims[job] = replace(self.claims[lender], until=TWIN_STAGE)
            queued |= {job: number} if (number := queue.job_for(self.claims[job])) else {}
        # What each job waits for, if that is still to be trained.
        sources: dict[Path | None, Job] = {job.out: job for job in shared}
        self.needs = {job: sources.get(job.needs) for job in (*beginnings.values(), *runs)}
        self.needs |= {job: beginnings.get(lenders.get(job, job), self.needs[job]) for job in runs}
        self.commands = {job: job.taking_from(lender).train for job, lender in lenders.items()}
        self.shared, self.beginnings, self.runs = (
            [job for job in jobs if job not in queued] for jobs in (shared, beginnings.values(), runs)
        )
        self.queued = set(queued)
        self.places: dict[Job, tuple[SlurmJob, int] | str] = dict(queued)
        self.earlier = list(dict.fromkeys(number.partition("_")[0] for number in queued.values()))
        if queued:
            log.info(
                "Skipping %s already queued in job %s.",
                *(counted(len({job.out for job in queued}), "run"), ", ".join(self.earlier)),
            )

    def jobs(self, each_run: Resources, whole: Resources, runs_per_gpu: int) -> list[SlurmJob]:
        # Shared stages keep a job each, so that one's failure does not cancel the runs that need another.
        jobs = self._arrays("shared", self.shared, each_run)
        jobs += self._arrays(TWIN_STAGE, self.beginnings, each_run)
        return jobs + self._arrays("runs", self.runs, whole, runs_per_gpu)

    def _arrays(self, label: str, members: list[Job], asked: Resources, packed: int = 0) -> list[SlurmJob]:
        waiting: dict[Job | None, list[Job]] = {}
        for job in sorted(members, key=lambda job: not self.needs.get(job)):
            waiting.setdefault(self.needs.get(job), []).append(job)
        arrays = []
        for source, group in waiting.items():
            name = f"{self.study.name}-{label}" + (f"-after-{source.name}" if source else "")
            tasks = [
                Task(job.name, self.commands.get(job, job.train), job.evaluations, self.claims[job])
                for job in group
            ]
            needs = self.places[source] if source else None
            arrays.append(SlurmJob(name, tasks, asked, self.logs, self.paths, needs, runs_per_gpu=packed))
            self.places |= {job: (arrays[-1], index) for index, job in enumerate(group)}
        return arrays
