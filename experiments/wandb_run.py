"""One W&B run for a whole experiment, across its stages and requeues."""

import logging
import netrc
import os
import shlex
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlparse

from pytorch_lightning.loggers import WandbLogger

from datamodules.dataset import ImageRecord
from experiments.config import Config
from experiments.metrics_file import PLACE, Row
from experiments.run_folder import RunFolder

log = logging.getLogger(__name__)

SECONDS_TO_CONNECT = 30


class WandbRun:
    """Online when logged in and reachable, otherwise offline. Never a prompt."""

    def __init__(self, config: Config, folder: RunFolder, images_folder: str | None = None) -> None:
        self.config, self.folder, self.images_folder = config, folder, images_folder
        self.logger: WandbLogger | None = None

    def __enter__(self) -> Self:
        mode = (
            os.environ.get("WANDB_MODE", "auto")
            if self.config.wandb.mode == "auto"
            else self.config.wandb.mode
        )
        if mode == "disabled":
            return self
        for attempt in (
            ("online", "offline") if mode not in ("offline", "dryrun") and _logged_in() else ("offline",)
        ):
            try:
                self.logger = self._start(attempt)
                break
            except Exception as error:  # Training matters more than its charts, and metrics.csv has them too.
                log.warning("W&B could not start %s: %s", attempt, error)
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if self.logger:
            run = self.logger.experiment
            offline, folder = run.offline, Path(run.dir).parent
            run.finish(exit_code=1 if kind else 0)
            if offline:
                log.info("W&B was offline. To upload this run: wandb sync %s", shlex.quote(str(folder)))

    def log_row(self, row: Row) -> None:
        if self.logger:
            values = {f"{row['stage']}/{name}": value for name, value in row.items() if name not in PLACE}
            shared = {name: row[name] for name in (*PLACE, "val/cider") if name in row}
            self.logger.log_metrics(values | shared)

    def log_samples(self, stage: str, epoch: int, step: int, samples: list[tuple[ImageRecord, str]]) -> None:
        if self.logger:
            rows = [
                [stage, epoch, step, image.file, caption, "\n".join(image.captions)]
                for image, caption in samples
            ]
            self.logger.log_table(
                "samples", ["stage", "epoch", "step", "file", "caption", "references"], rows
            )

    def summarise(self, values: dict[str, Any]) -> None:
        if self.logger:
            self.logger.experiment.summary.update(values)

    def log_checkpoint(self, stage: str) -> None:
        if self.logger and self.config.wandb.checkpoints:
            run = self.logger.experiment
            run.log_artifact(str(self.folder.best(stage)), name=f"{run.id}-{stage}", type="model")

    def _start(self, mode: str) -> WandbLogger:
        import wandb

        options = self.config.wandb
        logger = WandbLogger(
            save_dir=self.folder.path,
            id=self.folder.record().id,
            name=options.name or self.folder.path.resolve().name,
            project=options.project or os.environ.get("WANDB_PROJECT", "guidecap"),
            entity=options.entity,
            group=options.group,
            tags=[self.config.method, self.config.size, *options.tags],
            config=asdict(self.config),
            mode=mode,
            resume="allow" if mode == "online" else None,
            settings=wandb.Settings(init_timeout=SECONDS_TO_CONNECT, silent=True, console="off"),
        )
        logger.experiment.define_metric("*", step_metric="step")
        return logger


def _logged_in() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlparse(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    with suppress(OSError, netrc.NetrcParseError):
        return host in netrc.netrc(os.environ.get("NETRC")).hosts
    return False
