"""Up-Down+HSG and its control."""

from lightning_modules.base import CaptioningModule
from lightning_modules.blocks.captioner import Captioner
from lightning_modules.blocks.decoders import UpDownDecoder
from lightning_modules.blocks.guiding import Guide
from lightning_modules.hsg import HiddenStateGuidance
from lightning_modules.options import DataShape, HsgOptions, ModelOptions


def updown(shape: DataShape, model: ModelOptions, guide: Guide | None = None) -> Captioner:
    decoder = UpDownDecoder(
        shape.vocabulary_size,
        shape.region_width,
        shape.pooled_width,
        model.embedding,
        model.hidden,
        model.attention,
        model.dropout,
    )
    return Captioner(decoder, guide=guide)


class UpDownHsg(HiddenStateGuidance):
    def __init__(self, shape: DataShape, model: ModelOptions, hsg: HsgOptions) -> None:
        super().__init__(shape, updown(shape, model), model=model, hsg=hsg)


class UpDown(CaptioningModule):
    def __init__(self, shape: DataShape, model: ModelOptions) -> None:
        super().__init__(shape, updown(shape, model), model=model)
