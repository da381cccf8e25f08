"""A planned study: its jobs, the entries that they give each row, and which of them are still to do."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from guidecap.config.keys import Flat, as_overrides, overridden
from guidecap.config.methods import stages_of, teacher_in_use
from guidecap.config.schema import Config
from guidecap.config.shaping import borrowed_stages, settings_until
from guidecap.errors import ExperimentError
from guidecap.runs.folder import RunFolder
from guidecap.runs.model_sources import HUB
from guidecap.studies.file import StudyFile
from guidecap.studies.inputs import Inputs
from guidecap.studies.records import ResultRecord

TWIN_STAGE = "cross_entropy"
TWIN_SOURCE = f"{TWIN_STAGE}.source"


@dataclass(eq=False)
class Job:
    name: str
    out: Path
    train: list[str]  # the arguments of a guidecap command
    config: Config  # what they give
    evaluations: list[list[str]] = field(default_factory=list)
    needs: Path | None = None  # the shared run that it takes stages from
    turn: int = 0  # its seed's place among its row's

    @cached_property
    def beginning(self) -> Flat | None:
        """What shapes its cross-entropy stage, if another follows. Twins have the same."""
        if TWIN_STAGE not in stages_of(self.config)[:-1] or TWIN_STAGE in borrowed_stages(self.config):
            return None
        return settings_until(self.config, TWIN_STAGE) | {"seed": self.config.seed}

    @property
    def has_trained_beginning(self) -> bool:
        folder = RunFolder(self.out)
        own = (summary := folder.summary(TWIN_STAGE)) and not summary.source
        return bool(own and folder.finished(TWIN_STAGE) and folder.best(TWIN_STAGE).exists())

    def given(self, settings: Flat) -> "Job":
        train = [*self.train, *as_overrides(settings)]
        return replace(self, train=train, config=overridden(self.config, settings))

    def taking_from(self, twin: "Job") -> "Job":
        return self.given({TWIN_SOURCE: str(twin.out)})


@dataclass
class Entry:
    """What gives a row one of its scores: a seed, or the ensemble of all its seeds."""

    jobs: list[Job]
    config: Config  # the row's, without the stages that the study shares
    stage: str
    settings: Flat  # all that shapes its captions, apart from the seeds and the dataset
    record_file: Path | None


@dataclass
class Study:
    name: str
    file: StudyFile
    data: Path | None  # Tables can be made from records alone.
    out: Path
    records: Path | None
    earlier: bool = False  # It keeps the defaults of release 0.1.0, which began it.
    across_seeds: bool = False  # All seeds take seed 0's early stages, because the study was begun so.
    shared: list[Job] = field(default_factory=list)  # independent of each other
    runs: list[Job] = field(default_factory=list)  # every row's first seed, then every second
    entries: list[list[Entry]] = field(default_factory=list)  # for each row

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.data, self.file.split)

    @property
    def dataset(self) -> dict[str, Any] | None:
        return self.inputs.dataset

    @cached_property
    def first_models(self) -> dict[Path, bool]:
        """Each `init=` and `hsg.teacher` that is there, and whether its code is trusted."""
        inits = {
            source: job.config.trust_code
            for job in self.runs
            for source in (job.config.init, teacher_in_use(job.config))
        }
        return {
            Path(init).expanduser(): trusted
            for init, trusted in inits.items()
            if init and (init.startswith(HUB) or Path(init).expanduser().exists())
        }

    def to_do(self, has_work: Callable[[Config], object]) -> list[Job]:
        """Leaves out runs whose results are recorded, and shared jobs that no unfinished run needs."""
        unfinished = [job for job in (*self.shared, *self.runs) if has_work(job.config)]
        entries = [entry for row in self.entries for entry in row]
        for entry in entries:
            for path in (path for job in entry.jobs for path in (job.needs, job.out) if path):
                self.inputs.check_run(RunFolder(path), entry.config, entry.stage, entry.settings)
        unrecorded = {job for entry in entries if not self.record_of(entry) for job in entry.jobs}
        needed = {job.needs for job in unfinished if job in unrecorded}
        wanted = (job for job in unfinished if job in unrecorded or job.out in needed)
        return sorted(wanted, key=lambda job: job.turn)

    def twins(self, job: Job) -> list[Job]:
        """The runs whose cross-entropy stage this one could take in place of training it."""
        if not (self.file.share and job.beginning) or RunFolder.holds_run(job.out):
            return []
        return [other for other in self.runs if other is not job and other.beginning == job.beginning]

    def lenders(self, to_do: list[Job]) -> dict[Job, Job]:
        """The twin that each job will take its cross-entropy stage from, if nothing fails."""
        due, lenders = set(to_do), dict[Job, Job]()
        for job in to_do:
            if job not in lenders and job not in self.shared and (twins := self.twins(job)):
                waiting = [each for each in (job, *twins) if each in due]
                begun = [each for each in waiting if RunFolder.holds_run(each.out)]
                lender = next((each for each in twins if each.has_trained_beginning), [*begun, job][0])
                lenders |= dict.fromkeys((each for each in waiting if each not in begun), lender)
        return {job: lender for job, lender in lenders.items() if job is not lender}

    def record_of(self, entry: Entry) -> ResultRecord | None:
        """Refuses a record of anything else, unless its runs are there to replace it."""
        if not (entry.record_file and entry.record_file.exists()):
            return None
        record = ResultRecord.read(entry.record_file)
        changed = self.inputs.changes(record, entry.config, entry.settings)
        if changed and not all(RunFolder.holds_run(job.out) for job in entry.jobs):
            raise ExperimentError(
                f"{entry.record_file} records a different run from the one that this study would "
                f"train:{changed}\nRestore what it was trained with, or choose another records=."
            )
        return None if changed else record
