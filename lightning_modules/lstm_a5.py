"""LSTM-A5 (Yao et al. 2016), a control of the LTG paper."""

from lightning_modules.blocks.captioner import Captioner
from lightning_modules.blocks.decoders import ImageFirstDecoder
from lightning_modules.blocks.guiding import Guide
from lightning_modules.ltg import WithAttributes, frequent_words
from lightning_modules.options import DataShape, LtgOptions, ModelOptions


class LstmA5(WithAttributes):
    """The image is the first input, and the attributes are added to every word."""

    def __init__(self, shape: DataShape, model: ModelOptions, ltg: LtgOptions) -> None:
        decoder = ImageFirstDecoder(
            shape.vocabulary_size, shape.pooled_width, model.embedding, model.hidden, model.dropout
        )
        captioner = Captioner(decoder, guide=Guide(frequent_words(shape, ltg)))
        super().__init__(shape, captioner, model=model, ltg=ltg)
