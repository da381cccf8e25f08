"""What finished runs no longer need. Only files that are known by name are ever deleted."""

import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from datamodules.errors import DataError
from datamodules.io.lock import FolderLock
from guidecap.errors import ExperimentError
from guidecap.runs.folder import RunFolder
from guidecap.runs.lineage import SOURCES
from guidecap.runs.status import RunStatus, size_of, status_of, statuses

# `last.ckpt` goes last, or a clean that is cut short would leave an earlier point to resume from.
SPARE = (".*.ckpt.????????.partial", "previous.damaged", "last.damaged", "previous.ckpt", "last.ckpt")


@dataclass
class Cleaning:
    folder: RunFolder
    files: dict[Path, int] = field(default_factory=dict)  # with their sizes
    skipped: str | None = None  # why the run is left alone

    def delete(self) -> None:
        """Checks the run again under its lock, as a job may have taken it up since it was listed."""
        with FolderLock(self.folder.path):
            if status_of(self.folder, running=False).state != "finished":
                raise ExperimentError("It is no longer finished.")
            for stage in self.folder.record().stages:  # A last.ckpt may be all that can replace a best.
                self.folder.check_kept(stage)
                self.folder.check_whole(stage)
            for path in filter(Path.exists, self.files):
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()


def plan_cleaning(folders: Sequence[RunFolder]) -> list[Cleaning]:
    runs = list(zip(folders, statuses(folders), strict=True))
    needed, lenders = set[Path](), set[str]()
    for folder, status in runs:
        with suppress(ExperimentError, DataError):  # Such a run has failed, and is skipped.
            record = folder.record()
            # Seeds that have not begun will need the same sources, and a best may be a link.
            named = [*map(record.settings.get, SOURCES), *map(folder.best, record.stages)]
            needed |= {Path(path).resolve() for path in named if path}
            lenders |= set(record.source_ids.values()) if status.state == "finished" else set()
    return [
        Cleaning(folder, skipped=reason)
        if (reason := _reason_to_skip(folder, status, lenders))
        else Cleaning(folder, {path: size_of(path) for path in _spare(folder, needed)})
        for folder, status in runs
    ]


def _reason_to_skip(folder: RunFolder, status: RunStatus, lenders: Collection[str]) -> str | None:
    if status.state != "finished":
        return "it is running" if status.state == "running" else f"it has {status.state}"
    # Its work is done once another run has finished from it, as a study's runs do from its shared stages.
    if status.until and folder.record().id not in lenders:
        return f"it has stages left after until={status.until}"
    return None


def _spare(folder: RunFolder, needed: Collection[Path]) -> Iterator[Path]:
    stages = [stage for stage in folder.record().stages if folder.finished(stage)]
    found = [path for stage in stages for name in SPARE for path in (folder.path / stage).glob(name)]
    found = [path for path in found if path.is_file()]
    # `wandb sync` leaves this mark once it has uploaded a piece.
    found += sorted(mark.parent for mark in folder.path.glob("wandb/offline-run-*/*.wandb.synced"))
    for path in found:
        is_ours = not path.is_symlink() and path.resolve().is_relative_to(folder.path.resolve())
        if is_ours and path.resolve() not in needed:
            yield path
