"""A dataset's shards: which images each takes, and the notes that it keeps beside its LMDB."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from datamodules.features.extractor import BATCH_SIZE
from datamodules.limits import MAX_SHARDS
from datamodules.store.manifest import FEATURES, FORMAT_VERSION

STARTED = "started.json"
DONE = "done.json"
LMDB = "data.mdb"


@dataclass(frozen=True)
class Shard:
    number: int
    count: int

    @property
    def folder(self) -> Path:
        return Path(FEATURES, f"{self.number}-of-{self.count}")

    def positions(self, images: int) -> list[int]:
        """Whole batches, dealt in turn."""
        return [position for position in range(images) if position // BATCH_SIZE % self.count == self.number]


def parse_shard(text: str) -> Shard:
    """`I/N`, where I may run from 0 or from 1, or `auto` for this task of a SLURM job array."""
    if text == "auto":
        try:
            task, first, count = (
                int(os.environ[f"SLURM_ARRAY_TASK_{key}"]) for key in ("ID", "MIN", "COUNT")
            )
            text = f"{(task - first) // int(os.environ.get('SLURM_ARRAY_TASK_STEP', 1))}/{count}"
        except (KeyError, ValueError):
            raise DataError(
                "--shard auto works only in a SLURM job array. Elsewhere use --shard I/N."
            ) from None
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[2]) <= MAX_SHARDS or int(match[1]) > int(match[2]):
        raise DataError(
            f"--shard {text}: expected I/N, such as 3/8, with I at most N and N at most {MAX_SHARDS}."
        )
    return Shard(int(match[1]) % int(match[2]), int(match[2]))


def read_note(path: Path, newest: int = FORMAT_VERSION) -> dict[str, Any] | None:
    try:
        note = json.loads(path.read_bytes())
        newer = note["format_version"] > newest
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DataError(f"{path} is damaged. Remove that file and run the same command again.") from None
    if newer:
        raise DataError(f"{path} was written by a newer guidecap. Upgrade guidecap to read it.")
    return dict(note)
