"""A job's sbatch script."""

import json
import re
import shlex
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2

from callbacks.preemption import TRY_AGAIN
from guidecap.errors import ExperimentError
from guidecap.runs.provenance import SUBMITTED_CODE, code_version
from guidecap.slurm.binds import PATH_VARIABLES, binds_for
from guidecap.slurm.job import SlurmJob

TEMPLATE = Path(__file__).with_name("job.sbatch.jinja")
LINE_WIDTH = 90


def write_script(job: SlurmJob, dependencies: Sequence[str] = ()) -> str:
    return _template().render(
        job=job,
        directives=_directives(job, dependencies),
        folder=Path.cwd(),
        python=Path(sys.executable),
        stem=file_stem(job),
        binds=binds_for(job.paths) if job.resources.image else [],
        set_up_paths=[name for name in PATH_VARIABLES if f"{name}=" in " ".join(job.resources.setup)],
        code_variable=SUBMITTED_CODE,
        code=_code(),
        threads=1 if job.resources.gpus else job.resources.cpus,  # Beside a GPU, the loaders need the cores.
        try_again=TRY_AGAIN,
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters.update(quote=lambda text: shlex.quote(str(text)), wrap=_wrap)
    return environment.from_string(TEMPLATE.read_text(encoding="utf-8"))


@cache
def _code() -> str:
    """Once, as a study may have a thousand scripts."""
    return json.dumps(code_version())


def file_stem(job: SlurmJob) -> str:
    return re.sub(r"[^\w.+-]", "_", job.name, flags=re.ASCII)[:100]


def _directives(job: SlurmJob, dependencies: Sequence[str]) -> list[str]:
    asked = job.resources
    gpus = ":".join(filter(None, ["gpu", asked.gpu_type, str(asked.gpus)]))
    throttle = f"%{asked.max_running}" if asked.max_running else ""
    values = {
        "job-name": file_stem(job),
        "nodes": asked.nodes,
        "ntasks-per-node": 1 if job.runs_per_gpu else asked.tasks_per_node,
        "cpus-per-task": job.cpus_per_task,
        "gres": asked.gpus and gpus,
        "mem": asked.memory,
        "time": asked.time,
        "partition": asked.partition,
        "account": asked.account,
        "array": job.is_array and f"0-{len(job.groups) - 1}{throttle}",
        "dependency": ",".join(dependencies),
        # Or a job whose teacher failed would wait for ever, and so would the table.
        "kill-on-invalid-dep": dependencies and "yes",
        "signal": f"USR1@{asked.warning_seconds}",
        "output": _log_pattern(job),
        "open-mode": "append",
    }
    return [*(f"--{key}={value}" for key, value in values.items() if value), "--requeue", *asked.directives]


def _log_pattern(job: SlurmJob) -> str:
    folder = str(job.logs)
    if re.search(r"[\\\n\r]", folder):
        raise ExperimentError(
            f"SLURM cannot write a log in {folder!r}. Choose a path with no backslash or line break."
        )
    pattern = f"{folder.replace('%', '%%')}/{file_stem(job)}-{'%A_%a' if job.is_array else '%j'}.log"
    return pattern if re.fullmatch(r"[\w/.%+-]+", pattern) else '"' + pattern.replace('"', '\\"') + '"'


def _wrap(arguments: list[str], indent: str) -> str:
    lines = [""]
    for word in map(shlex.quote, arguments):
        if lines[-1] and len(lines[-1]) + len(word) > LINE_WIDTH:
            lines.append("")
        lines[-1] += f"{word} "
    return f"\\\n{indent}    ".join(lines).rstrip(" ")
