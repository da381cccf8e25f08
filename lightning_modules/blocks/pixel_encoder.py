"""The backbone that made a dataset's features, as a part of the model."""

from collections.abc import Iterable
from functools import partial
from itertools import dropwhile
from statistics import median
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from datamodules.features.extractors import load_extractor
from datamodules.features.network import GridExtractor


class PixelEncoder(nn.Module):
    """Until it is trained, it gives the stored features.

    It always runs in eval mode. So batch norm keeps its statistics, and an image's features depend on
    neither its batch nor the number of ranks.
    """

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):  # The libraries draw weights before they load them.
            extractor = load_extractor(description)
        assert isinstance(extractor, GridExtractor)
        self.extractor, self.network = extractor, extractor.model.requires_grad_(True)
        # A network with no list of blocks, such as Inception, has them as its children.
        self.blocks = _blocks_in(self.network) or list(filter(_has_layers, self.network.children()))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The regions and the global vectors of (images, height, width, 3) bytes."""
        self.network.eval()
        maps, pooled = self.extractor.grid(pixels)
        return _rounded(maps.flatten(2).transpose(1, 2).contiguous()), _rounded(pooled)

    def last_weights(self, blocks: int | Literal["all"]) -> list[str]:
        """The names of the weights of the last `blocks`, and of what follows them, such as a final norm."""
        weights = list(self.parameters())  # in the order of the layers
        if blocks != "all":
            if not 0 < blocks <= len(self.blocks):
                backbone = self.extractor.description["backbone"]
                raise ValueError(f"can be at most {len(self.blocks)} for {backbone}, or all, not {blocks}")
            first = next(self.blocks[-blocks].parameters())
            weights = list(dropwhile(lambda each: each is not first, weights))
        chosen = set(weights)
        return [name for name, each in self.named_parameters(remove_duplicate=False) if each in chosen]

    def usual_rate(self, names: Iterable[str]) -> float:
        """Adam's steps do not grow with the weights, whose size is 0.02 in one ResNet and 0.2 in another."""
        sizes = (each.detach().std().item() for each in map(self.get_parameter, names) if each.dim() > 1)
        return float(f"{median(filter(None, sizes)) / 1000:.0e}")  # One digit, the same on any machine.

    def checkpoint_blocks(self) -> None:
        """Has each block compute its activations again in the backward pass, instead of keeping them."""
        for block in self.blocks:
            vars(block)["forward"] = partial(checkpoint, type(block).forward, block, use_reentrant=False)


def _rounded(values: Tensor) -> Tensor:
    """To half precision, as stored features are. The gradient is not rounded, or it would underflow."""
    return values + (values.half().float() - values).detach()


def _blocks_in(module: nn.Module) -> list[nn.Module]:
    """The members of its innermost lists that are made of several layers: residual or Transformer blocks."""
    is_list = isinstance(module, nn.Sequential | nn.ModuleList)
    return [
        block
        for child in module.children()
        for block in _blocks_in(child) or ([child] if is_list and _has_layers(child) else [])
    ]


def _has_layers(module: nn.Module) -> bool:
    return len({name.rpartition(".")[0] for name, _ in module.named_parameters()}) > 1
