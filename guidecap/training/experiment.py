"""Runs an experiment's stages in turn, each as one `Trainer.fit`, from wherever its folder left off."""

import logging
import zlib
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from callbacks.caption_samples import CaptionSamples
from callbacks.checkpoints import StageCheckpoints
from callbacks.cuda_graphs import CudaGraphs
from callbacks.metrics_recorder import MetricsRecorder
from callbacks.preemption import Preemption
from callbacks.run_progress import RunProgress
from callbacks.source_first import SourceFirst
from datamodules.dataset import ImageRecord
from datamodules.errors import DataError
from datamodules.io.lock import FolderLock
from guidecap.config.keys import flat_config
from guidecap.config.methods import check_method
from guidecap.config.paths import agents_run_id
from guidecap.config.recipes import check_paths
from guidecap.config.schema import Config
from guidecap.runs.checkpoint_files import DurableCheckpointIO, read_checkpoint, write_checkpoint
from guidecap.runs.claiming import record_launch, record_search, warn_of_edited_code
from guidecap.runs.folder import ProgressRecord, RunFolder, StageSummary
from guidecap.runs.ingredients import code_digests
from guidecap.runs.resuming import resume_point, surviving_best
from guidecap.training.costs.disk import check_room_for
from guidecap.training.launch.devices import is_first_process
from guidecap.training.plan import Plan
from guidecap.training.stage_trainer import (
    build_trainer,
    explained_failures,
    own_logger,
    quiet_lightning,
    restoring_torch_flags,
)
from guidecap.training.tracking.metrics_logger import MetricsLogger
from guidecap.training.tracking.run_log import RunLog
from guidecap.training.tracking.wandb_run import WandbRun
from guidecap.training.trials import fast_dev_run
from lightning_modules.catalogue import captioning_stages
from lightning_modules.end_to_end import ENCODER

log = logging.getLogger(__name__)


@restoring_torch_flags()
def train(config: Config) -> RunFolder:
    """Raises `Interrupted`, after saving, if a signal asks it to stop."""
    check_method(config)
    if config.trainer.fast_dev_run:
        fast_dev_run(config)
        return RunFolder(config.out)
    check_paths(config)
    with RunLog() as run_log:
        experiment = Experiment(Plan(config), run_log)
        experiment.run()
    return experiment.folder


class Experiment:
    def __init__(self, plan: Plan, run_log: RunLog) -> None:
        self.run_log = run_log
        self.plan, self.config, self.folder = plan, plan.config, plan.folder
        self.stages, self.is_rank_zero = plan.stages, is_first_process()
        self.lock, self.preemption = FolderLock(self.folder.path), Preemption()
        self.wandb = WandbRun(self.config.wandb, self.folder, plan.data.dataset.manifest.images_folder)

    def run(self) -> None:
        until, to_do = self.config.until, self.plan.to_do()
        extent = "" if until in (None, self.stages[-1]) else f" as far as until={until}"
        self._explain_short_stages(to_do)
        if self.is_rank_zero:
            warn_of_edited_code(self.folder, code_digests(self.config))
        # A sweep's trial that repeats a finished run still owes W&B its history.
        if not (to_do or agents_run_id()):
            self._say("%s is finished%s: there is nothing to do.", self.folder.path, extent)
            if self.is_rank_zero:
                record_search(self.folder, self.config)
            return
        self.module = self.plan.build_module()
        if self.is_rank_zero:
            check_room_for(self.plan, self.module)
        self.source_weights = self._whole_source()
        with ExitStack() as stack:
            if self.is_rank_zero:
                stack.enter_context(self.lock)
            # Asked again under the lock. Until every rank has joined the first fit, no stage can change.
            to_do = self.plan.to_do()
            if self.is_rank_zero:
                self._record_launch()
                stack.enter_context(self.wandb)
            # Inside W&B's block, whose end may take minutes that the job no longer has.
            stack.enter_context(self.run_log.recording(self.folder, self.lock if self.is_rank_zero else None))
            stack.enter_context(self.preemption)
            stack.enter_context(quiet_lightning())
            for stage in self.stages[: self.stages.index(to_do[-1]) + 1] if to_do else []:
                self._run_stage(stage, stage in to_do)
            if self.is_rank_zero:
                self.folder.progress.unlink(missing_ok=True)
        self._say("Finished %s%s.", self.folder.path, extent)

    def _whole_source(self) -> dict[str, dict[str, torch.Tensor]]:
        """For the first stage that captions: the weights of `init=`, if they are a whole captioner."""
        module, parts = self.module, tuple(f"{name}." for name in (*self.module.training_only, ENCODER))
        needed = {stage for stage in module.stages if module.trained_in(stage) not in module.training_only}
        first = next((stage for stage in self.stages if stage in captioning_stages(module.stages)), None)
        if first in (None, self.stages[0]) or not needed <= module.inherited:
            return {}
        weights = module.state_dict().items()
        return {str(first): {name: each.clone() for name, each in weights if not name.startswith(parts)}}

    def _record_launch(self) -> None:
        source = self.plan.init
        record_launch(self.folder, self.config, self.plan.fingerprint, self.plan.digests())
        if source:
            source.keep_in(self.folder)

    def _explain_short_stages(self, to_do: list[str]) -> None:
        for stage in self.stages:
            summary = self.folder.summary(stage)
            if (
                stage not in to_do
                and summary
                and not summary.source
                and summary.epochs < self.config.epochs(stage)
            ):
                reason = "it stopped early" if summary.stopped_early else "a later stage has started from it"
                self._say("%s stays at %d epoch(s), because %s.", stage, summary.epochs, reason)

    def _run_stage(self, stage: str, unfinished: bool) -> None:
        self.plan.start_stage(self.module, stage)
        if source := self.plan.sources.get(stage):
            self._borrow(stage, source)
            return
        if unfinished:
            self._fit(stage)
        # The next stage starts from the best.
        self._load(stage, self.folder.best(stage))

    def _load(self, stage: str, path: Path) -> dict[str, Any]:
        """A captioner comes with what it read when it was validated, which may be its source's."""
        content = read_checkpoint(path)[1]
        for name in self.stages[: self.stages.index(stage) + 1] if self.module.is_captioning else [stage]:
            self.module.load_stage(name, content["state_dict"])
        return content

    def _borrow(self, stage: str, source: Path) -> None:
        self._say("%s: taken from %s", stage, source)
        steps = self._load(stage, source).get("global_step")
        if self.is_rank_zero:  # A copy, so that this run does not depend on the other one staying.
            content = {"state_dict": self.module.stored_weights(), "global_step": steps}
            write_checkpoint(self.folder.best(stage), content, self.module.header(flat_config(self.config)))
            self.folder.write_summary(stage, StageSummary(source=str(source.parent.parent)))

    def _fit(self, stage: str) -> None:
        config, folder, module, data = self.config, self.folder, self.module, self.plan.data
        options, monitor = config.stage(stage), module.monitor[0]
        data.seed = zlib.crc32(f"{config.seed} {stage}".encode())
        resume_from = resume_point(folder, stage, self.is_rank_zero)
        best = surviving_best(folder, stage, monitor, self.is_rank_zero)
        checkpoints = StageCheckpoints(
            folder.best(stage), folder.last(stage), config.checkpoint.minutes, self.preemption, best
        )
        header = module.header(flat_config(config))
        writer = DurableCheckpointIO(header, folder.last(stage), folder.previous(stage), self.lock.check)
        earlier = (folder.summary(name) for name in self.stages[: self.stages.index(stage)])
        metrics = MetricsLogger(
            folder, stage, sum(each.steps for each in earlier if each), self.wandb.log_row
        )
        samples = CaptionSamples(partial(self._show_samples, metrics), config.wandb.samples)
        recorder = MetricsRecorder(config.trainer.log_every_n_steps)
        report = partial(self._write_progress, stage, checkpoints)
        trainer = metrics.trainer = build_trainer(
            config.trainer,
            options,
            module,
            data.seed,
            [
                self.preemption,
                recorder,
                RunProgress(recorder, self._epochs_after(stage), report),
                samples,
                *[CudaGraphs()] * config.cuda_graphs,
                *([SourceFirst(self.source_weights[stage])] if stage in self.source_weights else []),
                checkpoints,
            ],
            **self.plan.devices.trainer_arguments(writer),
            default_root_dir=folder.path,
            logger=[
                *own_logger(config.trainer.logger, folder.path, stage),
                *[self.wandb] * self.wandb.switched_on,
                metrics,
            ],
            # A whole validation first: a captioner that is trained further must beat its start.
            num_sanity_val_steps=-1 if module.continues_a_captioner and not resume_from else 0,
        )
        with explained_failures(stage, folder.path), self.plan.devices.starting_ranks():
            trainer.fit(module, datamodule=data, ckpt_path=resume_from, weights_only=True)
        if self.is_rank_zero:
            self._summarise(stage, checkpoints, trainer.global_step, monitor)
        if self.plan.devices.ranks > 1:
            torch.distributed.barrier()

    def _epochs_after(self, stage: str) -> list[int]:
        end = self.stages.index(self.config.until or self.stages[-1])
        return [self.config.epochs(later) for later in self.stages[self.stages.index(stage) + 1 : end + 1]]

    def _write_progress(
        self, stage: str, checkpoints: StageCheckpoints, epochs: float, steps: int, seconds_left: float | None
    ) -> None:
        best = checkpoints.best.score if checkpoints.best else None
        with suppress(OSError, DataError):  # The next checkpoint reports a full disk or a lost lock.
            self.lock.check()
            self.folder.write_progress(
                ProgressRecord(stage, epochs, steps, seconds_left, self.module.monitor[0], best)
            )

    def _show_samples(self, metrics: MetricsLogger, samples: list[tuple[ImageRecord, str]]) -> None:
        place = metrics.place()
        self.wandb.log_samples(place["stage"], place["epoch"], place["step"], samples)

    def _summarise(self, stage: str, checkpoints: StageCheckpoints, steps: int, monitor: str) -> None:
        score, epoch = checkpoints.best or (None, 0)
        seconds, stopped = round(checkpoints.seconds, 1), checkpoints.stopped_early
        self.folder.write_summary(
            stage, StageSummary(checkpoints.epochs, steps, seconds, monitor, score, epoch, stopped)
        )
        if self.folder.last(stage).exists():
            self.folder.previous(stage).unlink(missing_ok=True)
        self.folder.check_kept(stage)
        self.wandb.update()
        self._say("%s: best %s %.4f, in epoch %d", stage, monitor, score, epoch)

    def _say(self, message: str, *arguments: object) -> None:
        if self.is_rank_zero:
            log.info(message, *arguments)
