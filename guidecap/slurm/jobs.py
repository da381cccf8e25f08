"""The SLURM jobs for a guidecap command, after checking all that can be checked before the queue."""

import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from datamodules.errors import DataError
from datamodules.io.paths import user_path
from datamodules.karpathy import KarpathyDataModule
from datamodules.store.manifest import MANIFEST, Manifest
from datamodules.store.shards import parse_shard
from guidecap.config.recipes import resolve
from guidecap.config.schema import Config
from guidecap.config.shaping import borrowed_stages
from guidecap.errors import ExperimentError
from guidecap.evaluation.external.source import is_external
from guidecap.runs.claiming import stages_to_do
from guidecap.runs.earlier_defaults import with_its_folder
from guidecap.runs.folder import RunFolder
from guidecap.runs.model_sources import HUB, is_export
from guidecap.slurm.cost import Budget, Submission
from guidecap.slurm.job import SlurmJob, Task
from guidecap.slurm.queued import Claim, Queue
from guidecap.slurm.resources import Resources
from guidecap.slurm.study_arrays import StudyArrays
from guidecap.studies.cost import study_cost
from guidecap.studies.plan import plan_study
from guidecap.studies.results import check_held_out
from guidecap.training.costs.total import Cost
from guidecap.training.launch.devices import check_counts
from guidecap.training.plan import check_length
from lightning_modules.options import StageOptions

log = logging.getLogger(__name__)

IMAGES_THAT_BUSY_A_GPU = 16


def train_jobs(arguments: list[str], budget: Budget, after: Sequence[int]) -> Submission:
    """One of the jobs that it comes `after` may be making the dataset."""
    config, resources = resolve(arguments[1], arguments[2:]), budget.resources
    if not (config.data and config.out):
        raise ExperimentError("data= or out= is missing. Write `train PRESET data=DATASET out=RUN`.")
    config = with_its_folder(config)
    out = _absolute(config.out)
    if not _Checker(resources, bool(after)).has_work(config):
        log.info("%s is finished: there is nothing to submit.", out)
        return Submission([])
    claim = Claim.of(out, config)
    if number := Queue([out], after).job_for(claim):
        log.info("%s is already queued as job %s: there is nothing to submit.", out, number)
        return Submission([])
    task = Task(out.name, arguments, claim=claim)
    jobs = [SlurmJob(out.name, [task], resources, out, [out, *_inputs(config.data, arguments)])]
    if not _is_prepared(config.data):
        return Submission(jobs)
    cost = Cost([budget.estimator(resources).run(out.name, config)], out, _on_gpu(config, resources))
    return Submission(jobs, budget.checked(cost, jobs, resources))


def study_jobs(
    arguments: list[str],
    budget: Budget,
    after: Sequence[int],
    tables_only: bool,
    runs_per_gpu: int = 0,
    rows: str | None = None,
) -> Submission:
    """The shared stages, then an array of runs for each of them, then the table."""
    resources = budget.resources
    each_run = _one_process(resources) if runs_per_gpu else resources
    study, checker = plan_study(arguments[1], arguments[2:], only=rows), _Checker(each_run, bool(after))
    logs, paths = study.out / "slurm", [study.out, study.records or study.out, *_named_paths(arguments)]
    for data, recipe in dict.fromkeys(
        (run.config.data, run.train[1]) for run in (*study.shared, *study.runs)
    ):
        paths += _inputs(data, ["train", recipe])
    to_do = [] if tables_only else study.to_do(checker.has_work)
    if to_do:
        check_held_out(study)
    arrays = StudyArrays(study, to_do, Queue((run.out for run in to_do), after), logs, paths)
    jobs = arrays.jobs(each_run, resources, runs_per_gpu)
    table = Task("table", [*arguments, *(["--rows", rows] if rows else []), "--tables-only"])
    # A run is scored in its own job, unless another study queued it. Ensembles are left to the table.
    decodes = bool(arrays.earlier) or any(len(entry.jobs) > 1 for row in study.entries for entry in row)
    asked = _one_process(resources, decodes)
    jobs.append(
        SlurmJob(f"{study.name}-table", [table], asked, logs, paths, follows=[*jobs, *arrays.earlier])
    )
    if not (to_do and _is_prepared(to_do[0].config.data)):
        return Submission(jobs)
    on_gpu = _on_gpu(to_do[0].config, resources)
    cost = study_cost(study, to_do, budget.estimator(each_run), on_gpu, left_out=arrays.queued)
    return Submission(jobs, budget.checked(cost, jobs, each_run))


def agent_jobs(arguments: list[str], resources: Resources, trials: int, runs_per_gpu: int) -> list[SlurmJob]:
    """An agent for each trial, because one that went on to another would begin it at the time limit."""
    if len(arguments) != 2 or not re.fullmatch(r"[^-/][^/]*/[^/]+/[\w-]+", sweep := arguments[-1]):
        raise ExperimentError(
            "agent takes one argument, the sweep id that `wandb sweep` printed, as in: guidecap submit "
            "--trials 20 agent ENTITY/PROJECT/ID"
        )
    name = f"sweep-{sweep.rpartition('/')[2]}"
    tasks = [Task(f"trial {number}", ["agent", "--count", "1", sweep]) for number in range(trials)]
    asked = resources if runs_per_gpu else _one_process(resources)
    return [SlurmJob(name, tasks, asked, _absolute(f"{name}.slurm"), [], runs_per_gpu=runs_per_gpu)]


def prepare_jobs(
    arguments: list[str], data: Path, resources: Resources, shards: int, extracts: bool = True
) -> list[SlurmJob]:
    """Whichever shard ends last finishes the dataset."""
    parse_shard(f"0/{shards}")
    data, name = _absolute(data), f"prepare-{_absolute(data).name}"
    # Not `--shard auto`, which would miscount when a user runs a few tasks of the array again.
    tasks = [
        Task(f"shard {number}", [*arguments, *(["--shard", f"{number}/{shards}"] if shards > 1 else [])])
        for number in range(shards)
    ]
    logs = data.with_name(f"{data.name}.slurm")  # A dataset's folder holds nothing else.
    return [SlurmJob(name, tasks, _one_process(resources, extracts), logs, _inputs(str(data), arguments))]


def evaluate_jobs(arguments: list[str], runs: list[Path], resources: Resources) -> list[SlurmJob]:
    first, on_hub = _absolute(runs[0]), [run for run in runs if str(run).startswith(HUB)]
    paths = [_absolute(path) for path in runs if path not in on_hub] + _named_paths(arguments)
    paths += [Path(RunFolder(run).record().data) for run in runs if RunFolder.holds_run(run)]
    paths += [path for each in paths for path in _made_from(each)]
    # Such a folder is shared whole, so it must not gain a script that is full of local paths.
    beside = first.is_file() or is_export(first) or is_external(first)
    name, logs = (
        f"evaluate-{first.name}",
        Path.cwd() if runs[0] in on_hub else first.parent if beside else first,
    )
    return [SlurmJob(name, [Task(name, arguments)], _one_process(resources), logs, paths)]


class _Checker:
    """Refuses now what `guidecap train` would refuse after hours in the queue."""

    def __init__(self, resources: Resources, data_is_due: bool) -> None:
        self.resources, self.data_is_due = resources, data_is_due
        self._fitting: set[tuple] = set()

    def has_work(self, config: Config) -> bool:
        check_counts(config.trainer, self.resources.tasks_per_node, self.resources.nodes)
        if config.trainer.accelerator in ("gpu", "cuda") and not self.resources.gpus:
            raise ExperimentError(f"trainer.accelerator={config.trainer.accelerator} needs --gpus 1 or more.")
        data = _absolute(config.data)
        if self.data_is_due and not (data / MANIFEST).exists():
            return True
        to_do = stages_to_do(RunFolder(_absolute(config.out)), config, Manifest.read(data).fingerprint)
        for stage in set(to_do) - set(borrowed_stages(config)):
            self._check_batches(data, config, config.stage(stage))
        return bool(to_do)

    def _check_batches(self, data: Path, config: Config, options: StageOptions) -> None:
        accumulate, captions = config.trainer.accumulate_grad_batches, config.captions
        if (key := (options.batch_size, options.restval, accumulate, str(captions))) not in self._fitting:
            module = KarpathyDataModule(data, min_count=captions.min_count, tokenizer=captions.tokenizer)
            check_length(module, config)
            module.batch_size, module.restval = options.batch_size, options.restval
            module.check(self.resources.tasks_per_node * self.resources.nodes, accumulate)
            self._fitting.add(key)
            gpus = self.resources.gpus * self.resources.nodes
            if gpus > 1 and options.batch_size < IMAGES_THAT_BUSY_A_GPU * gpus:
                log.warning(
                    "A batch of %d images over %d GPUs gives each GPU %.3g images, and a GPU with fewer "
                    "than %d is mostly idle. Use fewer GPUs, put several of a study's runs on each GPU with "
                    "--runs-per-gpu, or raise batch_size, which changes the results.",
                    *(options.batch_size, gpus, options.batch_size / gpus, IMAGES_THAT_BUSY_A_GPU),
                )


def _is_prepared(data: str) -> bool:
    if not (is_there := (_absolute(data) / MANIFEST).exists()):
        log.info("The cost cannot be estimated or checked until %s has been prepared.", data)
    return is_there


def _on_gpu(config: Config, resources: Resources) -> bool:
    return bool(resources.gpus) and config.trainer.accelerator != "cpu"


def _one_process(resources: Resources, uses_gpu: bool = True) -> Resources:
    if not uses_gpu:
        resources = replace(resources, gpus=0, partition=resources.cpu_partition or resources.partition)
    return replace(resources, nodes=1, gpus=min(resources.gpus, 1), tasks=None)


def _inputs(dataset: str, arguments: list[str]) -> list[Path]:
    data = _absolute(dataset)
    return [data, *_made_from(data), *_named_paths(arguments)]


def _made_from(data: Path) -> list[Path]:
    """For a dataset, its images and any file of its backbone's weights, which an encoder loads."""
    try:
        manifest = Manifest.read(data)
    except (DataError, OSError):
        return []
    named = manifest.images_folder, (manifest.extractor or {}).get("weights")
    return [Path(path) for path in named if path and os.access(path, os.F_OK)]


def _named_paths(arguments: list[str]) -> list[Path]:
    """The arguments, or their parts after `=`, that name something on disk."""
    words = (text for argument in arguments[1:] for text in (argument, argument.partition("=")[2]) if text)
    paths = []
    for word in words:
        with suppress(DataError):  # A variable that only the job will have
            paths.append(_absolute(word))
    return [path for path in paths if os.access(path, os.F_OK)]


def _absolute(path: str | Path) -> Path:
    return user_path(path).absolute()
