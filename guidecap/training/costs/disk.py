"""What a run adds to its folder, and whether there is room."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from guidecap.config.schema import Config
from guidecap.config.shaping import borrowed_stages
from guidecap.errors import ExperimentError
from guidecap.runs.folder import RunFolder
from guidecap.runs.status import size_of
from guidecap.training.costs.sizes import StageSizes, stage_sizes
from guidecap.training.costs.work import StageWork
from guidecap.training.plan import Plan
from lightning_modules.base import CaptioningModule

RECORDS = 8_000  # run.json, config.yaml, the summaries and the log's beginning
ROW = 150
SURE_SHARE = 0.9  # A weight that gets no gradient has no state in the optimiser.
LONG_EPOCH = 1_000  # steps, which are taken to outlast `checkpoint.minutes`


@dataclass(frozen=True)
class Disk:
    """Bytes on top of what is there now."""

    end: int = 0
    peak: int = 0
    cleaned: int = 0  # at the end, after `guidecap clean`
    certain: int = 0  # at the end, however soon the stages stop

    def __add__(self, later: "Disk") -> "Disk":
        peak = max(self.peak, self.end + later.peak)
        return Disk(self.end + later.end, peak, self.cleaned + later.cleaned, self.certain + later.certain)

    @staticmethod
    def kept(size: int) -> "Disk":
        return Disk(size, size, size)


def checkpoints(config: Config, stage: str, sizes: StageSizes, saves: int = 1) -> Disk:
    """While last.ckpt is written for the third time, the two before it are still there."""
    last = 0 if stage in borrowed_stages(config) else sizes.last
    now = size_of(RunFolder(config.out).path / stage) if config.out else 0
    end, peak = sizes.best + last, sizes.best + last * min(saves + bool(now), 3)
    return Disk(end - now, max(peak - now, 0), sizes.best - now, round(SURE_SHARE * end) - now)


def saves_in(config: Config, work: StageWork) -> int:
    is_timed = work.steps > LONG_EPOCH * work.epochs or not config.checkpoint.minutes
    return work.steps if is_timed else work.epochs


def rows_in(config: Config, work: StageWork) -> int:
    return work.steps // config.trainer.log_every_n_steps + work.epochs + 2 * work.validations


def logs(config: Config, work: StageWork) -> Disk:
    return Disk.kept(ROW * rows_in(config, work))


def beginning(config: Config, init: int) -> Disk:
    """`init` is the size of the model that it starts from, of which it keeps a copy."""
    begun = config.out and RunFolder.holds_run(config.out)
    return Disk() if begun else Disk.kept(RECORDS + init)


def free_space(folder: Path) -> int:
    folder = folder.absolute()
    return shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free


def check_room(folder: Path, needed: int) -> None:
    if needed > (free := free_space(folder)):
        raise ExperimentError(
            f"{folder} has {decimal(free)} free, and the checkpoints need at least {decimal(needed)}. Free "
            "some space (see `guidecap clean`), choose another out=, or train fewer runs at once."
        )


def check_room_for(plan: Plan, module: CaptioningModule) -> None:
    """For a run that is about to begin, with the module that it will train."""
    config = plan.config
    needs = (checkpoints(config, stage, stage_sizes(module, config, stage)) for stage in plan.to_do())
    check_room(plan.folder.path, sum(needs, Disk()).certain)
