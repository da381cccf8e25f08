"""What extractors with weights share: the device, normalisation, grids, and the identity of the weights."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xxhash
from torch import Tensor, nn
from torch.nn import functional

from datamodules.errors import DataError
from datamodules.features.device import best_device, has_bf16
from datamodules.features.extractor import Extractor
from datamodules.features.record import Features, grid_boxes


class NetworkExtractor(Extractor):
    def __init__(self, model: nn.Module, options: dict[str, Any], transform: dict[str, Any]) -> None:
        # A saved description's own transform wins over whatever the library would choose today.
        self.description = {"transform": transform} | options | {"weights_checksum": _checksum(model)}
        self.model: Any = model.eval().requires_grad_(False)

    @cached_property
    def device(self) -> torch.device:
        """The model moves on first use, so that an encoder can go to its own rank's GPU instead."""
        self.model.to(device := best_device())
        return device

    def _stacked(self, pictures: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack(pictures)).to(self.device)

    def _normalised(self, pixels: Tensor) -> Tensor:
        transform = self.description["transform"]
        mean, deviation = (torch.tensor(transform[key], device=pixels.device) for key in ("mean", "std"))
        return ((pixels / 255 - mean) / deviation).permute(0, 3, 1, 2)


class GridExtractor(NetworkExtractor):
    """Gives a grid of regions, with gradients if need be, so that a model can train it as its encoder."""

    @abstractmethod
    def _maps(self, normalised: Tensor) -> tuple[Tensor, Tensor]:
        """(images, width, rows, columns) maps, and (images, pooled width) global vectors."""

    def grid(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The same from (images, height, width, 3) bytes, in 32 bits and pooled to the grid."""
        maps, pooled = (each.float() for each in self._maps(self._normalised(pixels)))
        if grid := self.description.get("grid"):
            if grid > min(maps.shape[2:]):
                raise DataError(
                    f"--grid {grid} is finer than the {maps.shape[2]}×{maps.shape[3]} map of "
                    f"{self.description['backbone']}. Use a smaller --grid or a larger --image-size."
                )
            maps = _pooled_to(grid, maps)
        return maps, pooled

    def encode(self, pictures: Sequence[np.ndarray]) -> list[Features]:
        pixels, bf16 = self._stacked(pictures), "bf16" in self.description and has_bf16(self.device)
        with torch.inference_mode(), torch.autocast(self.device.type, torch.bfloat16, enabled=bf16):
            maps, pooled = self.grid(pixels)
        boxes = grid_boxes(*maps.shape[2:])
        regions = maps.flatten(2).transpose(1, 2).contiguous().cpu().numpy()
        try:
            return [
                Features.checked(*pair, boxes) for pair in zip(regions, pooled.cpu().numpy(), strict=True)
            ]
        except DataError as error:
            raise DataError(
                f"{self.description['backbone']}: {error}. Try --grid or another --layer."
            ) from None


def _pooled_to(grid: int, maps: Tensor) -> Tensor:
    if not (maps.requires_grad and torch.are_deterministic_algorithms_enabled()):
        return functional.adaptive_avg_pool2d(maps, grid)
    # The same as two products, because on a GPU the pooling has no deterministic gradient.
    rows, columns = (
        functional.adaptive_avg_pool1d(torch.eye(side, device=maps.device), grid) for side in maps.shape[2:]
    )
    with torch.autocast(maps.device.type, enabled=False):
        return rows.T @ maps @ columns


def _checksum(model: nn.Module) -> str:
    """Of the values alone, in no order, because libraries rename their layers."""
    arrays = (parameter.detach().contiguous().numpy() for parameter in model.parameters())
    return xxhash.xxh3_64_hexdigest(b"".join(sorted(xxhash.xxh3_64_digest(array.data) for array in arrays)))


def weights_error(options: dict[str, Any], error: Exception) -> DataError:
    reason = " ".join(str(error).split())[:300]
    if options.get("weights"):
        return DataError(f"{options['weights']} does not hold weights for {options['backbone']}: {reason}")
    return DataError(
        f"Could not fetch the weights of {options['backbone']}: {reason}\nCheck the name. If this machine "
        "has no network, download them on another into a shared HF_HOME, or use --weights."
    )
