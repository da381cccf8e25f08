"""The plain arguments that the modules take. They are also the sections of an experiment's config.

An option shapes the network, and so every stage, unless its metadata names the `stage` (or stages) that read
it, or the stages that it is `not_in`. Each field's docstring becomes its row in docs/reference/config.md.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field

from datamodules.checks import Checked, Count, CountOrZero, Fraction, NonNegative
from datamodules.limits import MAX_CAPTIONS_PER_IMAGE, MAX_FEEDFORWARD_WIDTH, MAX_LAYER_WIDTH, MAX_REPEATS
from datamodules.origin import Origin

if TYPE_CHECKING:  # Settings are checked before torch is imported.
    from datamodules.karpathy import KarpathyDataModule

Named = str | dict[str, dict[str, Any]]  # `module:Class`, alone or over its arguments
Width = Annotated[int, Field(ge=1, le=MAX_LAYER_WIDTH)]
Repeats = Annotated[int, Field(ge=1, le=MAX_REPEATS)]
RepeatsOrZero = Annotated[int, Field(ge=0, le=MAX_REPEATS)]
OPTIMISERS = {"adam": "Adam", "adamw": "AdamW", "adagrad": "Adagrad", "sgd": "SGD"}
TEACHERS = {
    "words": "lightning_modules.teachers.words:WordTeacher",
    "states": "lightning_modules.teachers.states:StateTeacher",
}


def name_and_arguments(named: Named) -> tuple[str, dict[str, Any]]:
    return (named, {}) if isinstance(named, str) else next(iter(named.items()))


def importable(*built_in: str) -> AfterValidator:
    """Annotates a `Named` that must be one of `built_in`, or else `module:Class`."""

    def check(named: Named) -> Named:
        if isinstance(named, dict) and len(named) != 1:
            raise ValueError("must be one name, with any arguments indented under it")
        if ":" not in (name := name_and_arguments(named)[0]) and name not in built_in:
            raise ValueError(f"must be {', '.join([*filter(None, built_in), 'module:Class'])}")
        return named

    return AfterValidator(check)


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
class ModelOptions(Checked):
    embedding: Width = 512
    """The width of a word's embedding."""
    hidden: Width = 512
    """The width of the LSTMs or of the Transformer."""
    attention: Width = 512
    """The width of the attention's hidden layer."""
    dropout: Fraction = field(default=0.5, metadata={"not_in": ("transformation", "self_critical")})
    """The rate of dropout on the embeddings and before the output layer. It is off in the self-critical
    stage."""
    init_range: NonNegative | None = None
    """If it is set, the captioner's first weights are drawn uniformly from ± this number, whatever
    `model.lstm_init_range` says. Otherwise each layer starts as it does in torch, and the output bias starts
    at Zipf's law, which keeps the LSTMs from saturating. Frozen and pretrained parts, and layers inside a
    class of your own, keep their weights."""
    standardise: bool = False
    """`true` standardises each channel of the features, by its mean and deviation over 1,000 training
    images."""
    lstm_init_range: NonNegative | None = None
    """If it is set, the first weights of the papers' LSTMs are drawn uniformly from ± this number. Frozen and
    pretrained parts, and layers inside a class of your own, keep their weights."""


@dataclass
class ReviewOptions(Checked):
    steps: Repeats = 8
    """The number of Review Net's review steps."""
    shared: bool = False
    """`true` gives all the review steps the same weights."""


@dataclass
class TransformerOptions(Checked):
    encoder_layers: RepeatsOrZero = 6
    """The number of layers in the [Transformer's](../methods/decoders.md) encoder."""
    decoder_layers: Repeats = 6
    """The number of layers in the Transformer's decoder."""
    heads: Repeats = 8
    """The number of attention heads in each layer."""
    feedforward: Annotated[int, Field(ge=1, le=MAX_FEEDFORWARD_WIDTH)] = 2048
    """The width of each layer's feed-forward network."""


@dataclass
class AoaOptions(Checked):
    layers: RepeatsOrZero = 6
    """The number of layers in which AoA refines the image's features."""
    heads: Repeats = 8
    """The number of AoA's attention heads."""
    dropout: Fraction = field(default=0.3, metadata={"not_in": ("self_critical",)})
    """The rate of dropout before the gates of the refining layers."""


@dataclass
class LanguageModelOptions(Checked):
    name: Annotated[str, Field(min_length=1), "a model's name or folder"] = "HuggingFaceTB/SmolLM2-135M"
    """The causal language model that is the decoder, as `OWNER/NAME`, `OWNER/NAME@REVISION` or a folder.
    `captions.tokenizer` follows it."""
    train: Literal["frozen", "lora", "whole"] = "lora"
    """The language model stays `frozen`, is adapted by `lora`, or is trained `whole`."""
    rank: Width = 16
    """The rank of LoRA's adapters, which every linear layer but the last gets."""
    rate: Annotated[float, Field(gt=0)] | None = field(default=None, metadata={"not_in": ()})
    """The language model learns at this multiple of the stage's rate. By default it is 1 for `lora` and 0.1
    for `whole`."""


@dataclass
class LtgOptions(Checked):
    words: Count = 1000
    """How many of the most frequent words the guide covers."""
    weight: NonNegative = field(default=10.0, metadata={"not_in": ("transformation",)})
    """The weight λ of the discriminative loss."""
    use_regions: bool = True
    """`false` gives the guiding network zeros in place of the image's regions."""
    use_attributes: bool = True
    """`false` gives the guiding network zeros in place of the image's attributes."""
    folds: RepeatsOrZero = 0
    """With 2 or more folds, each training image gets its attributes from a model that was not trained on
    it."""
    unit_length: bool = False
    """`true` centres the guiding vector and scales it to length 1 before the decoder reads it."""
    start: Literal["attributes", "random"] = "attributes"
    """The guiding network [starts](../methods/ltg.md#the-guides-start) as the `attributes`, or from `random`
    weights."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.folds == 1:
            raise ValueError("folds must be 0, for none, or at least 2")


@dataclass
class HsgOptions(Checked):
    embedding: Width = 300
    """The width of a word's embedding in the teacher's encoder."""
    cross_entropy_weight: NonNegative = field(default=0.01, metadata={"stage": "cross_entropy"})
    """The weight λ of the state loss in the cross-entropy stage."""
    self_critical_weight: NonNegative = field(default=0.001, metadata={"stage": "self_critical"})
    """The weight λ of the state loss in the self-critical stage. With both weights at 0, the teacher only
    gives the student its first weights, which is HSG's strict control."""
    teacher: str | None = None
    """A run, checkpoint or export that is the [teacher](../methods/hsg.md#a-teacher-from-outside) in place of
    the paper's. The `teacher` and `transformation` stages and the three settings above are then unused."""
    teacher_data: str | None = None
    """A dataset that has the training pictures with that teacher's features. By default it is the run's own
    if that has the same features, and otherwise the one that the teacher was trained on."""
    match: Annotated[Named, importable(*TEACHERS)] = "words"
    """The student matches that teacher's distribution of `words`, its hidden `states`, or what your own
    `module:Class` compares."""
    match_weight: NonNegative = field(default=1.0, metadata={"stage": "cross_entropy"})
    """The weight of that match in the cross-entropy stage, where the captions' own loss has weight 1."""
    self_critical_match_weight: NonNegative = field(default=0.0, metadata={"stage": "self_critical"})
    """The weight of that match along the student's samples in the self-critical stage."""
    labels: Annotated[int, Field(ge=0, le=MAX_CAPTIONS_PER_IMAGE)] = field(
        default=0, metadata={"stage": "cross_entropy"}
    )
    """That teacher writes this many captions for each training image that has none, and the cross-entropy
    stage trains on them too."""

    replaced_stages: ClassVar[tuple[str, ...]] = ("teacher", "transformation")
    # Each is read only with a teacher from outside, or only without one.
    outside_only: ClassVar[tuple[str, ...]] = (
        *("teacher_data", "match", "match_weight", "self_critical_match_weight", "labels"),
    )
    papers_only: ClassVar[tuple[str, ...]] = ("embedding", "cross_entropy_weight", "self_critical_weight")


@dataclass
class Optimisation(Checked):
    optimiser: Annotated[Named, importable(*OPTIMISERS)] = "adam"
    """The optimiser is `adam`, `adamw`, `adagrad`, `sgd` or `module:Class`. Its arguments go under its
    name."""
    learning_rate: NonNegative = 5e-4
    """The learning rate at the peak of the schedule."""
    weight_decay: NonNegative = 0.0
    """The optimiser's weight decay."""


@dataclass
class Schedule(Checked):
    schedule: Literal["constant", "cosine", "step", "plateau"] = "constant"
    """After the warm-up, the learning rate's schedule is `constant`, `cosine`, `step` or `plateau`."""
    warmup_epochs: NonNegative = 0.0
    """The number of epochs over which the learning rate rises linearly to its peak."""
    decay_epochs: Count = 3
    """The `step` schedule lowers the rate after every so many epochs, and `plateau` after so many with no
    gain."""
    decay_factor: NonNegative = 0.8
    """The `step` and `plateau` schedules multiply the rate by this factor each time that they lower it."""


@dataclass
class StageOptions(Optimisation, Schedule):
    epochs: CountOrZero = 1
    """The number of passes over the training images."""
    batch_size: Count = 32
    """The number of images in a batch, over all devices, each with all its captions. Images that do not
    fill a last batch are left out of that epoch."""
    patience: Count | None = None
    """The stage stops after this many epochs with no gain. With `null` it never stops early."""
    restval: bool = True
    """`false` leaves Karpathy's `restval` images out of training."""
    source: str | None = None
    """Another run, from which this stage and all before it are
    [copied](../how-to/train.md#sharing-a-stage)."""
    ema: Fraction = 0.0
    """The decay, such as 0.999, of a moving average of the weights, which is then what is validated and
    kept. At 0 there is no average."""


@dataclass
class TeacherForcing(Checked):
    label_smoothing: Fraction = 0.0
    """The share of the target's probability that is spread over all words."""
    scheduled_sampling: Fraction = 0.0
    """The chance that the model is fed its own word in place of the human's."""
    scheduled_sampling_epochs: Count = 10
    """The number of epochs over which that chance rises to its full value."""

    def sampling_rate(self, epoch: int) -> float:
        return self.scheduled_sampling * min((epoch + 1) / self.scheduled_sampling_epochs, 1)
