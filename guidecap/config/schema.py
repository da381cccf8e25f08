"""Every setting of an experiment. docs/training.md says what each key means."""

import math
from dataclasses import dataclass, field
from typing import Any

from datamodules.limits import MAX_CAPTION_TOKENS, MAX_CAPTIONS_PER_IMAGE, MAX_WORKERS
from lightning_modules.catalogue import GUIDES, BuiltInSections
from lightning_modules.decoding.search import Search
from lightning_modules.options import (
    Named,
    StageOptions,
    TeacherForcing,
    at_least,
    between,
    importable,
    one_of,
)

SIZES = ("paper", "small", "tiny")
REWARDS = {
    "cider": "callbacks.self_critical_cider:cider_reward",
    "bleu": "callbacks.self_critical_cider:bleu_reward",
}
STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_true", "ddp_find_unused_parameters_false")


@dataclass
class CrossEntropyConfig(StageOptions, TeacherForcing):
    def __post_init__(self) -> None:
        StageOptions.__post_init__(self)
        TeacherForcing.__post_init__(self)


@dataclass
class SelfCriticalConfig(StageOptions):
    epochs: int = 0
    learning_rate: float = 5e-5
    samples: int = 5
    baseline: str = "greedy"
    reward: str | dict[str, float] = "cider"
    kl: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(self, "baseline", "greedy", "mean")
        between(self, 2 if self.baseline == "mean" else 1, MAX_CAPTIONS_PER_IMAGE, "samples")
        at_least(self, 0, "kl")
        for name in self.reward_weights:
            importable("reward", name, *REWARDS)
        if not any(self.reward_weights.values()) or not all(map(math.isfinite, self.reward_weights.values())):
            raise ValueError(f"reward needs finite weights, not all 0, and has {self.reward}")

    @property
    def reward_weights(self) -> dict[str, float]:
        return {self.reward: 1.0} if isinstance(self.reward, str) else self.reward


@dataclass
class CaptionsConfig:
    min_count: int = 5
    max_length: int = 20
    tokenizer: str = "words"

    def __post_init__(self) -> None:
        one_of(self, "tokenizer", "words", "letters")
        at_least(self, 1, "min_count")
        between(self, 2, MAX_CAPTION_TOKENS, "max_length")


@dataclass
class LoaderConfig:
    workers: int | None = None
    evaluation_batch_size: int = 64
    local_folder: str | None = None

    def __post_init__(self) -> None:
        between(self, 0, MAX_WORKERS, "workers")
        at_least(self, 1, "evaluation_batch_size")


@dataclass
class CheckpointConfig:
    minutes: float = 10.0

    def __post_init__(self) -> None:
        at_least(self, 0, "minutes")


@dataclass
class TrainerConfig:
    accelerator: str = "auto"
    devices: int | None = None
    num_nodes: int | None = None
    strategy: Named = "auto"
    precision: str = "auto"
    max_epochs: int | None = None
    max_steps: int = -1
    accumulate_grad_batches: int = 1
    gradient_clip_val: float | None = None
    gradient_clip_algorithm: str = "norm"
    limit_train_batches: int | float | None = None
    limit_val_batches: int | float | None = None
    overfit_batches: int | float = 0
    val_check_interval: int | float | None = None
    check_val_every_n_epoch: int | None = 1
    fast_dev_run: int | bool = False
    logger: Named | None = None
    callbacks: list[Named] = field(default_factory=list)
    log_every_n_steps: int = 50
    deterministic: bool = False
    detect_anomaly: bool = False
    profiler: str | None = None

    def __post_init__(self) -> None:
        one_of(self, "accelerator", "auto", "cpu", "gpu", "cuda")
        one_of(self, "precision", "auto", "32", "32-true", "bf16-mixed", "16-mixed")
        one_of(self, "gradient_clip_algorithm", "norm", "value")
        if self.profiler:
            one_of(self, "profiler", "simple", "advanced", "pytorch")
        at_least(self, 0, "gradient_clip_val")
        between(self, 1, MAX_WORKERS, "devices")
        at_least(self, 1, "num_nodes", "max_epochs", "accumulate_grad_batches")
        at_least(self, 1, "check_val_every_n_epoch", "log_every_n_steps")
        at_least(self, 0, "fast_dev_run")
        if self.max_steps != -1:
            at_least(self, 1, "max_steps")
        for name in ("limit_train_batches", "limit_val_batches", "overfit_batches", "val_check_interval"):
            value = getattr(self, name)
            if value is None or (name == "overfit_batches" and not value):
                continue
            if not (value > 0 and (isinstance(value, int) or value <= 1)):
                raise ValueError(f"{name} must be 1 or more batches, or a fraction up to 1.0, not {value}")
        if self.check_val_every_n_epoch is None and not isinstance(self.val_check_interval, int):
            raise ValueError(
                "check_val_every_n_epoch=null needs a whole number as trainer.val_check_interval"
            )
        importable("strategy", self.strategy, *STRATEGIES)
        if self.logger:
            importable("logger", self.logger, "tensorboard")
        for callback in self.callbacks:
            importable("callbacks", callback)


@dataclass
class WandbConfig:
    mode: str = "auto"
    project: str | None = None
    entity: str | None = None
    name: str | None = None
    group: str | None = None
    tags: list[str] = field(default_factory=list)
    samples: int = 8
    checkpoints: bool = False

    def __post_init__(self) -> None:
        one_of(self, "mode", "auto", "offline", "disabled")
        at_least(self, 0, "samples")


@dataclass
class Config(BuiltInSections):
    """A user's method gets a subclass, which also has the sections and stages that it declares."""

    method: str = ""
    size: str = "paper"
    seed: int = 0
    data: str = ""
    out: str = ""
    init: str | None = None
    trust_code: bool = False
    until: str | None = None
    compile: bool = False
    cuda_graphs: bool = False
    guides: list[Named] = field(default_factory=list)
    captions: CaptionsConfig = field(default_factory=CaptionsConfig)
    options: dict[str, Any] = field(default_factory=dict)
    cross_entropy: CrossEntropyConfig = field(default_factory=CrossEntropyConfig)
    self_critical: SelfCriticalConfig = field(default_factory=SelfCriticalConfig)
    search: Search = field(default_factory=Search)
    loader: LoaderConfig = field(default_factory=LoaderConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    given: frozenset[str] = field(default=frozenset(), compare=False)  # the keys that no preset supplied

    def __post_init__(self) -> None:
        one_of(self, "size", *SIZES)
        for guide in self.guides:
            importable("guides", guide, *GUIDES)
        if not 0 <= self.seed < 2**32:
            raise ValueError(f"seed must be from 0 to {2**32 - 1}, not {self.seed}")

    def stage(self, name: str) -> StageOptions:
        return getattr(self, name)

    def epochs(self, stage: str) -> int:
        """`trainer.max_epochs` sets the length of every stage that is switched on."""
        own = self.stage(stage).epochs
        return own and (self.trainer.max_epochs or own)
