"""Which runs already have a job: `submit` leaves a note in a run's folder, and SLURM says if it holds."""

import shutil
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from datamodules.io.atomic import write_json
from guidecap.config.keys import Flat, changed
from guidecap.config.schema import Config
from guidecap.config.shaping import borrowed_stages, differences, shaping_settings
from guidecap.errors import ExperimentError
from guidecap.runs.versioned_json import read_versioned, typed_record

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Claim:
    """A job's undertaking to train a run."""

    out: str  # A copy of the folder has the note too, but not the job.
    until: str | None
    settings: Flat
    job: str = ""  # SLURM's number, with the task's in an array
    name: str = ""  # the job's, because SLURM uses its numbers again
    format_version: int = FORMAT_VERSION

    @staticmethod
    def of(out: Path, config: Config, shared: bool = False) -> "Claim":
        """A `shared` run is named by its settings, and any method that has its stages may train it."""
        own = changed(config, {f"{stage}.source": None for stage in borrowed_stages(config)})
        return Claim(str(out.resolve()), config.until, {} if shared else shaping_settings(own))

    @property
    def note(self) -> Path:
        return Path(self.out, f".queued-{self.until or 'whole'}.json")

    def write(self, job: str, name: str) -> None:
        write_json(self.note, asdict(replace(self, job=job, name=name)))


class Queue:
    """The jobs that are waiting or running for some run folders, apart from those that ours will follow."""

    def __init__(self, folders: Iterable[Path], after: Sequence[int] = ()) -> None:
        claims = [
            claim
            for folder in folders
            for note in folder.glob(".queued-*.json")
            if (claim := read_versioned(note, typed_record(Claim), FORMAT_VERSION)).note == note.resolve()
            and int(claim.job.partition("_")[0]) not in after
        ]
        live = _live_jobs({claim.name for claim in claims})
        self._claims = {(each.out, each.until): each for each in claims if (each.job, each.name) in live}

    def job_for(self, wanted: Claim) -> str | None:
        """The job that will do as much or more. Refuses one that trains something else in that folder."""
        claim = self._claims.get((wanted.out, wanted.until)) or self._claims.get((wanted.out, None))
        if not claim:
            return None
        if claim.settings and wanted.settings and (found := differences(claim.settings, wanted.settings)):
            raise ExperimentError(
                f"Job {claim.job} is queued to train {claim.out} with other settings:{found}\n"
                "Cancel it, wait for it to end, or choose another out=."
            )
        return claim.job


def _live_jobs(names: set[str]) -> set[tuple[str, ...]]:
    if not (names and shutil.which("squeue")):
        return set()
    command = ["squeue", "--noheader", "--all", "--array", "--format=%i %j %T", f"--name={','.join(names)}"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise ExperimentError(
            f"squeue failed, so guidecap cannot tell which runs are already queued:\n{done.stderr.strip()}\n"
            "Nothing was submitted. Run the command again when SLURM answers."
        )
    # A job that was cancelled is COMPLETING while it saves, and will train no further.
    return {tuple(row[:2]) for row in map(str.split, done.stdout.splitlines()) if row[2:] != ["COMPLETING"]}
