"""DistributedDataParallel, built on the stream that training uses."""

from pytorch_lightning.strategies import DDPStrategy
from torch import nn
from torch.nn.parallel import DistributedDataParallel


class SameStreamDDP(DDPStrategy):
    """Lightning builds it on a side stream, with which every backward pass then has to synchronise.

    That is for capturing DDP itself in a CUDA graph, and our graphs leave DDP outside.
    """

    def _setup_model(self, model: nn.Module) -> DistributedDataParallel:
        return DistributedDataParallel(model, device_ids=self.determine_ddp_device_ids(), **self._ddp_kwargs)
