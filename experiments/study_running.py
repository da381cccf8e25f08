"""Running a study's jobs one after another on this machine."""

import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from callbacks.preemption import CTRL_C, TRY_AGAIN, Interrupted, Preemption
from datamodules.dataset import Dataset
from experiments.claiming import stages_to_do
from experiments.parent_watch import for_children
from experiments.run_folder import RunFolder
from experiments.study import Job, Study

log = logging.getLogger(__name__)

SAVED_AND_STOPPED = {TRY_AGAIN: signal.SIGTERM, CTRL_C: signal.SIGINT}


def unfinished_jobs(study: Study) -> list[Job]:
    """Refuses a study in which any folder holds a run with other settings."""
    fingerprint = Dataset(study.data).manifest.fingerprint
    return study.to_do(lambda config: stages_to_do(RunFolder(config.out), config, fingerprint))


def run_jobs(study: Study, to_do: list[Job]) -> list[str]:
    """Goes on past a failure, and returns the names of the jobs that failed."""
    log.info("%s: %d of %d jobs to do.", study.name, len(to_do), len(study.shared) + len(study.runs))
    failed: dict[Path, str] = {}
    for number, job in enumerate(to_do, start=1):
        log.info("\n[%d/%d] %s", number, len(to_do), job.name)
        if job.needs in failed:
            log.warning("%s is skipped, because %s failed.", job.name, failed[job.needs])
        elif status := _train(job):
            log.warning("%s failed with status %d. The study goes on.", job.name, status)
        else:
            continue
        failed[job.out] = job.name
    return list(failed.values())


def _train(job: Job) -> int:
    """In a process of its own, because DDP starts its other ranks by running the command again."""
    # -P keeps a user's own `experiments` or `callbacks` folder from hiding ours.
    command = [sys.executable, "-P", "-m", "guidecap", *job.train]
    with Preemption() as stop, subprocess.Popen(command, env=os.environ | for_children()) as child:
        passed_on = False
        while child.poll() is None:
            if stop.received and not passed_on:
                child.terminate()  # Not the same signal: at a second Ctrl-C it would quit without saving.
                passed_on = True
            with suppress(subprocess.TimeoutExpired):
                child.wait(0.5)
    if number := stop.received or SAVED_AND_STOPPED.get(child.returncode):
        raise Interrupted(number)
    return child.returncode
