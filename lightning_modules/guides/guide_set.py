"""The guides of one model."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from caption_metrics.importing import import_named
from datamodules.batch import Images
from lightning_modules.catalogue import GUIDES
from lightning_modules.guides.guide import WordGuide
from lightning_modules.guides.retrieval import CaptionStore
from lightning_modules.guides.training_set import TrainingSet
from lightning_modules.options import Named, name_and_arguments


class GuideSet(nn.Module):
    """Makes guides from the entries of `guides=[…]`, fits them, and adds their scores to a batch's images."""

    def __init__(self, named: Sequence[Named] = ()) -> None:
        super().__init__()
        self.named = list(named)
        self.fitted_to: str | None = None  # the dataset's fingerprint
        for name, arguments in map(name_and_arguments, named):
            if (key := name.rpartition(":")[2].lower()) in self.by_name:
                raise ValueError(f"guides has {key} twice")
            self.add_module(key, _build(name, arguments))

    def __len__(self) -> int:
        return len(self.named)

    @property
    def by_name(self) -> dict[str, WordGuide]:
        return {name: guide for name, guide in self.named_children() if isinstance(guide, WordGuide)}

    @property
    def stores(self) -> dict[str, CaptionStore]:
        """Those that hold training captions."""
        return {name: guide for name, guide in self.by_name.items() if isinstance(guide, CaptionStore)}

    @torch.no_grad()
    def fit(self, train: TrainingSet) -> None:
        for guide in self.by_name.values():
            guide.fit(train)

    @torch.no_grad()
    def forward(self, images: Images, positions: Tensor | None = None) -> Images:
        if not self.named:
            return images
        with torch.autocast(images.pooled.device.type, enabled=False):  # bf16 would reorder the neighbours.
            scores = [guide(images, positions) for guide in self.by_name.values()]
        return images._replace(guides=torch.stack(scores, dim=1))


def _build(name: str, arguments: dict) -> WordGuide:
    kind = import_named(GUIDES.get(name, name), "guides")
    if not (isinstance(kind, type) and issubclass(kind, WordGuide)):
        raise ValueError(f"guides: {name} is not a subclass of WordGuide")
    try:
        return kind(**arguments or {})
    except (TypeError, ValueError) as error:
        raise ValueError(f"guides: {name} cannot be made: {error}") from error
