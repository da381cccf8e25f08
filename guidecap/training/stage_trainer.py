"""The Lightning Trainer for one stage."""

import logging
import signal
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import EarlyStopping, ProgressBar
from pytorch_lightning.loggers import Logger, TensorBoardLogger
from pytorch_lightning.utilities.exceptions import SIGTERMException
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from callbacks.checkpoints import Diverged
from callbacks.not_learning import NotLearningWarning
from callbacks.preemption import Interrupted
from callbacks.schedule import LearningRateSchedule
from callbacks.self_critical_cider import SelfCriticalCider
from callbacks.stage_progress import StageProgress
from callbacks.step_seeds import StepSeeds
from callbacks.validation_times import ValidationTimes
from callbacks.weight_average import WeightAverage
from guidecap.config.declarations import import_named
from guidecap.config.methods import build_named, build_reward
from guidecap.config.schema import SelfCriticalConfig, TrainerConfig
from guidecap.errors import ExperimentError
from guidecap.training.launch.forking import hide_garbage_from_forks
from guidecap.training.monitors import CheckMonitors, explain_monitor
from lightning_modules.base import CaptioningModule
from lightning_modules.options import Named, StageOptions, name_and_arguments


def build_trainer(
    trainer: TrainerConfig,
    stage: StageOptions,
    module: CaptioningModule,
    seed: int,
    callbacks: list[Callback],
    **others: Any,
) -> Trainer:
    """For the module's current stage. `others` are the Trainer's arguments about devices and logging."""
    own = [StepSeeds(seed), LearningRateSchedule(stage), StageProgress(module.stage), NotLearningWarning()]
    if not trainer.fast_dev_run:
        own.append(ValidationTimes(trainer.val_check_interval, trainer.check_val_every_n_epoch))
    if stage.ema:
        own.append(WeightAverage(stage.ema))
    if stage.patience:
        name, mode = module.monitor
        own.append(EarlyStopping(name, mode=mode, patience=stage.patience, check_on_train_epoch_end=False))
    if isinstance(stage, SelfCriticalConfig):
        own.append(SelfCriticalCider(stage.samples, stage.baseline, build_reward(stage), stage.kl))
    own += _users_callbacks(trainer, module)
    hide_garbage_from_forks()
    return Trainer(
        **others,
        callbacks=[*own, *callbacks],
        max_epochs=trainer.max_epochs or stage.epochs,
        max_steps=trainer.max_steps,
        fast_dev_run=trainer.fast_dev_run,
        accumulate_grad_batches=trainer.accumulate_grad_batches,
        gradient_clip_val=trainer.gradient_clip_val,
        gradient_clip_algorithm=trainer.gradient_clip_algorithm,
        deterministic=trainer.deterministic,
        detect_anomaly=trainer.detect_anomaly,
        profiler=trainer.profiler,
        log_every_n_steps=trainer.log_every_n_steps,
        use_distributed_sampler=False,
        enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in own),
        enable_model_summary=False,
    )


def _users_callbacks(trainer: TrainerConfig, module: CaptioningModule) -> list[Callback]:
    callbacks = [build_named(named, "trainer.callbacks", Callback) for named in trainer.callbacks]
    once_an_epoch = trainer.val_check_interval in (None, 1.0) and trainer.check_val_every_n_epoch == 1
    for callback in callbacks:
        # It would settle this from the Trainer's intervals, which `ValidationTimes` stands in for.
        if isinstance(callback, EarlyStopping) and not once_an_epoch:
            callback._check_on_train_epoch_end = bool(callback._check_on_train_epoch_end)
    return [CheckMonitors(callbacks, module), *callbacks]


def check_logger(named: Named | None) -> None:
    name = named and name_and_arguments(named)[0]
    if name == "tensorboard" and not (find_spec("tensorboard") or find_spec("tensorboardX")):
        raise ExperimentError("trainer.logger=tensorboard needs `pip install tensorboard`.")
    if name and name != "tensorboard":
        kind = import_named(str(name), "trainer.logger")
        if not (isinstance(kind, type) and issubclass(kind, Logger)):
            raise ExperimentError(f"trainer.logger: {name} is not a Lightning Logger.")


def own_logger(named: Named | None, run: Path, stage: str) -> list[Logger]:
    """One for each stage, as a Trainer counts its steps from 0."""
    if not named:
        return []
    name, arguments = name_and_arguments(named)
    if name == "tensorboard":
        named = {f"{TensorBoardLogger.__module__}:TensorBoardLogger": {"name": name} | arguments}
    return [build_named(named, "trainer.logger", Logger, save_dir=str(run), version=stage)]


@contextmanager
def explained_failures(stage: str, run: Path) -> Iterator[None]:
    try:
        yield
    except SIGTERMException as error:
        # It came in the instant before Preemption takes SIGTERM back from Lightning.
        raise Interrupted(signal.SIGTERM) from error
    except Diverged as error:
        saved = f"The checkpoints in {run} are from before that. " if any(run.glob("*/*.ckpt")) else ""
        raise ExperimentError(
            f"{stage} diverged: {error}. {saved}"
            f"In a new run, lower {stage}.learning_rate or set trainer.gradient_clip_val."
        ) from error
    except Exception as error:
        if unlogged := explain_monitor(error, stage):
            raise unlogged from error
        if not _lost_a_worker(error):
            raise
        raise ExperimentError(
            "A DataLoader worker was killed, probably for lack of memory. Give the job more memory (and "
            "/dev/shm) or lower loader.workers, and run the command again to resume."
        ) from error


def _lost_a_worker(error: BaseException) -> bool:
    """torch notices the death, or only that the worker no longer answers for a batch that it sent."""
    frames = traceback.extract_tb(error.__traceback__)
    unanswered = isinstance(error, ConnectionError | EOFError) and any(
        frame.name == "_try_get_data" for frame in frames
    )
    return unanswered or str(error).startswith("DataLoader worker (pid")


@contextmanager
def restoring_torch_flags() -> Iterator[None]:
    """A Trainer sets `deterministic` for the whole process, and leaves it so."""
    mode, benchmark = torch.get_deterministic_debug_mode(), torch.backends.cudnn.benchmark
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        torch.backends.cudnn.benchmark = benchmark


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hides banners, and advice about frozen modules, workers and resuming that does not apply here."""
    logs = [logging.getLogger(name) for name in ("pytorch_lightning.utilities", "lightning_fabric")]
    levels = [log.level for log in logs]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", category=FutureWarning, module="pytorch_lightning")
        for log in logs:
            log.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for log, level in zip(logs, levels, strict=True):
                log.setLevel(level)
