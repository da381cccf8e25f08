"""One W&B run for a whole experiment, across its stages, requeues and evaluations.

The run mirrors the run folder: each update sends whatever W&B lacks, so a kill or a failure loses nothing.
"""

import json
import logging
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import yaml
from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.loggers.logger import DummyLogger

from callbacks.preemption import Interrupted
from datamodules.dataset import ImageRecord
from datamodules.io.atomic import write_json
from datamodules.io.lock import LEASE
from guidecap.config.schema import WandbConfig
from guidecap.runs.folder import RunFolder
from guidecap.runs.metrics_file import PLACE, Row, read_metrics
from guidecap.training.tracking.metrics_logger import is_number
from guidecap.training.tracking.wandb_pieces import WandbPieces
from guidecap.training.tracking.wandb_samples import SampleTable

if TYPE_CHECKING:
    from wandb import Run

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
ROW = "row"  # Logged with each row of metrics.csv: its number, from 1.
LONGEST_TAG = 64
MOST_FAILURES = 3
# SLURM's SIGTERM also ends W&B's service, and the seconds that remain belong to the checkpoint.
SECONDS_BEFORE_RETRY = 120


@dataclass
class Ledger:
    """What W&B has been given."""

    identity: dict[str, Any] = field(default_factory=dict)  # id, project, entity, name, group and tags
    rows: int = 0
    samples: int = 0
    checkpoints: dict[str, int] = field(default_factory=dict)  # each stage's steps at the time
    scores: dict[str, float] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION


def is_switched_on(config: WandbConfig) -> bool:
    return (os.environ.get("WANDB_MODE") if config.mode == "auto" else config.mode) != "disabled"


class WandbRun(WandbLogger):
    """Does nothing until it is entered, which only rank 0 does. W&B's failures are only warnings."""

    def __init__(self, config: WandbConfig, folder: RunFolder, images_folder: str | None = None) -> None:
        super().__init__(name="", version="", save_dir=folder.path)
        self.options = config
        self.switched_on = is_switched_on(config)
        self.folder, self.images_folder = folder, images_folder
        self.pieces = WandbPieces(folder.path / "wandb")
        self._ledger_path = self.pieces.folder / "ledger.json"
        self._run: Run | None = None
        self._scores: dict[str, float] = {}
        self._enabled, self._failures, self._retry_at = False, 0, 0.0

    def __enter__(self) -> Self:
        self._load()
        self._name_the_run()
        self.update()
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if self._enabled:
            self._close(kind)

    @property
    def experiment(self) -> Any:
        return self._run or DummyLogger().experiment

    def log_hyperparams(self, params: Any) -> None:
        """The run's config has them."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """For pictures, tables and the like. Numbers come by way of metrics.csv, to `log_row`."""
        if self._run and (media := {name: value for name, value in metrics.items() if not is_number(value)}):
            self._run.log(media | {"step": self._rows[-1]["step"] if self._rows else 0})

    def log_row(self, row: Row) -> None:
        if self._enabled:
            self._rows.append(row)
            self.update(only_rows=not any(name.startswith("val/") for name in row))

    def log_samples(self, stage: str, epoch: int, step: int, samples: list[tuple[ImageRecord, str]]) -> None:
        """They go to W&B with the validation's scores."""
        if self._enabled:
            self._samples.add(stage, epoch, step, samples)

    def update(self, only_rows: bool = False) -> None:
        if not self._enabled or self._failures >= MOST_FAILURES or time.monotonic() < self._retry_at:
            return
        try:
            run = self._run or self._start()
            self._send_rows(run)
            if not only_rows:
                self._send_checkpoints(run)
                run.summary.update(self._best_values() | self._scores)
                if not run.offline:
                    self._send_samples(run)
                    # In case the next launch has no network to ask how far this one got.
                    self._write_ledger(self._sent)
        except Exception as error:  # Training matters more than its charts.
            log.warning("W&B failed (%s). metrics.csv has every value, and W&B will catch up from it.", error)
            self._run, self._failures = None, self._failures + 1
            self._retry_at = time.monotonic() + SECONDS_BEFORE_RETRY
            self.pieces.release()

    def report_scores(self, stage: str, split: str, scores: dict[str, float]) -> None:
        """Adds an evaluation to the summary of the W&B run that training made, if there is one."""
        self._load()
        new = {f"{stage}/{split}/{name}": value for name, value in scores.items()}
        if not (self._enabled and self._ledger.identity) or new.items() <= self._ledger.scores.items():
            return
        if (self.folder.path / LEASE).exists():
            log.info(
                "These scores were not sent to W&B, because the run is still training. Evaluate it again "
                "afterwards to send them."
            )
            return
        if stage == self.folder.record().stages[-1]:  # One column for methods that end with different stages.
            new |= {f"{split}/{name}": value for name, value in scores.items()}
        self._scores, known = self._scores | new, bool(self.pieces.waiting())
        self._close(None, remind=not known)  # The launch that left the first piece has said how to upload it.

    def _load(self) -> None:
        self._enabled = self.switched_on
        self._rows = read_metrics(self.folder.metrics)
        self._samples = SampleTable(self.pieces.folder / "samples.json", self.images_folder)
        self._ledger = Ledger()
        with suppress(OSError, ValueError, TypeError, RecursionError):
            self._ledger = Ledger(**json.loads(self._ledger_path.read_bytes()))
        self._scores = self._ledger.scores

    def _name_the_run(self) -> None:
        options, before, config = self.options, self._ledger.identity, self.folder.last_config()
        place = {
            "project": options.project
            or os.environ.get("WANDB_PROJECT")
            or before.get("project", "guidecap"),
            "entity": options.entity or os.environ.get("WANDB_ENTITY") or before.get("entity"),
        }
        place["id"] = self.folder.record().id
        # Another project, or another trial of a sweep, gets the whole history.
        if any(before.get(name, place[name]) != place[name] for name in ("project", "id")):
            self._ledger = Ledger()
        tags = [tag[:LONGEST_TAG] for tag in (config.get("method"), config.get("size"), *options.tags) if tag]
        self._ledger.identity = place | {
            "name": options.name or os.environ.get("WANDB_NAME") or self.folder.path.resolve().name,
            "group": options.group,
            "tags": list(dict.fromkeys(tags)),
        }

    def _start(self) -> "Run":
        self._write_ledger(self._ledger)  # The name, and an early failure in a folder that is read-only.
        record, config = self.folder.record(), yaml.safe_load(self.folder.config.read_bytes())
        config |= {key: record.launches[-1][key] for key in ("code", "slurm_job")}
        config["dataset"] = record.fingerprint
        offline = config["wandb"]["mode"] == "offline"
        self._run = run = self.pieces.start(
            offline, config=config, **{"id": record.id} | self._ledger.identity
        )
        self._sent = deepcopy(self._ledger)  # It counts once the piece is whole.
        if not run.offline:
            self._sent.rows = run.summary.get(ROW, 0)
        # W&B's own `_step` counts calls, and Lightning's restarts with each stage.
        run.define_metric("*", step_metric="step")
        for name in (ROW, "step", "stage_step"):
            run.define_metric(name, hidden=True)
        return run

    def _send_rows(self, run: "Run") -> None:
        for row in self._rows[self._sent.rows :]:
            values = {f"{row['stage']}/{name}": value for name, value in row.items() if name not in PLACE}
            shared = {name: row[name] for name in (*PLACE, "val/cider") if name in row}
            self._sent.rows += 1
            run.log(values | shared | {ROW: self._sent.rows})

    def _send_samples(self, run: "Run") -> None:
        if self._rows and len(self._samples.rows) > self._sent.samples:
            run.log({"samples": self._samples.table(), "step": self._rows[-1]["step"]})
            self._sent.samples = len(self._samples.rows)

    def _send_checkpoints(self, run: "Run") -> None:
        import wandb

        for stage in self.folder.record().stages if self.options.checkpoints else ():
            summary = self.folder.summary(stage)
            if summary and not summary.source and summary.steps != self._sent.checkpoints.get(stage):
                artifact = wandb.Artifact(f"{run.id}-{stage}", type="model", metadata=asdict(summary))
                artifact.add_file(str(self.folder.best(stage)), skip_cache=True)
                run.log_artifact(artifact)
                self._sent.checkpoints[stage] = summary.steps

    def _best_values(self) -> dict[str, float]:
        """Worked out here, because W&B's own minimum and maximum forget what came before a resume."""
        series: dict[str, list[float]] = {}
        for row in self._rows:
            for name in (name for name in row if name.startswith("val/")):
                series.setdefault(f"{row['stage']}/{name}", []).append(row[name])
        best = {name: (min if name.endswith("loss") else max)(values) for name, values in series.items()}
        for stage in {row["stage"] for row in self._rows}:
            # On a GPU a repeated epoch may score differently, and the checkpoint is the later one.
            if (summary := self.folder.summary(stage)) and summary.best and self.folder.finished(stage):
                best[f"{stage}/{summary.monitor}"] = summary.best
        if ciders := [value for name, value in best.items() if name.endswith("/val/cider")]:
            best["val/cider"] = max(ciders)
        return {f"best/{name}": value for name, value in best.items()}

    def _close(self, kind: type | None, remind: bool = True) -> None:
        if kind is None and self._run is None:
            self._retry_at = 0.0
            self.update()
        if self._run:
            self._finish(self._run, kind)
        self._enabled = False
        self.pieces.release()
        if remind and self.pieces.waiting():
            log.info("To upload this run to W&B: %s", self.pieces.sync_command())

    def _finish(self, run: "Run", kind: type | None) -> None:
        self._run = None
        # W&B stores the pictures again with each table, and nobody sees an offline piece before it is whole.
        with suppress(Exception):  # The next launch sends them.
            self._send_samples(run)
        try:
            if kind is Interrupted:
                run.mark_preempting()
            self.pieces.finish(run, exit_code=1 if kind else 0)
            self._write_ledger(replace(self._sent, scores=self._scores))
        except Exception as error:
            if kind is not Interrupted:  # The signal may have ended W&B's service too, which is in order.
                log.warning("Some values did not reach W&B (%s). `guidecap evaluate` will send them.", error)

    def _write_ledger(self, ledger: Ledger) -> None:
        write_json(self._ledger_path, asdict(ledger))
        self._ledger = deepcopy(ledger)
