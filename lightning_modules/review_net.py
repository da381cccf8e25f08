"""LTG-Review-Net and its controls."""

from lightning_modules.base import CaptioningModule
from lightning_modules.blocks.captioner import ReviewCaptioner
from lightning_modules.blocks.decoders import SoftAttentionDecoder
from lightning_modules.blocks.guiding import Guide, GuidingNetwork
from lightning_modules.blocks.reviewer import Reviewer
from lightning_modules.ltg import LearningToGuide, WithAttributes, frequent_words, guiding_network
from lightning_modules.options import DataShape, LtgOptions, ModelOptions, ReviewOptions


def review_net(
    shape: DataShape,
    model: ModelOptions,
    review: ReviewOptions,
    review_guide: Guide | None = None,
    guide: Guide | None = None,
) -> ReviewCaptioner:
    guide_width = review_guide.words if review_guide else 0
    reviewer = Reviewer(
        shape.region_width,
        shape.pooled_width,
        model.hidden,
        model.attention,
        review.steps,
        review.shared,
        guide_width,
    )
    decoder = SoftAttentionDecoder(
        shape.vocabulary_size, model.hidden, model.embedding, model.hidden, model.attention, model.dropout
    )
    return ReviewCaptioner(reviewer, decoder, review_guide, guide)


class LtgReviewNet(LearningToGuide):
    """One guiding network reads the regions for the review steps; another, their thoughts for the decoder."""

    def __init__(self, shape: DataShape, model: ModelOptions, review: ReviewOptions, ltg: LtgOptions) -> None:
        first = guiding_network(shape, ltg)
        # Table 4 switches off the encoder's annotations, never the thought vectors.
        second = GuidingNetwork(
            first.words, model.hidden, True, ltg.use_attributes, ltg.unit_length, ltg.start
        )
        super().__init__(shape, review_net(shape, model, review, first, second), model=model, ltg=ltg)


class MilReviewNet(WithAttributes):
    """The attributes stand where both guiding vectors would."""

    def __init__(self, shape: DataShape, model: ModelOptions, review: ReviewOptions, ltg: LtgOptions) -> None:
        guide = Guide(frequent_words(shape, ltg))
        super().__init__(shape, review_net(shape, model, review, guide, guide), model=model, ltg=ltg)


class ReviewNet(CaptioningModule):
    """No guidance (Yang et al. 2016)."""

    def __init__(self, shape: DataShape, model: ModelOptions, review: ReviewOptions) -> None:
        super().__init__(shape, review_net(shape, model, review), model=model)
