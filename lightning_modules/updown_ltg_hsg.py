"""Both papers' guidance on one decoder, which neither paper tried."""

from lightning_modules.hsg import HiddenStateGuidance
from lightning_modules.ltg import LearningToGuide, guiding_network
from lightning_modules.options import DataShape, HsgOptions, LtgOptions, ModelOptions
from lightning_modules.updown import updown


class UpDownLtgHsg(HiddenStateGuidance, LearningToGuide):
    stages = ("attributes", *HiddenStateGuidance.stages)

    def __init__(self, shape: DataShape, model: ModelOptions, ltg: LtgOptions, hsg: HsgOptions) -> None:
        captioner = updown(shape, model, guiding_network(shape, ltg))
        super().__init__(shape, captioner, model=model, ltg=ltg, hsg=hsg)
