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


EncoderBlocks = Annotated[CountOrZero | Literal["all"], "a number of blocks, or all"]
Augment = Annotated[Named, importable("crop", "jitter", "flip")]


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
    """If it is set, the captioner's initial weights are drawn uniformly between minus and plus this number,
    and `model.lstm_init_range` is ignored. Otherwise each layer has torch's usual initialisation, and the
    output bias follows Zipf's law of word frequencies. Frozen and pretrained parts, and layers inside a class
    of your own, keep their weights."""
    standardise: bool = False
    """`true` standardises each channel of the features, by its mean and deviation over 1,000 training
    images."""
    lstm_init_range: NonNegative | None = None
    """This is like `model.init_range`, but it applies only to the LSTMs of the papers' decoders."""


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
    # With metadata, it is no part of the network that `init=` hands on.
    rate: Annotated[float, Field(gt=0)] | None = field(default=None, metadata={"not_in": ()})
    """The language model learns at this multiple of the stage's rate. By default it is 1 for `lora` and 0.1
    for `whole`."""


@dataclass
class LtgOptions(Checked):
    words: Count = 1000
    """The number of frequent words that LTG predicts as an image's attributes. It is also the width of the
    guiding vector."""
    weight: NonNegative = field(default=10.0, metadata={"not_in": ("transformation",)})
    """The weight λ of LTG's discriminative loss, which trains the guiding vector to score the caption's words
    above other words."""
    use_regions: bool = True
    """`false` gives the guiding network zeros in place of the image's regions."""
    use_attributes: bool = True
    """`false` gives the guiding network zeros in place of the image's attributes."""
    folds: RepeatsOrZero = 0
    """With 2 or more, the training images are split into this many folds, and each image's attributes are
    predicted by a model that was not trained on its fold."""
    unit_length: bool = False
    """`true` centres the guiding vector and scales it to length 1 before the decoder reads it."""
    start: Literal["attributes", "random"] = "attributes"
    """With `attributes`, the guiding network [is
    initialised](../methods/ltg.md#how-the-guiding-network-starts) to output the image's attributes. With
    `random`, it starts from random weights."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.folds == 1:
            raise ValueError("folds must be 0, for none, or at least 2")


@dataclass
class HsgOptions(Checked):
    embedding: Width = 300
    """The width of a word's embedding in the teacher's encoder."""
    cross_entropy_weight: NonNegative = field(default=0.01, metadata={"stage": "cross_entropy"})
    """The weight λ of the state loss in the cross-entropy stage. That loss is the distance between the
    student's hidden states and the teacher's."""
    self_critical_weight: NonNegative = field(default=0.001, metadata={"stage": "self_critical"})
    """The weight λ of the state loss in the self-critical stage. With both weights at 0, the teacher only
    gives the student its first weights, which is HSG's control."""
    teacher: str | None = None
    """A run, checkpoint or export to use as an [outside teacher](../methods/hsg.md#a-teacher-from-outside),
    in place of the paper's teacher. The `teacher` and `transformation` stages and the three settings above
    are then unused."""
    teacher_data: str | None = None
    """A dataset that holds the training images with the features that the outside teacher reads. By default
    it is the run's own dataset if that has such features, and otherwise the one that the teacher was trained
    on."""
    match: Annotated[Named, importable(*TEACHERS)] = "words"
    """What the student learns to match in the outside teacher: `words` for its distribution of the next word,
    `states` for its hidden states, or your own `module:Class`."""
    match_weight: NonNegative = field(default=1.0, metadata={"stage": "cross_entropy"})
    """The weight of the `hsg.match` loss in the cross-entropy stage, where the cross-entropy itself has
    weight 1."""
    self_critical_match_weight: NonNegative = field(default=0.0, metadata={"stage": "self_critical"})
    """The weight of the `hsg.match` loss in the self-critical stage, where it is measured on the student's
    sampled captions."""
    labels: Annotated[int, Field(ge=0, le=MAX_CAPTIONS_PER_IMAGE)] = field(
        default=0, metadata={"stage": "cross_entropy"}
    )
    """The outside teacher writes this many captions for each training image that has none, and the
    cross-entropy stage trains on them too."""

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
    """The `step` schedule lowers the learning rate each time that this many epochs have passed. `plateau`
    lowers it after this many epochs without a better validation score."""
    decay_factor: NonNegative = 0.8
    """The `step` and `plateau` schedules multiply the rate by this factor each time that they lower it."""


@dataclass
class StageOptions(Optimisation, Schedule):
    epochs: CountOrZero = 1
    """The number of passes over the training images."""
    batch_size: Count = 32
    """The number of images in a batch, summed over all devices. Each image brings all its captions. An
    incomplete last batch is dropped."""
    patience: Count | None = None
    """The stage stops after this many epochs without a better validation score. With `null` it never stops
    early."""
    restval: bool = True
    """`false` leaves the `restval` images out of training. They are the part of COCO's validation set that
    Karpathy's split uses for training."""
    source: str | None = None
    """Another run's folder. This stage and all earlier ones are [copied from that
    run](runs.md#stages-copied-from-another-run), and are not trained again."""
    ema: Fraction = 0.0
    """Above 0, a moving average of the weights is validated and saved in place of the weights themselves.
    This is its decay, such as 0.999."""
    encoder_blocks: EncoderBlocks = 0
    """With an `encoder`, the stage also trains this many of its last blocks, or `all` of it."""
    encoder_learning_rate: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The peak learning rate of those blocks. By default it is a thousandth of their weights' typical size,
    which differs tenfold between backbones."""
    augment: list[Augment] = field(default_factory=list)
    """With an `encoder`, the random changes to training images. Each is `crop`, `jitter`, `flip` or a
    torchvision transform as `module:Class`, with any arguments under it."""

    @property
    def reads_pixels(self) -> bool:
        return bool(self.encoder_blocks or self.augment)


@dataclass
class TeacherForcing(Checked):
    label_smoothing: Fraction = 0.0
    """The share of the target's probability that is spread over all words."""
    scheduled_sampling: Fraction = 0.0
    """The probability that the model's next input is its own predicted word, in place of the reference
    caption's word."""
    scheduled_sampling_epochs: Count = 10
    """The number of epochs over which the probability of scheduled sampling rises to its full value."""

    def sampling_rate(self, epoch: int) -> float:
        return self.scheduled_sampling * min((epoch + 1) / self.scheduled_sampling_epochs, 1)
