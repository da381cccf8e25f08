"""FC+HSG and its control."""

from lightning_modules.base import CaptioningModule
from lightning_modules.blocks.captioner import Captioner
from lightning_modules.blocks.decoders import FcDecoder
from lightning_modules.hsg import HiddenStateGuidance
from lightning_modules.options import DataShape, HsgOptions, ModelOptions


def fc(shape: DataShape, model: ModelOptions) -> Captioner:
    return Captioner(
        FcDecoder(shape.vocabulary_size, shape.pooled_width, model.embedding, model.hidden, model.dropout)
    )


class FcHsg(HiddenStateGuidance):
    def __init__(self, shape: DataShape, model: ModelOptions, hsg: HsgOptions) -> None:
        super().__init__(shape, fc(shape, model), model=model, hsg=hsg)


class Fc(CaptioningModule):
    def __init__(self, shape: DataShape, model: ModelOptions) -> None:
        super().__init__(shape, fc(shape, model), model=model)
