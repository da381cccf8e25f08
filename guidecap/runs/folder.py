"""The layout of a run folder, and its small records."""

import os
import zipfile
import zlib
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import yaml

from datamodules.errors import DataError
from datamodules.io.atomic import write_json
from guidecap.errors import ExperimentError
from guidecap.runs.versioned_json import read_versioned, typed_record
from lightning_modules.stored_settings import migrated

FORMAT_VERSION = 2  # 1 had no digests.
PROGRESS_VERSION = 1
RECORD = "run.json"


@dataclass
class RunRecord:
    id: str  # also the run's id in W&B
    data: str
    fingerprint: str
    stages: list[str]
    settings: dict[str, Any]
    launches: list[dict[str, Any]] = field(default_factory=list)
    source_ids: dict[str, str] = field(default_factory=dict)  # by `STAGE.source`, so that a source may move
    borrowed: dict[str, Any] = field(default_factory=dict)  # the settings that trained the borrowed stages
    # What the settings only name, by its content: `data`, `init`, `STAGE.source`, and a user's code.
    digests: dict[str, str] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        self.settings = migrated(self.settings)
        if "init" in self.source_ids:  # Where format 1 has that digest.
            self.digests["init"] = self.source_ids.pop("init")

    @property
    def trained_with(self) -> dict[str, Any]:
        """Has how a borrowed stage was trained in place of where it came from.

        Seeds are then one system whether they share a teacher or each has its own.
        """
        sources = {f"{stage}.source" for stage in self.stages}
        return {key: value for key, value in self.settings.items() if key not in sources} | self.borrowed


@dataclass
class StageSummary:
    """Written when a stage ends."""

    epochs: int = 0
    steps: int = 0
    seconds: float = 0.0
    monitor: str | None = None
    best: float | None = None
    best_epoch: int = 0
    stopped_early: bool = False
    source: str | None = None


@dataclass
class ProgressRecord:
    """Written every few seconds while a stage trains."""

    stage: str
    epochs: float  # done so far
    steps: int
    seconds_left: float | None  # in the whole run
    monitor: str
    best: float | None
    format_version: int = PROGRESS_VERSION


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises for `~nobody`)
        self.config = self.path / "config.yaml"
        self.init = self.path / "init.ckpt"
        self.labels = self.path / "labels.json"  # a teacher's captions
        self.metrics = self.path / "metrics.csv"
        self.evaluations = self.path / "evaluations"
        self.log = self.path / "guidecap.log"
        self.failure = self.path / "failure.txt"  # why the latest launch failed
        self.progress = self.path / "progress.json"

    @staticmethod
    def holds_run(path: str | Path) -> bool:
        return (RunFolder(path).path / RECORD).is_file()

    @classmethod
    def around(cls, checkpoint: Path) -> "RunFolder | None":
        """The run that has this checkpoint in one of its stages."""
        stage = checkpoint.absolute().parent
        run = cls(stage.parent)
        return run if cls.holds_run(run.path) and stage.name in run.record().stages else None

    def record(self) -> RunRecord:
        if not self.holds_run(self.path):
            problem = f"it has no {RECORD}" if self.path.exists() else "it does not exist"
            raise ExperimentError(
                f"{self.path} is not a run: {problem}. Name the folder that you gave as out= to `guidecap "
                "train`."
            )
        return read_versioned(self.path / RECORD, typed_record(RunRecord), FORMAT_VERSION)

    def write_record(self, record: RunRecord) -> None:
        write_json(self.path / RECORD, asdict(record))

    def settings(self) -> dict[str, Any]:
        """The dotted keys that shape the result."""
        return self.record().settings

    def last_config(self) -> dict[str, Any]:
        """The latest launch's, by section. Empty if it is lost, as a trained model does not depend on it."""
        try:
            return dict(yaml.safe_load(self.config.read_bytes()))
        except (OSError, yaml.YAMLError, TypeError, ValueError, RecursionError):
            return {}

    def best(self, stage: str) -> Path:
        return self.path / stage / "best.ckpt"

    def last(self, stage: str) -> Path:
        return self.path / stage / "last.ckpt"

    def previous(self, stage: str) -> Path:
        return self.path / stage / "previous.ckpt"

    def summary(self, stage: str) -> StageSummary | None:
        path = self.path / stage / "summary.json"
        return read_versioned(path, typed_record(StageSummary), FORMAT_VERSION) if path.exists() else None

    def write_summary(self, stage: str, summary: StageSummary) -> None:
        write_json(self.path / stage / "summary.json", asdict(summary))

    def progress_in(self, stage: str) -> ProgressRecord | None:
        """None if it is lost, as nothing depends on it."""
        with suppress(DataError, ExperimentError):
            progress = read_versioned(self.progress, typed_record(ProgressRecord), PROGRESS_VERSION)
            return progress if progress.stage == stage else None
        return None

    def write_progress(self, progress: ProgressRecord) -> None:
        write_json(self.progress, asdict(progress))

    def check_kept(self, stage: str) -> None:
        """Refuses a stage that has ended and whose result has since been deleted."""
        if self.summary(stage) and not self.best(stage).exists():
            raise ExperimentError(f"{self.best(stage)} is missing. {self.how_to_fix(stage)}")

    def damage(self, stage: str) -> str | None:
        """What is wrong with the stage's best checkpoint, and what can be done."""
        if self.best(stage).exists() and not is_whole(self.best(stage)):
            return f"{self.best(stage)} is damaged. {self.how_to_fix(stage)}"
        return None

    def check_whole(self, stage: str) -> None:
        if problem := self.damage(stage):
            raise ExperimentError(problem)

    def how_to_fix(self, stage: str) -> str:
        summary, again = self.summary(stage), f"remove {self.path / stage} and run the train command again"
        if not summary:
            return (
                "Restore it from a copy, or remove it, and the stage will keep the best of its remaining "
                "epochs."
            )
        if summary.best_epoch == summary.epochs and self.last(stage).exists() and is_whole(self.last(stage)):
            return f"The last epoch was the best, so copy last.ckpt over it. Or {again}."
        return f"Restore it from a copy, or {again}."

    def begun(self, stage: str) -> bool:
        return self.best(stage).exists() or self.last(stage).exists() or self.previous(stage).exists()

    def finished(self, stage: str, epochs: int | None = None) -> bool:
        """`epochs` defaults to what the run was last asked for."""
        summary = self.summary(stage)
        epochs = epochs or self.settings().get(f"{stage}.epochs", 0)
        return summary is not None and bool(
            summary.source or summary.stopped_early or summary.epochs >= epochs
        )

    def until(self) -> str | None:
        """The latest launch's. Earlier releases have it only in config.yaml, which is slow to parse."""
        launches = self.record().launches
        return (launches[-1] if launches and "until" in launches[-1] else self.last_config()).get("until")

    def stopped_at(self) -> str | None:
        """The stage that `until=` names, once the run has come that far and has later stages to do."""
        until, stages = self.until(), self.record().stages
        return until if until in stages and self.finished(until) and not self.finished(stages[-1]) else None


def is_whole(checkpoint: Path | BinaryIO) -> bool:
    """By the archive's own checksums, which torch.load does not look at."""
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            return archive.testzip() is None
    except PermissionError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, RuntimeError, ValueError, EOFError):
        return False
