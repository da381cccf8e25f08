"""What a guide is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.batch import Images
from lightning_modules.guides.training_set import TrainingSet

SMOOTHING = 0.01


class WordGuide(nn.Module, ABC):
    """Scores every word of the vocabulary for an image. It is fitted once, and training never changes it.

    Its constructor takes the arguments that `guides=[NAME: {…}]` gives it.
    """

    @abstractmethod
    def fit(self, train: TrainingSet) -> None:
        """Works out all that `forward` needs and keeps it by `register_buffer`, so that checkpoints hold it.

        Args:
            train: The training split, and nothing of the other splits.
        """

    @abstractmethod
    def forward(self, images: Images, positions: Tensor | None = None) -> Tensor:
        """Gives (images, vocabulary) scores of a few units at most, with 0 for "no opinion".

        Args:
            images: The features as they are stored, in half precision.
            positions: In training, each image's place in the `TrainingSet`. Otherwise None.
        """

    def _load_from_state_dict(self, state_dict: Mapping[str, Tensor], prefix: str, *others: Any) -> None:
        """A guide's buffers take their names and sizes from the data, which a loaded model does not have."""
        for key, saved in state_dict.items():
            name = key.removeprefix(prefix)
            if key.startswith(prefix) and "." not in name and name not in self._parameters:
                own = self._buffers.get(name)
                if (
                    own is None or own.shape != saved.shape
                ):  # Otherwise in place, where a CUDA graph reads it.
                    self.register_buffer(
                        name, torch.empty_like(saved, device="cpu" if own is None else own.device)
                    )
        super()._load_from_state_dict(state_dict, prefix, *others)


def log_ratio(share: Tensor, usual_share: Tensor) -> Tensor:
    """How much likelier each word is to be in this image's captions than in any caption."""
    return ((share + SMOOTHING) / (usual_share + SMOOTHING)).log()
