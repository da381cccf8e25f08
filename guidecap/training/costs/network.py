"""One network on one dataset, measured once for all the runs that differ only in how they train it."""

from functools import cached_property

from datamodules.karpathy import KarpathyDataModule
from guidecap.config.methods import build_module
from guidecap.training.costs.hollow import HollowWeights
from guidecap.training.costs.memory import Activations, activations
from guidecap.training.costs.sizes import StageSizes, bytes_of, stage_sizes
from guidecap.training.costs.timing import Pace, pace
from guidecap.training.encoder import check_encoder
from guidecap.training.plan import Plan
from lightning_modules.base import CaptioningModule
from lightning_modules.guides.training_set import TrainingSet
from lightning_modules.options import DataShape

IMAGES_FOR_GUIDES = 256


class Network:
    """It keeps the figures and not the modules, of which a study may have many."""

    def __init__(self, plan: Plan, with_activations: bool) -> None:
        self.plan, config, data = plan, plan.config, plan.data
        check_encoder(config, data.dataset)  # The plan may have been made for another run.
        with HollowWeights():
            module = build_module(config, DataShape.of(data))
        plan.equip(module)
        if plan.teaching:
            data.teach({}, None)  # Networks share their data.
        module.stores_untrained = False
        module.remember_pictures(plan.pictures)
        unfitted = self._fit_guides(module) if module.guides else 0
        self.sizes: dict[str, StageSizes] = {
            stage: stage_sizes(module, config, stage, unfitted) for stage in plan.stages
        }
        self.activations = {
            stage: activations(module, self.data_in(stage), config, stage)
            if with_activations
            else Activations()
            for stage in plan.stages
        }

    def data_in(self, stage: str) -> KarpathyDataModule:
        """A human's caption stands in for a teacher's, which take long to write."""
        data = self.plan.data
        if teaching := self.plan.teaching:
            caption = data.dataset.images[data.indices("train")[0]].captions[0]
            teaching.serve(data, stage, dict.fromkeys(teaching.to_label, [caption] * teaching.hsg.labels))
        return data

    @cached_property
    def paces(self) -> dict[str, Pace]:
        if self.plan.teaching:
            self.plan.data.teach({}, None)  # Guides are fitted to human captions alone.
        module = self.plan.build_module()
        return {stage: pace(self.plan, module, stage) for stage in self.plan.stages}

    def _fit_guides(self, module: CaptioningModule) -> int:
        """To a few images, as all may take hours. Gives the bytes that the others would add."""
        data, sizes = self.plan.data, []
        indices = data.indices("train")
        counts = [IMAGES_FOR_GUIDES // 2, IMAGES_FOR_GUIDES] if indices[IMAGES_FOR_GUIDES:] else [None]
        for count in counts:
            module.guides.fit(
                TrainingSet(data.dataset, data.vocabulary, indices[:count], self.plan.devices.own)
            )
            sizes.append(bytes_of(module.guides.state_dict().values()))
        return (sizes[-1] - sizes[0]) * len(indices[IMAGES_FOR_GUIDES:]) // (IMAGES_FOR_GUIDES // 2)
