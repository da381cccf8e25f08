"""A study as a list of jobs: the stages that its runs share, then the runs."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from experiments.config import Config
from experiments.config_keys import Flat, as_overrides, flat_config, parse_overrides
from experiments.errors import ExperimentError
from experiments.methods import stages_of
from experiments.recipes import resolve
from experiments.run_folder import RunFolder
from experiments.settings import borrowed_stages, matching, upstream_settings
from experiments.study_file import Row, StudyFile, read_study
from lightning_modules.base import CAPTIONING_STAGES

MACHINERY = (
    *("data", "compile", "loader.*", "checkpoint.*", "wandb.*"),
    *("trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.log_every_n_steps"),
)


@dataclass
class Job:
    name: str
    out: Path
    train: list[str]  # the arguments of a guidecap command
    evaluations: list[list[str]] = field(default_factory=list)
    needs: Path | None = None  # the shared run that it takes stages from

    @cached_property
    def config(self) -> Config:
        return resolve(self.train[1], self.train[2:])


@dataclass
class Study:
    name: str
    file: StudyFile
    data: Path
    out: Path
    shared: list[Job] = field(default_factory=list)  # independent of each other
    runs: list[Job] = field(default_factory=list)
    row_runs: list[list[Path]] = field(default_factory=list)  # for each row, a run for each seed

    def to_do(self, has_work: Callable[[Config], object]) -> list[Job]:
        """Leaves out a shared job that no unfinished run needs, which may since have been deleted."""
        unfinished = [job for job in (*self.shared, *self.runs) if has_work(job.config)]
        needed = {job.needs for job in unfinished}
        return [job for job in unfinished if job in self.runs or job.out in needed]


def plan_study(name: str, overrides: Sequence[str]) -> Study:
    """Checks every run's config. Folders are named by content, so studies with one `out` share their runs."""
    name, file = read_study(name)
    seeds = [text.removeprefix("seeds=") for text in overrides if text.startswith("seeds=")]
    given = parse_overrides(text for text in overrides if not text.startswith("seeds="))
    common: Flat = {"wandb.group": name} | file.settings | given
    if not (common.get("data") and common.get("out")):
        raise ExperimentError(
            "data= or out= is missing. Write `guidecap study NAME data=DATASET out=FOLDER`."
        )
    file.seeds = _seeds(seeds[-1]) if seeds else [common["seed"]] if "seed" in common else file.seeds
    if not file.seeds or len(set(file.seeds)) < len(file.seeds):
        raise ExperimentError(f"The seeds must be one or more different numbers, not {file.seeds}.")
    data, out = (Path(common.pop(key)).expanduser().absolute() for key in ("data", "out"))
    study = Study(name, file, data, out)
    for row in file.rows:
        if {"data", "out", "seed", "until"} & set(row.settings) or "until" in common:
            raise ExperimentError(f"{name}: a study sets data, out, seed and until for its runs itself.")
        study.row_runs.append(
            [_add_run(study, row, common | {"data": str(data)}, seed) for seed in file.seeds]
        )
    return study


def _add_run(study: Study, row: Row, common: Flat, seed: int) -> Path:
    settings = common | row.settings | {"seed": seed}
    config = resolve(row.preset, settings)
    if row.stage and row.stage not in set(stages_of(config)) & set(CAPTIONING_STAGES):
        raise ExperimentError(f"{study.name}: {row.name} has no {row.stage} stage to score.")
    # A setting that the row would have had anyway stays out of the name, so the same run is found again.
    usual = flat_config(resolve(row.preset, common))
    changed = {key: value for key, value in sorted(row.settings.items()) if usual.get(key) != value}
    name = f"{_folder_name(row.preset, changed)}/seed-{seed}"
    out = study.out / "runs" / name
    job = next((job for job in study.runs if job.out == out), None)
    if job is None:
        source = _add_shared(study, row.preset, settings, config)
        settings |= source | {"out": str(out), "wandb.name": name}
        needs = next(map(Path, source.values()), None)
        study.runs.append(job := Job(name, out, ["train", row.preset, *as_overrides(settings)], needs=needs))
    elif Path(job.train[1]).resolve() != Path(row.preset).resolve():
        raise ExperimentError(
            f"{study.name}: {job.train[1]} and {row.preset} would share the folder {out}. Rename a file."
        )
    evaluation = [
        "evaluate",
        str(out),
        "--split",
        study.file.split,
        "--metrics",
        ",".join(study.file.metrics),
    ]
    evaluation += ["--stage", row.stage] if row.stage else []
    evaluation += ["--beam", str(study.file.beam)] if study.file.beam else []
    if not row.ensemble and evaluation not in job.evaluations:
        job.evaluations.append(evaluation)
    return out


def _add_shared(study: Study, preset: str, settings: Flat, config: Config) -> Flat:
    """Adds the job that trains the stages before cross-entropy, and gives the setting that takes them."""
    early = [stage for stage in stages_of(config) if stage not in CAPTIONING_STAGES]
    if not (study.file.share and early) or borrowed_stages(config):
        return {}
    name = f"{early[0] if len(early) == 1 else config.method}-{_digest(upstream_settings(config, early[-1]))}"
    out = study.out / "shared" / re.sub(r"[^\w.-]", "_", name)
    if not any(job.out == out for job in study.shared):
        own = {"seed": 0, "until": early[-1], "out": str(out), "wandb.name": name}
        if RunFolder(out).config.exists():  # Another study may have begun it from another preset.
            preset, settings = str(RunFolder(out).config), matching(flat_config(config), MACHINERY)
        study.shared.append(Job(name, out, ["train", preset, *as_overrides(settings | own)]))
    return {f"{early[-1]}.source": str(out)}


def _folder_name(preset: str, settings: Flat) -> str:
    name = ",".join([Path(preset).stem, *as_overrides(settings)])
    safe = re.sub(r"[^\w.,=+-]", "_", name)[:100]
    return safe if safe == name else f"{safe}-{_digest(name)}"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def _seeds(text: str) -> list[int]:
    try:
        return [int(seed) for seed in text.strip("[]").split(",")]
    except ValueError as error:
        raise ExperimentError(f"seeds={text} should list whole numbers, such as seeds=0,1,2.") from error
