"""Handing jobs to sbatch, each waiting for those it needs."""

import logging
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from datamodules.io.atomic import write_text
from guidecap.errors import ExperimentError
from guidecap.slurm.job import SlurmJob
from guidecap.slurm.script import file_stem, write_script

log = logging.getLogger(__name__)

# These say how to reach SLURM. The other SLURM_ variables inside a job describe that job.
SITE_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
# sbatch lets SBATCH_QOS outrank a script's --qos, and so on. These names differ from the option's.
VARIABLES_OF_OPTION = {
    "time": ["TIMELIMIT"],
    "mem": ["MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU"],
    "requeue": ["NO_REQUEUE"],
    "nodes": [
        "ARRAY_INX",
        "GRES",
        "GPUS",
        "GPUS_PER_NODE",
        "GPUS_PER_TASK",
        "CPUS_PER_GPU",
    ],  # The job's shape
    "A": ["ACCOUNT"],
    "C": ["CONSTRAINT"],
    "p": ["PARTITION"],
    "q": ["QOS"],
}


def preview(jobs: Sequence[SlurmJob], after: Sequence[int], comments: str = "") -> str:
    """The scripts, with a job's name in place of the number that SLURM has yet to give it."""
    numbers = {job.name: f"<{file_stem(job)}>" for job in jobs}
    scripts = "\n".join(write_script(job, _dependencies(job, numbers, after)) for job in jobs)
    return scripts.replace("\n", f"\n{comments}", 1)  # Below the `#!`, so that sbatch still takes the script.


def submit_jobs(jobs: Sequence[SlurmJob], after: Sequence[int]) -> list[str]:
    """Submits all of them or none, and returns their numbers."""
    if jobs and not shutil.which("sbatch"):
        raise ExperimentError(
            "sbatch is not on the PATH. Submit from a login node, or print the script with --dry-run."
        )
    numbers: dict[str, str] = {}
    try:
        for job in jobs:
            job.logs.mkdir(parents=True, exist_ok=True)  # SLURM would fail the job without a word.
            script = write_script(job, _dependencies(job, numbers, after))
            numbers[job.name] = number = _sbatch(job, script)
            stem = job.logs / f"{file_stem(job)}-{number}"
            write_text(stem.with_name(f"{stem.name}.sbatch"), script)
            for index, group in enumerate(job.groups):
                for claim in filter(None, (task.claim for task in group)):
                    claim.write(f"{number}_{index}" if job.is_array else number, file_stem(job))
            tasks, logs = (f" ({len(job.groups)} tasks)", "_*.log") if job.is_array else ("", ".log")
            log.info("Submitted %s as job %s%s. Log: %s%s", job.name, number, tasks, stem, logs)
    except BaseException:
        if numbers:
            log.info(
                "Cancelling job %s, because the remaining jobs could not be submitted.",
                ", ".join(numbers.values()),
            )
            with suppress(OSError):
                subprocess.run(["scancel", *numbers.values()])
        raise
    return list(numbers.values())


def _dependencies(job: SlurmJob, numbers: dict[str, str], after: Sequence[int]) -> list[str]:
    if isinstance(job.needs, tuple):
        source, task = job.needs
        return [f"afterok:{numbers[source.name]}" + (f"_{task}" if source.is_array else "")]
    ended = [each if isinstance(each, str) else numbers[each.name] for each in job.follows]
    # One that follows a job of this submission comes `after` the same jobs as that.
    first = all(isinstance(each, str) for each in job.follows)
    succeeded = [*(after if first else ()), *filter(None, [job.needs])]
    return [*(f"afterok:{number}" for number in succeeded), *[":".join(["afterany", *ended])] * bool(ended)]


def _outranking_variables(script: str) -> set[str]:
    directives = " ".join(re.findall(r"^#SBATCH( .*)", script.partition("\n\n")[0], re.MULTILINE))
    options = ["".join(pair) for pair in re.findall(r" (?:--([\w-]+)|-(\w))", directives)]
    names = (name for each in options for name in (each.upper(), *VARIABLES_OF_OPTION.get(each, ())))
    return {f"SBATCH_{name.replace('-', '_')}" for name in names}


def _sbatch(job: SlurmJob, script: str) -> str:
    inherited = ("SLURM_", "SRUN_") if "SLURM_JOB_ID" in os.environ else ()
    if outranking := sorted(_outranking_variables(script) & os.environ.keys()):
        log.warning(
            "Ignoring %s in the environment, which would override submit's options and profile.",
            ", ".join(outranking),
        )
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in SITE_VARIABLES or not (name.startswith(inherited) or name in outranking)
    }
    done = subprocess.run(
        ["sbatch", "--parsable"], input=script, env=environment, capture_output=True, text=True
    )
    # Some sites print notices first, and a federation adds `;cluster`.
    numbers = re.findall(r"^(\d+)(?:;\S+)?$", done.stdout, re.MULTILINE)
    if done.returncode or not numbers:
        answer = (done.stderr or done.stdout).strip()
        hint = (
            ""
            if job.resources.gpus
            else " This job needs no GPU, so you may have to name a partition for it with --cpu-partition."
        )
        raise ExperimentError(
            f"SLURM rejected the job {job.name}:\n{answer}\nAdd --dry-run to see its script.{hint}"
        )
    if done.stderr.strip():
        log.info("%s", done.stderr.strip())
    return numbers[-1]
