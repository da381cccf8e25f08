"""LTG-Soft-Attention and its controls."""

from lightning_modules.base import CaptioningModule
from lightning_modules.blocks.captioner import Captioner
from lightning_modules.blocks.decoders import SoftAttentionDecoder
from lightning_modules.blocks.first_state import ProjectedState
from lightning_modules.blocks.guiding import Guide
from lightning_modules.ltg import LearningToGuide, WithAttributes, frequent_words, guiding_network
from lightning_modules.options import DataShape, LtgOptions, ModelOptions


def soft_attention(shape: DataShape, model: ModelOptions, guide: Guide | None = None) -> Captioner:
    decoder = SoftAttentionDecoder(
        shape.vocabulary_size,
        shape.region_width,
        model.embedding,
        model.hidden,
        model.attention,
        model.dropout,
    )
    return Captioner(decoder, ProjectedState(shape.pooled_width, model.hidden), guide)


class LtgSoftAttention(LearningToGuide):
    """A learned guiding vector is added to every word."""

    def __init__(self, shape: DataShape, model: ModelOptions, ltg: LtgOptions) -> None:
        super().__init__(
            shape, soft_attention(shape, model, guiding_network(shape, ltg)), model=model, ltg=ltg
        )


class MilSoftAttention(WithAttributes):
    """The attributes stand where the guiding vector would."""

    def __init__(self, shape: DataShape, model: ModelOptions, ltg: LtgOptions) -> None:
        guide = Guide(frequent_words(shape, ltg))
        super().__init__(shape, soft_attention(shape, model, guide), model=model, ltg=ltg)


class SoftAttention(CaptioningModule):
    """No guidance (Xu et al. 2015)."""

    def __init__(self, shape: DataShape, model: ModelOptions) -> None:
        super().__init__(shape, soft_attention(shape, model), model=model)
