"""Running a study's jobs on this machine."""

import logging
import signal
import subprocess
import sys
import time
from collections.abc import Container
from pathlib import Path

from callbacks.preemption import CTRL_C, TRY_AGAIN, Interrupted, Preemption
from datamodules.dataset import Dataset
from guidecap.runs.claiming import stages_to_do
from guidecap.runs.folder import RunFolder
from guidecap.studies.slots import Slots
from guidecap.studies.study import Job, Study
from guidecap.training.launch.parent_watch import for_children

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2
SAVED_AND_STOPPED = {TRY_AGAIN: signal.SIGTERM, CTRL_C: signal.SIGINT}


def unfinished_jobs(study: Study) -> list[Job]:
    """Refuses a study in which any folder or record holds a run with other settings."""
    if not study.data:
        return []
    fingerprint = Dataset(study.data).manifest.fingerprint
    return study.to_do(lambda config: stages_to_do(RunFolder(config.out), config, fingerprint))


def run_jobs(study: Study, to_do: list[Job], at_once: int | None = None) -> list[str]:
    """`at_once` is for each GPU. Goes on past a failure, and returns the names of the jobs that failed."""
    log.info("%s: %d of %d jobs to do.", study.name, len(to_do), len(study.shared) + len(study.runs))
    if to_do and study.file.grid and study.file.split == "val":
        log.info(
            "The grid is scored on the val split. Once you have chosen the settings, score only those with "
            "split=test."
        )
    if to_do and study.earlier:
        sharing = ", and one attribute model or teacher for all seeds" if study.across_seeds else ""
        log.info(
            "This study was started with guidecap 0.1.0, so it keeps that release's defaults%s. For the "
            "current defaults, choose a new out= and records=.",
            sharing,
        )
    waiting, failed = {job.out: job for job in to_do}, dict[Path, str]()
    running: dict[Path, tuple[Job, subprocess.Popen]] = {}
    slots, taken = Slots(at_once, study.runs[0].config.trainer.accelerator), dict[Path, tuple[str, ...]]()
    with Preemption() as stop:
        while (waiting or running) and not stop.received:
            ready = (job for job in waiting.values() if job.needs not in waiting and job.needs not in running)
            job = next((job for job in ready if not _awaits_twin(study, job, running)), None)
            if job and (place := slots.take(job.config.trainer)):
                del waiting[job.out]
                log.info("\n[%d/%d] %s", len(to_do) - len(waiting), len(to_do), job.name)
                if job.needs in failed:
                    log.warning("%s is skipped, because %s failed.", job.name, failed[job.needs])
                    failed[job.out] = job.name
                    slots.release(place)
                else:
                    twin = _finished_twin(study, job)
                    child = _start((job.taking_from(twin) if twin else job).train, slots.environment(place))
                    running[job.out], taken[job.out] = (job, child), place
                continue
            time.sleep(POLL_SECONDS)
            for job, child in [pair for pair in running.values() if pair[1].poll() is not None]:
                del running[job.out]
                slots.release(taken[job.out])
                stop.received = stop.received or SAVED_AND_STOPPED.get(child.returncode, 0)
                if child.returncode and not stop.received:
                    log.warning(
                        "%s failed with status %d. The study continues with its other runs.",
                        job.name,
                        child.returncode,
                    )
                    failed[job.out] = job.name
        for _, child in running.values():
            child.terminate()  # Not the same signal: at a second Ctrl-C it would quit without saving.
        for _, child in running.values():
            child.wait()
    if stop.received:
        raise Interrupted(stop.received)
    return list(failed.values())


def _finished_twin(study: Study, job: Job) -> Job | None:
    return next((twin for twin in study.twins(job) if twin.has_trained_beginning), None)


def _awaits_twin(study: Study, job: Job, running: Container[Path]) -> bool:
    return any(twin.out in running for twin in study.twins(job)) and not _finished_twin(study, job)


def _start(arguments: list[str], environment: dict[str, str]) -> subprocess.Popen:
    """In a process of its own, because DDP starts its other ranks by running the command again."""
    # -P keeps a user's own `callbacks` or `datamodules` folder from hiding ours.
    command = [sys.executable, "-P", "-m", "guidecap", *arguments]
    return subprocess.Popen(command, env=environment | for_children())
