"""From a run's config to the cost of what it has still to do."""

import tempfile
from copy import copy
from dataclasses import dataclass, replace

from guidecap.config.declarations import keys_of
from guidecap.config.keys import changed, flat_config
from guidecap.config.methods import captioning_stages, check_method, matched_stages, stages_of, teacher_in_use
from guidecap.config.schema import Config
from guidecap.config.shaping import borrowed_stages, matching, without
from guidecap.runs.borrowing import with_borrowed_settings
from guidecap.runs.claiming import stages_to_do
from guidecap.runs.folder import RunFolder
from guidecap.runs.inheritance import init_source
from guidecap.runs.metrics_file import read_metrics
from guidecap.runs.model_sources import read_model
from guidecap.training.costs import disk, wandb_files
from guidecap.training.costs.disk import Disk
from guidecap.training.costs.memory import MemoryNeeds, stage_memory
from guidecap.training.costs.network import Network
from guidecap.training.costs.sizes import bytes_of
from guidecap.training.costs.work import StageWork, stage_work
from guidecap.training.plan import Plan
from guidecap.training.tracking.wandb_run import is_switched_on

FOR_THE_DATA = ("data*", "init", "captions.*", "loader.*", "trainer.limit_*", "trainer.overfit_batches")
NOT_FOR_THE_NETWORK = (
    *("seed", "out", "until", "wandb.*", "search.*"),
    *("*.source", "*.epochs", "*.patience", "trainer.max_*"),
)
CAPTION_AND_SCORES = 400  # saved for each scored image


@dataclass(frozen=True)
class RunCost:
    name: str
    trained: list[str]  # the stages that it has still to train
    borrowed: list[str]  # and those that it will take from another run
    steps: int
    disk: Disk
    memory: MemoryNeeds  # for each of its processes
    seconds: float | None = None
    is_shared: bool = False  # It only trains stages for other runs.


class Estimator:
    """`with_activations` takes a hollow step of each network, and `timed` takes real ones."""

    def __init__(self, ranks: int | None = None, with_activations: bool = True, timed: bool = False) -> None:
        self.ranks, self.with_activations, self.timed = ranks, with_activations, timed
        self._plans, self._networks = dict[str, Plan](), dict[str, Network]()
        self._works, self._inits = dict[str, StageWork](), dict[str | None, int]({None: 0})
        self._samples: dict[tuple[int, int], wandb_files.Samples] = {}

    def run(self, name: str, config: Config, scored: tuple[str, ...] = ()) -> RunCost:
        """`scored` names the split of each evaluation that will follow."""
        config = with_borrowed_settings(config)[0]
        network = self._network(config)
        data, trainer, borrowed = network.plan.data, config.trainer, borrowed_stages(config)
        folder = RunFolder(config.out or network.plan.folder.path)
        to_do = stages_to_do(folder, config, network.plan.fingerprint)
        ranks = self.ranks or (trainer.devices or 1) * (trainer.num_nodes or 1)
        done = {row["stage"]: row["stage_step"] for row in read_metrics(folder.metrics)}
        added, steps, seconds = disk.beginning(config, self._inits[network.plan.config.init]), 0, 0.0
        memory = [MemoryNeeds()]
        for stage in to_do:
            sizes = network.sizes[stage]
            if stage in borrowed:
                added += disk.checkpoints(config, stage, sizes)
                continue
            work = self._work(network, config, stage)
            left = max(work.steps - done.get(stage, 0), 0)
            added += disk.logs(config, work) + disk.checkpoints(
                config, stage, sizes, disk.saves_in(config, work)
            )
            memory.append(
                stage_memory(network.data_in(stage), config, stage, sizes, network.activations[stage], ranks)
            )
            steps += left
            if self.timed:
                pace, validated = network.paces[stage], work.validations * work.validation_images
                seconds += left * (pace.step + pace.validation_image * validated / work.steps)
        if to_do and is_switched_on(config.wandb):
            added += Disk.kept(
                self._in_wandb(network, config, [each for each in to_do if each not in borrowed])
            )
        images = sum(data.dataset.manifest.splits.get(split, 0) for split in scored)
        return RunCost(
            name,
            [stage for stage in to_do if stage not in borrowed],
            [stage for stage in to_do if stage in borrowed],
            steps,
            added + Disk.kept(CAPTION_AND_SCORES * images),
            MemoryNeeds.most(memory),
            seconds if self.timed else None,
        )

    def _in_wandb(self, network: Network, config: Config, stages: list[str]) -> int:
        if (key := (id(network.plan.data), config.wandb.samples)) not in self._samples:
            self._samples[key] = wandb_files.Samples.of(network.plan.data, config.wandb.samples)
        samples, works = self._samples[key], {stage: self._work(network, config, stage) for stage in stages}
        captioned = sum(works[stage].validations for stage in captioning_stages(stages))
        return (
            wandb_files.LAUNCH
            + wandb_files.ROW * sum(disk.rows_in(config, work) for work in works.values())
            + samples.once * bool(captioned)
            + samples.per_validation * captioned
            + sum(network.sizes[stage].best for stage in stages) * config.wandb.checkpoints
        )

    def _work(self, network: Network, config: Config, stage: str) -> StageWork:
        if (key := repr((id(network), stage, config.epochs(stage), config.trainer))) not in self._works:
            self._works[key] = stage_work(network.data_in(stage), config, stage)
        return self._works[key]

    def _network(self, config: Config) -> Network:
        # None of our own fractions, such as a rate or a loss's weight, changes a size, unless it is 0.
        flat = flat_config(config)
        shaping = {
            key: bool(value) if isinstance(value, float) and key in keys_of() else value
            for key, value in without(flat, NOT_FOR_THE_NETWORK).items()
        }
        taught = teacher_in_use(config) and (config.hsg, matched_stages(config))
        for_data = repr((matching(flat, FOR_THE_DATA), taught))
        if (key := repr((shaping, stages_of(config), for_data))) not in self._networks:
            alone = _from_the_start(config)
            check_method(alone)
            if for_data not in self._plans:
                self._plans[for_data] = _plan(alone)
            plan = copy(self._plans[for_data])  # Reading COCO's captions takes longer than all the rest.
            plan.config, plan.stages = alone, stages_of(alone)
            if alone.init not in self._inits:
                source = read_model(init_source(str(alone.init), ""), None, alone.trust_code)
                self._inits[alone.init] = bytes_of(source.weights.values())
            self._networks[key] = Network(plan, self.with_activations)
        return self._networks[key]


def _from_the_start(config: Config) -> Config:
    """The same network as a new run that borrows nothing, as its sources may be still to come."""
    values = {f"{stage}.source": None for stage in borrowed_stages(config)} | {"until": None}
    alone = changed(config, values)
    return replace(alone, init=config.init and str(init_source(config.init, config.out)))


def _plan(config: Config) -> Plan:
    """On a CPU, as a login node has no GPU."""
    trainer = replace(config.trainer, accelerator="cpu", devices=None, num_nodes=None)
    given = config.given | ({"captions.max_length"} if RunFolder.holds_run(config.out) else set())
    with tempfile.TemporaryDirectory() as empty:
        return Plan(replace(config, out=empty, trainer=trainer, given=given), stage_data=False)
