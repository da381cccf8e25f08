"""A study as a list of jobs: the stages that the runs of one seed share, then the runs."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from datamodules.dataset import Dataset
from datamodules.io.paths import user_path
from datamodules.store.manifest import MANIFEST
from experiments.config.keys import Flat, as_overrides, flat_config
from experiments.config.methods import stages_of
from experiments.config.paths import PLACEHOLDER
from experiments.config.recipes import resolve
from experiments.config.schema import Config
from experiments.config.shaping import (
    borrowed_stages,
    differences,
    matching,
    search_settings,
    settings_until,
)
from experiments.errors import ExperimentError
from experiments.runs.borrowing import with_borrowed_settings
from experiments.runs.folder import RunFolder
from experiments.studies.command_line import CommandLine
from experiments.studies.file import Row, StudyFile, read_study
from experiments.studies.records import ResultRecord, describe_content, describe_dataset
from lightning_modules.catalogue import captioning_stages

TWIN_STAGE = "cross_entropy"
TWIN_SOURCE = f"{TWIN_STAGE}.source"
MACHINERY = (
    *("data", "compile", "cuda_graphs", "loader.*", "checkpoint.*", "wandb.*"),
    *("trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.log_every_n_steps"),
)


@dataclass
class Job:
    name: str
    out: Path
    train: list[str]  # the arguments of a guidecap command
    evaluations: list[list[str]] = field(default_factory=list)
    needs: Path | None = None  # the shared run that it takes stages from
    turn: int = 0  # its seed's place among its row's

    @cached_property
    def config(self) -> Config:
        return resolve(self.train[1], self.train[2:])

    @cached_property
    def beginning(self) -> Flat | None:
        """What shapes its cross-entropy stage, if another follows. Twins have the same."""
        if TWIN_STAGE not in stages_of(self.config)[:-1] or TWIN_STAGE in borrowed_stages(self.config):
            return None
        return settings_until(self.config, TWIN_STAGE) | {"seed": self.config.seed}


@dataclass
class Entry:
    """What gives a row one of its scores: a seed, or the ensemble of all its seeds."""

    jobs: list[Job]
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
    across_seeds: bool = False  # All seeds take seed 0's early stages, because the study was begun so.
    shared: list[Job] = field(default_factory=list)  # independent of each other
    runs: list[Job] = field(default_factory=list)  # every row's first seed, then every second
    entries: list[list[Entry]] = field(default_factory=list)  # for each row

    def to_do(self, has_work: Callable[[Config], object]) -> list[Job]:
        """Leaves out runs whose results are recorded, and shared jobs that no unfinished run needs."""
        unfinished = [job for job in (*self.shared, *self.runs) if has_work(job.config)]
        unrecorded = [entry for row in self.entries for entry in row if not self.record_of(entry)]
        runs = [job for job in unfinished if any(job in entry.jobs for entry in unrecorded)]
        needed = {run.needs for run in runs}
        return sorted([job for job in unfinished if job.out in needed] + runs, key=lambda job: job.turn)

    def twins(self, job: Job) -> list[Job]:
        """The runs whose cross-entropy stage this one could take in place of training it."""
        if not (self.file.share and job.beginning) or RunFolder.holds_run(job.out):
            return []
        return [other for other in self.runs if other is not job and other.beginning == job.beginning]

    def record_of(self, entry: Entry) -> ResultRecord | None:
        """Refuses a record of anything else, unless its runs are there to replace it."""
        if not (entry.record_file and entry.record_file.exists()):
            return None
        record = ResultRecord.read(entry.record_file)
        changed = differences(record.settings, entry.settings)
        if self.dataset and record.dataset not in self._descriptions:
            changed += f"\n  the dataset: {self.data} has other captions, splits or features"
        if changed and not all(RunFolder.holds_run(job.out) for job in entry.jobs):
            raise ExperimentError(
                f"{entry.record_file} records a run with other settings:{changed}\n"
                "Give the same settings, or another records=."
            )
        return None if changed else record

    @property
    def dataset(self) -> dict[str, Any] | None:
        """None until it has been prepared."""
        return next(iter(self._descriptions), None)

    @cached_property
    def _descriptions(self) -> list[dict[str, Any]]:
        """As records describe the dataset today, and as those of format 1 did."""
        if not (self.data and (self.data / MANIFEST).exists()):
            return []
        dataset = Dataset(self.data)
        return [describe_content(dataset), describe_dataset(dataset.manifest)]


def plan_study(name: str, overrides: Sequence[str], needs_data: bool = True) -> Study:
    """Checks every run's config. Folders are named by content, so studies with one `out` share their runs."""
    given = CommandLine.parse(overrides)
    name, file = read_study(name, given)
    common: Flat = {"wandb.group": name} | file.settings | given.settings
    data, out, records = (
        user_path(path).absolute() if path else None
        for path in (common.pop("data", None), common.pop("out", None), given.own.get("records"))
    )
    if not out or not (data or (records and not needs_data)):
        raise ExperimentError(
            "data= or out= is missing. Write `guidecap study NAME data=DATASET out=FOLDER`."
        )
    if (found := PLACEHOLDER.search(str(out))) and not out.exists():
        raise ExperimentError(f"out= has {found[0]}, but a study names its own runs. Give a plain folder.")
    if records and records.is_file():
        raise ExperimentError(f"records={records} is a file. Name a folder.")
    asked = given.seeds or ([common["seed"]] if "seed" in common else None)
    for row in file.rows:
        if {"data", "out", "seed", "until"} & set(row.settings) or "until" in common:
            raise ExperimentError(f"{name}: a study sets data, out, seed and until for its runs itself.")
        row.seeds = asked or (file.seeds if row.seeds is None else row.seeds)
        if not row.seeds or len(set(row.seeds)) < len(row.seeds):
            raise ExperimentError(f"The seeds must be one or more different numbers, not {row.seeds}.")
    common["data"] = str(data or "")
    study = _with_jobs(Study(name, file, data, out, records), common)
    if _was_begun_across_seeds(study):
        return _with_jobs(Study(name, file, data, out, records, across_seeds=True), common)
    return study


def _with_jobs(study: Study, common: Flat) -> Study:
    study.entries = [_add_row(study, row, common) for row in study.file.rows]
    study.runs.sort(key=lambda job: job.turn)
    return study


def _was_begun_across_seeds(study: Study) -> bool:
    """Release 0.1.0 gave every seed the early stages of seed 0. Such runs are never mixed with others."""
    found: dict[bool, Path] = {}
    for entry in (entry for row in study.entries for entry in row):
        later = [job for job in entry.jobs if job.needs and job.config.seed]
        if later and entry.record_file and entry.record_file.exists():
            settings = ResultRecord.read(entry.record_file).settings
            found |= {settings["across_seeds"]: entry.record_file} if settings.get("share") else {}
        for job in (job for job in later if RunFolder.holds_run(job.out)):
            assert job.needs
            sources = {
                Path(path).name for path in matching(RunFolder(job.out).settings(), ["*.source"]).values()
            }
            kinds = {job.needs.name: False, job.needs.name.rpartition("-seed-")[0]: True}
            found |= {kinds[name]: job.out for name in sources & kinds.keys()}
    if len(found) > 1:
        raise ExperimentError(
            f"{found[True]} shares its early stages with other seeds and {found[False]} does not, so they "
            "cannot be in one table. Give another out= or records=."
        )
    return True in found


def _add_row(study: Study, row: Row, common: Flat) -> list[Entry]:
    config = with_borrowed_settings(resolve(row.preset, common | row.settings))[0]
    stage = row.stage or stages_of(config)[-1]
    if stage not in captioning_stages(stages_of(config)):
        raise ExperimentError(f"{study.name}: {row.name} has no {stage} stage to score.")
    # A setting that the row would have had anyway stays out of the name, so the same run is found again.
    usual = flat_config(resolve(row.preset, common))
    changed = {key: value for key, value in sorted(row.settings.items()) if usual.get(key) != value}
    system = _folder_name(row.preset, changed)
    jobs = {
        seed: _add_run(study, row, f"{system}/seed-{seed}", common | row.settings | {"seed": seed}, turn)
        for turn, seed in enumerate(row.seeds or ())
    }
    settings = settings_until(config, stage) | search_settings(config)
    settings |= {"split": study.file.split, "search.beam": study.file.beam or config.search.beam}
    settings["share"] = any(job.needs for job in jobs.values())
    return [
        Entry(
            [jobs[seed] for seed in seeds],
            stage,
            settings | {"across_seeds": study.across_seeds and settings["share"] and any(seeds)},
            study.records and study.records / system / f"{stage}-seed-{'+'.join(map(str, seeds))}.json",
        )
        for seeds in ([list(jobs)] if row.ensemble else [[seed] for seed in jobs])
    ]


def _add_run(study: Study, row: Row, name: str, settings: Flat, turn: int) -> Job:
    out = study.out / "runs" / name
    job = next((job for job in study.runs if job.out == out), None)
    if job is None:
        source = _add_shared(study, row.preset, settings, resolve(row.preset, settings), turn)
        settings |= source | {"out": str(out), "wandb.name": name}
        needs = next(map(Path, source.values()), None)
        if RunFolder.holds_run(out) and (twin := RunFolder(out).settings().get(TWIN_SOURCE)):
            settings.setdefault(TWIN_SOURCE, twin)  # It resumes as it began.
        train = ["train", row.preset, *as_overrides(settings)]
        study.runs.append(job := Job(name, out, train, needs=needs, turn=turn))
    elif Path(job.train[1]).resolve() != Path(row.preset).resolve():
        raise ExperimentError(
            f"{study.name}: {job.train[1]} and {row.preset} would share the folder {out}. Rename a file."
        )
    evaluation = ["evaluate", str(out), "--split", study.file.split]
    evaluation += ["--metrics", ",".join(study.file.metrics)]
    evaluation += ["--stage", row.stage] if row.stage else []
    evaluation += ["--beam", str(study.file.beam)] if study.file.beam else []
    if not row.ensemble and evaluation not in job.evaluations:
        job.evaluations.append(evaluation)
    return job


def _add_shared(study: Study, preset: str, settings: Flat, config: Config, turn: int) -> Flat:
    """Adds the job that trains the stages before cross-entropy, and gives the setting that takes them."""
    early = [stage for stage in stages_of(config) if stage not in captioning_stages(stages_of(config))]
    if not (study.file.share and early) or borrowed_stages(config):
        return {}
    name = f"{early[0] if len(early) == 1 else config.method}-{_digest(settings_until(config, early[-1]))}"
    seed = 0 if study.across_seeds else config.seed
    name += f"-seed-{seed}" if seed else ""
    out = study.out / "shared" / re.sub(r"[^\w.-]", "_", name)
    if job := next((job for job in study.shared if job.out == out), None):
        job.turn = min(job.turn, turn)
    else:
        own = {"seed": seed, "until": early[-1], "out": str(out), "wandb.name": name}
        if RunFolder(out).config.exists():  # Another study may have begun it from another preset.
            preset, settings = str(RunFolder(out).config), matching(flat_config(config), MACHINERY)
        study.shared.append(Job(name, out, ["train", preset, *as_overrides(settings | own)], turn=turn))
    return {f"{early[-1]}.source": str(out)}


def _folder_name(preset: str, settings: Flat) -> str:
    name = ",".join([Path(preset).stem, *as_overrides(settings)])
    safe = re.sub(r"[^\w.,=+-]", "_", name)[:100]
    return safe if safe == name else f"{safe}-{_digest(name)}"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
