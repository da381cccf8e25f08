"""Features with no weights: patches of the picture itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from datamodules.features.extractor import Extractor
from datamodules.features.record import Features, grid_boxes

PATCH = 8
THUMBNAIL = 12


class PixelExtractor(Extractor):
    def __init__(self, options: dict[str, Any]) -> None:
        self.grid = options.get("grid") or 4
        transform = {"width": self.grid * PATCH, "height": self.grid * PATCH, "interpolation": "box"}
        self.description = options | {"grid": self.grid, "transform": transform}

    def encode(self, pictures: Sequence[np.ndarray]) -> list[Features]:
        return [self._features(picture) for picture in pictures]

    def _features(self, picture: np.ndarray) -> Features:
        patches = picture.reshape(self.grid, PATCH, self.grid, PATCH, 3).swapaxes(1, 2)
        thumbnail = np.asarray(Image.fromarray(picture).resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BOX))
        return Features.checked(
            regions=patches.reshape(self.grid**2, -1) / 127.5 - 1,
            pooled=thumbnail.ravel() / 127.5 - 1,
            boxes=grid_boxes(self.grid, self.grid),
        )
