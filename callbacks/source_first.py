"""Makes the model that a run started from the first that its captioner has to beat."""

from collections.abc import Mapping

from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor


class SourceFirst(Callback):
    """The validation before the first step sees the source's `weights`, and training goes on from its own.

    They differ once an earlier stage has retrained what the captioner reads, such as its attributes.
    """

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self.weights = weights

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:  # Not in `on_sanity_check_start`, which WeightAverage would undo.
            self._swap(pl_module)

    def on_sanity_check_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._swap(pl_module)

    def _swap(self, module: LightningModule) -> None:
        own = {name: each.clone() for name, each in module.state_dict().items() if name in self.weights}
        module.load_state_dict(self.weights, strict=False)
        self.weights = own
