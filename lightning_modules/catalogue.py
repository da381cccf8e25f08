"""The built-in methods and their settings. It imports no torch, so that a wrong key is refused at once."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from lightning_modules.options import (
    AoaOptions,
    HsgOptions,
    LanguageModelOptions,
    LtgOptions,
    ModelOptions,
    ReviewOptions,
    StageOptions,
    TransformerOptions,
)

METHODS = {
    "soft-attention": "lightning_modules.soft_attention:SoftAttention",
    "mil-soft-attention": "lightning_modules.soft_attention:MilSoftAttention",
    "ltg-soft-attention": "lightning_modules.soft_attention:LtgSoftAttention",
    "review-net": "lightning_modules.review_net:ReviewNet",
    "mil-review-net": "lightning_modules.review_net:MilReviewNet",
    "ltg-review-net": "lightning_modules.review_net:LtgReviewNet",
    "lstm-a5": "lightning_modules.lstm_a5:LstmA5",
    "fc": "lightning_modules.fc:Fc",
    "fc-hsg": "lightning_modules.fc:FcHsg",
    "updown": "lightning_modules.updown:UpDown",
    "updown-hsg": "lightning_modules.updown:UpDownHsg",
    "updown-ltg-hsg": "lightning_modules.updown_ltg_hsg:UpDownLtgHsg",
    "att2in": "lightning_modules.att2in:Att2in",
    "aoa": "lightning_modules.aoa:Aoa",
    "transformer": "lightning_modules.transformer:Transformer",
    "transformer-hsg": "lightning_modules.transformer:TransformerHsg",
    "ltg-transformer": "lightning_modules.transformer:LtgTransformer",
    "language-model": "lightning_modules.language_model:LanguageModel",
}
END_TO_END = "end_to_end"
GUIDES = {
    "words": "lightning_modules.guides.words:Words",
    "neighbours": "lightning_modules.guides.retrieval:Neighbours",
    "retrieved": "lightning_modules.guides.retrieval:Retrieved",
    "attributes": "lightning_modules.guides.attributes:Attributes",
}


@dataclass
class BuiltInSections:
    """Every method accepts these and ignores those that it lacks, so a control shares its method's preset."""

    model: ModelOptions = field(default_factory=ModelOptions)
    review: ReviewOptions = field(default_factory=ReviewOptions)
    aoa: AoaOptions = field(default_factory=AoaOptions)
    transformer: TransformerOptions = field(default_factory=TransformerOptions)
    language_model: LanguageModelOptions = field(default_factory=LanguageModelOptions)
    ltg: LtgOptions = field(default_factory=LtgOptions)
    hsg: HsgOptions = field(default_factory=HsgOptions)
    attributes: StageOptions = field(default_factory=StageOptions)
    teacher: StageOptions = field(default_factory=StageOptions)
    transformation: StageOptions = field(default_factory=StageOptions)


# Format 1 of a run records these. A built-in key that came later is recorded only when it is not at its
# default, so that the same run has the same settings, whichever release made it. The exceptions are
# `captions.tokenizer` and `ltg.start`: a run that lacks them had other values than today's defaults.
ALWAYS_RECORDED = {
    "captions": "min_count max_length tokenizer",
    "model": "embedding hidden attention dropout init_range standardise",
    "review": "steps shared",
    "language_model": "name train",
    "ltg": "words weight use_regions use_attributes folds start",
    "hsg": "embedding cross_entropy_weight self_critical_weight",
    "STAGE": "optimiser learning_rate weight_decay schedule warmup_epochs decay_epochs decay_factor epochs "
    "batch_size patience restval source",
    "cross_entropy": "label_smoothing scheduled_sampling scheduled_sampling_epochs",
    "self_critical": "samples baseline reward",
    "search": "beam n_best length_penalty sample temperature top_k top_p no_repeated_trigrams no_unknown",
    "trainer": "precision accumulate_grad_batches gradient_clip_val gradient_clip_algorithm "
    "limit_train_batches limit_val_batches",
}


def captioning_stages(stages: Sequence[str]) -> list[str]:
    """Those whose checkpoints can describe a new image: from cross-entropy on, or else the last."""
    return list(stages[stages.index("cross_entropy") if "cross_entropy" in stages else -1 :])


def with_end_to_end(stages: Sequence[str]) -> tuple[str, ...]:
    """A method's stages once it has an encoder."""
    added = {"cross_entropy": ("cross_entropy", END_TO_END), END_TO_END: ()}
    return tuple(each for stage in stages for each in added.get(stage, (stage,)))


def basis_of(stage: str) -> str:
    """The stage whose loss and parts it has."""
    return "cross_entropy" if stage == END_TO_END else stage
