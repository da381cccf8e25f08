"""Stored half-precision features to model inputs."""

import torch
from torch import Tensor, nn

from datamodules.batch import Images


class Standardiser(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, vectors: Tensor) -> None:
        deviation, mean = torch.std_mean(vectors.float(), dim=0, correction=0)
        self.mean.copy_(mean)
        # The floor keeps a channel that is all but constant in training from exploding on a new image.
        self.scale.copy_(1 / deviation.clamp(min=max(0.1 * deviation.mean().item(), 1e-6)))

    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean).mul_(self.scale)


class FeatureScaler(nn.Module):
    """Widens features to the model's precision. Once fitted, it also standardises each channel."""

    fitted: Tensor

    def __init__(self, region_width: int, pooled_width: int) -> None:
        super().__init__()
        self.regions, self.pooled = Standardiser(region_width), Standardiser(pooled_width)
        self.register_buffer("fitted", torch.tensor(False))

    def fit(self, images: Images) -> None:
        self.regions.fit(images.regions[images.mask])
        self.pooled.fit(images.pooled)
        self.fitted.fill_(True)

    def forward(self, images: Images) -> Images:
        return images._replace(regions=self.regions(images.regions), pooled=self.pooled(images.pooled))
