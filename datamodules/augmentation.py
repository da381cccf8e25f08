"""Random changes to training images, by torchvision, as a function of the seed and the step."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from caption_metrics.importing import import_named
from datamodules.errors import DataError

# Both are mild, and hues are left alone, because a caption may speak of anything in view and of its colour.
BUILT_IN: dict[str, tuple[str, dict[str, Any]]] = {
    "crop": ("RandomResizedCrop", {"scale": (0.75, 1.0)}),
    "jitter": ("ColorJitter", {"brightness": 0.2, "contrast": 0.2, "saturation": 0.1}),
    "flip": ("RandomHorizontalFlip", {}),
}


class Augmentation:
    """Applies transforms in turn. Each takes and gives a (3, height, width) tensor of bytes.

    Args:
        named: Each transform's name, which is one of `BUILT_IN` or `module:Class`, and its arguments.
        size: The images' height and width.
    """

    def __init__(self, named: Iterable[tuple[str, Mapping[str, Any]]], size: tuple[int, int]) -> None:
        self.transforms = [_tried(name, arguments, size) for name, arguments in named]

    def __call__(self, pixels: np.ndarray, *place: int) -> np.ndarray:
        """(height, width, 3) bytes. They depend on `place` alone, and not on the process or the batch."""
        image = torch.from_numpy(pixels).permute(2, 0, 1)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(np.random.SeedSequence(place).generate_state(1)[0]))
            for transform in self.transforms:
                image = transform(image)
        return image.permute(1, 2, 0).numpy()


def _tried(name: str, arguments: Mapping[str, Any], size: tuple[int, int]) -> Callable[[Tensor], Tensor]:
    place, usual = name, dict[str, Any]()
    if name in BUILT_IN:
        kind, usual = BUILT_IN[name]
        place, usual = f"torchvision.transforms.v2:{kind}", usual | ({"size": size} if name == "crop" else {})
    build, probe = import_named(place, "augment", error=DataError), torch.zeros(3, *size, dtype=torch.uint8)
    try:
        with torch.random.fork_rng(devices=[]):
            transform = build(**usual | dict(arguments))
            result = transform(probe)
    except Exception as error:  # A stranger's class may fail in any way.
        raise DataError(f"augment: {name} cannot be used: {error}") from error
    if not (isinstance(result, Tensor) and (result.shape, result.dtype) == (probe.shape, probe.dtype)):
        raise DataError(f"augment: {name} must give a uint8 tensor of shape {tuple(probe.shape)}.")
    return transform
