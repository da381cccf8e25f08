"""What every extractor does, and the transform that they share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from datamodules.features.record import Features

BATCH_SIZE = 16


def resized(image: Image.Image, transform: Mapping[str, Any]) -> np.ndarray:
    """(height, width, 3) bytes. Nothing is cropped, because a caption may speak of anything in view."""
    resampling = Image.Resampling[transform["interpolation"].upper()]
    return np.asarray(image.convert("RGB").resize((transform["width"], transform["height"]), resampling))


class Extractor(ABC):
    description: dict[str, Any]  # Plain JSON, from which load_extractor builds it again.

    def extract(self, images: Sequence[Image.Image]) -> list[Features]:
        features: list[Features] = []
        for start in range(0, len(images), BATCH_SIZE):
            features += self.encode([self.resize(image) for image in images[start : start + BATCH_SIZE]])
        return features

    def resize(self, image: Image.Image) -> np.ndarray:
        return resized(image, self.description["transform"])

    @abstractmethod
    def encode(self, pictures: Sequence[np.ndarray]) -> list[Features]:
        """The features of resized pictures."""
