"""The pictures that a model was trained on, which must never be those that it is scored on."""

import base64
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.origin import Origin
from datamodules.store.index import DIGEST

log = logging.getLogger(__name__)


class Overlap(NamedTuple):
    """The indices of those held-out images that a model has seen in training."""

    leaked: list[int]
    # The dataset's own training split has these too. Everyone who trains on it sees them, so they are kept.
    copies: list[int]


class TrainedPictures:
    """Knows an image by any of its picture, its features, and its name together with its captions."""

    def __init__(self, digests: Iterable[np.ndarray] = ()) -> None:
        self.digests = np.unique(np.concatenate([np.empty(0, DIGEST), *digests]))

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        training = [index for index in dataset.indices("train") if dataset.images[index].captions]
        return cls(digests[training] for digests in _marks(dataset))

    @classmethod
    def from_text(cls, text: str | None) -> Self:
        return cls([np.frombuffer(base64.b64decode(text or "", validate=True), DIGEST)])

    @classmethod
    def recalled(cls, origin: Origin, *places: Path) -> Self:
        """An older model names only its dataset, which is looked for in `places` and where it was."""
        if origin.trained_on is not None:
            return cls.from_text(origin.trained_on)
        for place in (*places, Path(origin.path)):
            with suppress(DataError, OSError):
                if (dataset := Dataset(place)).manifest.fingerprint == origin.fingerprint:
                    return cls.of(dataset)
        log.warning(
            "This model is from an earlier guidecap, which did not record its training images, and its "
            "dataset is %s. guidecap therefore cannot check that the scored images were held out, so check "
            "that yourself.",
            f"no longer at {origin.path}" if origin.path else "unknown",
        )
        return cls()

    def to_text(self) -> str:
        """As a checkpoint and an export keep them."""
        return base64.b64encode(self.digests.tobytes()).decode()

    def __or__(self, other: "TrainedPictures") -> "TrainedPictures":
        return TrainedPictures([self.digests, other.digests])

    def among(self, dataset: Dataset, indices: Sequence[int]) -> list[int]:
        at = np.array(indices, np.int64)
        seen = np.isin([digests[at] for digests in _marks(dataset)], self.digests).any(axis=0)
        return at[seen].tolist()

    def overlap(self, dataset: Dataset, held_out: Sequence[int]) -> Overlap:
        if not (seen := self.among(dataset, held_out)):
            return Overlap([], [])
        training = [index for index in dataset.indices("train") if dataset.images[index].captions]
        trained_on_it = len(self.among(dataset, training)) == len(training)
        copies = self.of(dataset).among(dataset, seen) if trained_on_it else []
        return Overlap(sorted({*seen} - {*copies}), copies)


def _marks(dataset: Dataset) -> tuple[np.ndarray, ...]:
    return dataset.pictures, dataset.checksums, dataset.descriptions
