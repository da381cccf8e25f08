"""Random numbers that depend only on where training is."""

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from datamodules.batch import Batch


class StepSeeds(Callback):
    """Seeds dropout and sampling afresh for each batch and rank, so a checkpoint needs no random state."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int
    ) -> None:
        place = [self.seed, trainer.global_step, batch_idx, trainer.global_rank]
        seed = int(np.random.SeedSequence(place).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if pl_module.device.type != "cpu":
            torch.get_device_module(pl_module.device).manual_seed(seed)
