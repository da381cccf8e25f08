"""The plain arguments that the modules take. They are also the sections of an experiment's config.

An option shapes the network, and so every stage, unless its metadata names the `stage` (or stages) that read
it, or the stages that it is `not_in`.
"""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from datamodules.checks import check_range
from datamodules.limits import MAX_FEEDFORWARD_WIDTH, MAX_LAYER_WIDTH, MAX_REPEATS
from datamodules.origin import Origin

if TYPE_CHECKING:  # Settings are checked before torch is imported.
    from datamodules.karpathy import KarpathyDataModule

Named = str | dict[str, dict[str, Any]]  # `module:Class`, alone or over its arguments
OPTIMISERS = {"adam": "Adam", "adamw": "AdamW", "adagrad": "Adagrad", "sgd": "SGD"}


def name_and_arguments(named: Named) -> tuple[str, dict[str, Any]]:
    return (named, {}) if isinstance(named, str) else next(iter(named.items()))


def importable(key: str, named: Named, *built_in: str) -> None:
    if isinstance(named, dict) and len(named) != 1:
        raise ValueError(f"{key} must be one name, with any arguments indented under it, not {named}")
    if ":" not in (name := name_and_arguments(named)[0]) and name not in built_in:
        raise ValueError(f"{key} must be {', '.join([*built_in, 'module:Class'])}, not {name!r}")


def at_least(options: object, minimum: float, *names: str) -> None:
    between(options, minimum, math.inf, *names)


def between(options: object, minimum: float, maximum: float, *names: str) -> None:
    for name in names:
        check_range(name, getattr(options, name), minimum, maximum)


def fraction(options: object, *names: str) -> None:
    for name in names:
        if not 0 <= (value := getattr(options, name)) < 1:
            raise ValueError(f"{name} must be at least 0 and below 1, not {value}")


def one_of(options: object, name: str, *choices: str) -> None:
    if (value := getattr(options, name)) not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


@dataclass(frozen=True)
class DataShape:
    vocabulary_size: int
    region_width: int
    pooled_width: int
    max_length: int
    origin: Origin | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, data: "KarpathyDataModule") -> Self:
        manifest = data.dataset.manifest
        widths = manifest.region_width, manifest.pooled_width
        return cls(len(data.vocabulary), *widths, data.max_length, data.origin)


@dataclass
class ModelOptions:
    embedding: int = 512
    hidden: int = 512
    attention: int = 512
    dropout: float = field(default=0.5, metadata={"not_in": ("transformation", "self_critical")})
    init_range: float | None = None
    standardise: bool = False
    lstm_init_range: float | None = None

    def __post_init__(self) -> None:
        between(self, 1, MAX_LAYER_WIDTH, "embedding", "hidden", "attention")
        at_least(self, 0, "init_range", "lstm_init_range")
        fraction(self, "dropout")


@dataclass
class ReviewOptions:
    steps: int = 8
    shared: bool = False

    def __post_init__(self) -> None:
        between(self, 1, MAX_REPEATS, "steps")


@dataclass
class TransformerOptions:
    encoder_layers: int = 6
    decoder_layers: int = 6
    heads: int = 8
    feedforward: int = 2048

    def __post_init__(self) -> None:
        between(self, 0, MAX_REPEATS, "encoder_layers")
        between(self, 1, MAX_REPEATS, "decoder_layers", "heads")
        between(self, 1, MAX_FEEDFORWARD_WIDTH, "feedforward")


@dataclass
class AoaOptions:
    layers: int = 6
    heads: int = 8
    dropout: float = field(default=0.3, metadata={"not_in": ("self_critical",)})

    def __post_init__(self) -> None:
        between(self, 0, MAX_REPEATS, "layers")
        between(self, 1, MAX_REPEATS, "heads")
        fraction(self, "dropout")


@dataclass
class LtgOptions:
    words: int = 1000
    weight: float = field(default=10.0, metadata={"not_in": ("transformation",)})
    use_regions: bool = True
    use_attributes: bool = True
    folds: int = 0
    unit_length: bool = False
    start: str = "attributes"

    def __post_init__(self) -> None:
        at_least(self, 1, "words")
        at_least(self, 0, "weight")
        between(self, 0, MAX_REPEATS, "folds")
        one_of(self, "start", "attributes", "random")
        if self.folds == 1:
            raise ValueError("folds must be 0, for none, or at least 2")


@dataclass
class HsgOptions:
    embedding: int = 300
    cross_entropy_weight: float = field(default=0.01, metadata={"stage": "cross_entropy"})
    self_critical_weight: float = field(default=0.001, metadata={"stage": "self_critical"})

    def __post_init__(self) -> None:
        between(self, 1, MAX_LAYER_WIDTH, "embedding")
        at_least(self, 0, "cross_entropy_weight", "self_critical_weight")


@dataclass
class Optimisation:
    optimiser: Named = "adam"
    learning_rate: float = 5e-4
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        importable("optimiser", self.optimiser, *OPTIMISERS)
        at_least(self, 0, "learning_rate", "weight_decay")


@dataclass
class Schedule:
    schedule: str = "constant"
    warmup_epochs: float = 0.0
    decay_epochs: int = 3
    decay_factor: float = 0.8

    def __post_init__(self) -> None:
        one_of(self, "schedule", "constant", "cosine", "step", "plateau")
        at_least(self, 0, "warmup_epochs", "decay_factor")
        at_least(self, 1, "decay_epochs")


@dataclass
class StageOptions(Optimisation, Schedule):
    epochs: int = 1
    batch_size: int = 32
    patience: int | None = None
    restval: bool = True
    source: str | None = None
    ema: float = 0.0

    def __post_init__(self) -> None:
        Optimisation.__post_init__(self)
        Schedule.__post_init__(self)
        at_least(self, 0, "epochs")
        at_least(self, 1, "batch_size", "patience")
        fraction(self, "ema")


@dataclass
class TeacherForcing:
    label_smoothing: float = 0.0
    scheduled_sampling: float = 0.0
    scheduled_sampling_epochs: int = 10

    def __post_init__(self) -> None:
        fraction(self, "label_smoothing", "scheduled_sampling")
        at_least(self, 1, "scheduled_sampling_epochs")

    def sampling_rate(self, epoch: int) -> float:
        return self.scheduled_sampling * min((epoch + 1) / self.scheduled_sampling_epochs, 1)
