"""A study as a list of jobs: the stages that the runs of one seed share, then the runs."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from datamodules.io.paths import user_path
from datamodules.problems import listed
from guidecap.config.keys import Flat, as_overrides, flat_config, overridden
from guidecap.config.methods import outside_teacher, stages_of
from guidecap.config.paths import PLACEHOLDER
from guidecap.config.recipes import resolve
from guidecap.config.schema import Config
from guidecap.config.shaping import borrowed_stages, matching, read_in, search_settings, settings_until
from guidecap.errors import ExperimentError
from guidecap.runs.borrowing import with_borrowed_settings
from guidecap.runs.earlier_defaults import earlier_defaults, with_its_folder
from guidecap.runs.folder import RunFolder
from guidecap.studies.command_line import CommandLine
from guidecap.studies.earlier import UNNAMED, may_be_earlier, shares_across_seeds, was_begun_earlier
from guidecap.studies.file import Row, read_study
from guidecap.studies.grid import Configs, crossed
from guidecap.studies.study import TWIN_SOURCE, Entry, Job, Study
from lightning_modules.catalogue import captioning_stages

MACHINERY = (
    *("data", "compile", "cuda_graphs", "loader.*", "checkpoint.*", "wandb.*"),
    *("trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.log_every_n_steps"),
)


def plan_study(
    name: str, overrides: Sequence[str], needs_data: bool = True, only: str | None = None
) -> Study:
    """Checks every run's config. Folders are named by content, so studies with one `out` share their runs.

    `only` lists the rows to keep, by their numbers.
    """
    given = CommandLine.parse(overrides)
    name, file = read_study(name, given)
    common: Flat = {"wandb.group": name} | file.settings
    common |= {key: value for key, value in given.settings.items() if key not in file.grid}
    data, out, records = (
        user_path(path).absolute() if path else None
        for path in (common.pop("data", None), common.pop("out", None), given.own.get("records"))
    )
    if not out or not (data or (records and not needs_data)):
        raise ExperimentError(
            "data= or out= is missing. Write `guidecap study NAME data=DATASET out=FOLDER`."
        )
    if (found := PLACEHOLDER.search(str(out))) and not out.exists():
        raise ExperimentError(
            f"out= has the placeholder {found[0]}, but a study names its own runs. Give a plain folder."
        )
    if records and records.is_file():
        raise ExperimentError(f"records={records} is a file. Name a folder.")
    asked = given.seeds or ([common["seed"]] if "seed" in common else None)
    for row in file.rows:
        if {"data", "out", "seed", "until"} & {*row.settings, *file.grid} or "until" in common:
            raise ExperimentError(
                f"{name}: a study sets data, out, seed and until for each run, so its rows and grid cannot "
                "set them. Put data=, out= and seeds= on the command line, and leave out until=."
            )
        row.seeds = asked or (file.seeds if row.seeds is None else row.seeds)
        if not row.seeds or len(set(row.seeds)) < len(row.seeds):
            raise ExperimentError(f"The seeds must be one or more different numbers, not {row.seeds}.")
    configs = Configs(common | {"data": str(data or "")})
    rows = _chosen(crossed(file, configs), only)
    file = replace(file, rows=[row for row, _ in rows])

    def planned(earlier: bool, across_seeds: bool = False) -> Study:
        return _Planner(Study(name, file, data, out, records, earlier, across_seeds), configs).planned(rows)

    study = planned(earlier=False)
    if may_be_earlier(study) and was_begun_earlier(earlier := planned(earlier=True)):
        return planned(earlier=True, across_seeds=True) if shares_across_seeds(earlier) else earlier
    return study


def _chosen(rows: list[tuple[Row, Config]], only: str | None) -> list[tuple[Row, Config]]:
    if only is None:
        return rows
    numbered, wanted = {str(number): row for number, row in enumerate(rows, 1)}, only.split(",")
    if not numbered.keys() >= set(wanted):
        known = listed([f"{number}  {row.name}" for number, (row, _) in numbered.items()])
        raise ExperimentError(
            f"--rows {only} should list row numbers, as in --rows 1,2. The rows are:\n{known}"
        )
    kept = [row for number, row in numbered.items() if number in wanted]
    names = {row.name for row, _ in kept}
    return [
        (replace(row, against=[each for each in row.against if each in names]), config)
        for row, config in kept
    ]


class _Planner:
    def __init__(self, study: Study, configs: Configs) -> None:
        self.study, self.configs = study, configs
        self.shared, self.runs = dict[Path, Job](), dict[Path, Job]()
        self.usual = cache(lambda preset: flat_config(configs.of(preset, {})))

    def planned(self, rows: list[tuple[Row, Config]]) -> Study:
        entries = [self._entries(row, config) for row, config in rows]
        runs = sorted(self.runs.values(), key=lambda job: job.turn)
        return replace(self.study, shared=list(self.shared.values()), runs=runs, entries=entries)

    def _entries(self, row: Row, given: Config) -> list[Entry]:
        # A setting that the row would have had anyway stays out of the name, so the same run is found again.
        study, usual = self.study, self.usual(row.preset)
        changed = {key: value for key, value in sorted(row.settings.items()) if usual.get(key) != value}
        system = _folder_name(row.preset, changed)
        if study.earlier:
            earlier = earlier_defaults(given)
            row, given = replace(row, settings=row.settings | earlier), overridden(given, earlier)
        config = with_borrowed_settings(given)[0]
        stage = row.stage or stages_of(config)[-1]
        if stage not in captioning_stages(stages_of(config)):
            raise ExperimentError(f"{study.name}: {row.name} has no {stage} stage to score.")
        settings = settings_until(config, stage)
        early = None
        if study.file.share and not borrowed_stages(given):
            early = _early_stages(given, settings_until(given, stage) if given.init else settings)
        jobs = {
            seed: self._run(row, given, system, seed, turn, early)
            for turn, seed in enumerate(row.seeds or ())
        }
        settings |= search_settings(config) | {
            "split": study.file.split,
            "search.beam": study.file.beam or config.search.beam,
        }
        settings |= {"share": bool(early), "unseen_only": study.file.unseen_only}
        return [
            Entry(
                [jobs[seed] for seed in seeds],
                config,
                stage,
                settings | {"across_seeds": study.across_seeds and bool(early) and any(seeds)},
                study.records and study.records / system / f"{stage}-seed-{'+'.join(map(str, seeds))}.json",
            )
            for seeds in ([list(jobs)] if row.ensemble else [[seed] for seed in jobs])
        ]

    def _run(
        self, row: Row, config: Config, system: str, seed: int, turn: int, early: "_Early | None"
    ) -> Job:
        file, name = self.study.file, f"{system}/seed-{seed}"
        out = self.study.out / "runs" / name
        if (job := self.runs.get(out)) is None:
            needs = early and self._shared(row, config, early, seed, turn)
            own: Flat = {"seed": seed, **({f"{early.last}.source": str(needs)} if early else {})}
            own |= {"out": str(out), "wandb.name": name}
            twin = RunFolder.holds_run(out) and RunFolder(out).settings().get(TWIN_SOURCE)
            if twin and TWIN_SOURCE not in config.given:
                own[TWIN_SOURCE] = twin  # It resumes as it began.
            job = self.runs[out] = self._job(name, row, config, own)
            job.needs, job.turn = needs, turn
        elif Path(job.train[1]).resolve() != Path(row.preset).resolve():
            raise ExperimentError(
                f"{self.study.name}: {job.train[1]} and {row.preset} would share the folder {out}. Rename "
                "one of the two files."
            )
        evaluation = ["evaluate", str(out), "--split", file.split, "--metrics", ",".join(file.metrics)]
        evaluation += ["--stage", row.stage] if row.stage else []
        evaluation += ["--beam", str(file.beam)] if file.beam else []
        evaluation += ["--unseen-only"] if file.unseen_only else []
        if not row.ensemble and evaluation not in job.evaluations:
            job.evaluations.append(evaluation)
        return job

    def _shared(self, row: Row, config: Config, early: "_Early", seed: int, turn: int) -> Path:
        """Adds the job that trains a seed's early stages, and gives its folder."""
        seed = 0 if self.study.across_seeds else seed
        name = f"{early.name}-seed-{seed}" if seed else early.name
        out = self.study.out / "shared" / re.sub(r"[^\w.-]", "_", name)
        if out not in self.shared:
            own = {"seed": seed, "until": early.last, "out": str(out), "wandb.name": name}
            if (
                begun := RunFolder(out).config
            ).exists():  # Another study may have begun it from another preset.
                overrides = as_overrides(matching(flat_config(config), MACHINERY) | own)
                resumed = with_its_folder(resolve(str(begun), overrides))
                job = Job(name, out, ["train", str(begun), *overrides], resumed)
            else:
                job = self._job(name, row, config, own)
            self.shared[out] = replace(job, turn=turn)
        self.shared[out].turn = min(self.shared[out].turn, turn)
        return out

    def _job(self, name: str, row: Row, config: Config, own: Flat) -> Job:
        if config.hsg.teacher != outside_teacher(config):  # A plain decoder beside its taught form.
            own = own | {"hsg.teacher": None}
        train = ["train", row.preset, *as_overrides(self.configs.common | row.settings | own)]
        return Job(name, Path(own["out"]), train, overridden(config, own))


class _Early(NamedTuple):
    """The stages before cross-entropy."""

    last: str
    name: str  # by their settings


def _early_stages(config: Config, settings: Flat) -> _Early | None:
    stages = stages_of(config)
    if not (early := [stage for stage in stages if stage not in captioning_stages(stages)]):
        return None
    read = read_in(settings, config.method, early)
    digest = _digest({key: value for key, value in read.items() if (key, value) not in UNNAMED})
    return _Early(early[-1], f"{early[0] if len(early) == 1 else config.method}-{digest}")


def _folder_name(preset: str, settings: Flat) -> str:
    name = ",".join([Path(preset).stem, *as_overrides(settings)])
    safe = re.sub(r"[^\w.,=+-]", "_", name)[:100]
    return safe if safe == name else f"{safe}-{_digest(name)}"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
