"""The callback that has a GPU replay each training step, and each validation batch's search."""

import logging

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from lightning_modules.base import CaptioningModule
from lightning_modules.decoding.search import Search
from lightning_modules.replayed import ReplayedSearch, ReplayedStep

log = logging.getLogger(__name__)


class CudaGraphs(Callback):
    """A graph holds the addresses of the weights, so it lasts for one `fit`."""

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, CaptioningModule)
        if pl_module.trains_from_pixels:  # An encoder's kernels are large, so replaying them saves little.
            return
        if pl_module.device.type == "cpu" and trainer.is_global_zero:
            log.warning(
                "cuda_graphs: there is no GPU, so batches are padded to fixed shapes but no graphs are used."
            )
        data, scaler = pl_module.data, getattr(trainer.precision_plugin, "scaler", None)
        counts = data.references("train").captions_per_image.tolist()
        self.step = step = ReplayedStep(pl_module, data.dataset.manifest.max_regions, counts)
        share = torch.tensor(1 / trainer.accumulate_grad_batches, device=pl_module.device)
        pl_module.replayed_step = lambda batch: step(batch, scaler and scaler.scale(share))
        pl_module.replayed_search = ReplayedSearch([pl_module], Search())

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if pl_module.replayed_step:
            self.step.graphed.check_again()  # A method's own loss may change with the epoch.

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        assert isinstance(pl_module, CaptioningModule)
        pl_module.replayed_step = pl_module.replayed_search = None
        vars(self).pop("step", None)
