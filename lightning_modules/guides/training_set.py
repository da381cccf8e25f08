"""All that a guide may learn from."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.io.progress import Progress
from datamodules.vocabulary import FIRST_WORD, References, Vocabulary
from lightning_modules.guides.cache import cached


class TrainingSet:
    """The captioned images of a dataset's training split, in the order of `Batch.positions`.

    Attributes:
        vocabulary: The model's. A guide gives `len(vocabulary)` scores for each image.
        captions: Each image's captions, as text.
        extractor: The description of what made the features, or None if they were imported.
        device: Where to do any heavy work. The tensors here are on the CPU.
    """

    def __init__(
        self,
        dataset: Dataset,
        vocabulary: Vocabulary,
        indices: Sequence[int] | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        allowed = [index for index in dataset.indices("train") if dataset.images[index].captions]
        self._dataset, self._indices = dataset, allowed if indices is None else list(map(int, indices))
        if not self._indices or not set(self._indices) <= set(allowed):
            raise DataError(f"Guides need captioned training images, and only those, from {dataset.path}.")
        self.vocabulary, self.extractor = vocabulary, dataset.manifest.extractor
        self.device = torch.device(device)
        self.captions = [dataset.images[index].captions for index in self._indices]

    def __len__(self) -> int:
        return len(self.captions)

    @cached_property
    def pooled(self) -> Tensor:
        """Each image's global vector, (images, width), in half precision."""

        def read() -> dict[str, Tensor]:
            vectors = np.empty((len(self), self._dataset.manifest.pooled_width), np.float16)
            with Progress("Reading the training images for the guides", len(self)) as progress:
                for row, index in enumerate(self._indices):
                    vectors[row] = self._dataset.features(index).pooled
                    progress.advance(1)
            return {"pooled": torch.from_numpy(vectors)}

        return cached(read, "pooled", self._dataset.manifest.fingerprint, self._indices)["pooled"]

    @cached_property
    def owners(self) -> Tensor:
        """Which image each caption describes, (captions,)."""
        return torch.repeat_interleave(torch.tensor([len(own) for own in self.captions]))

    @cached_property
    def identities(self) -> Tensor:
        """(2, images): a digest of the pixels, and one of the name and captions. Copies share either."""
        digests = np.stack([self._dataset.pictures, self._dataset.descriptions])[:, self._indices]
        return torch.from_numpy(digests.view(np.int64))

    def tokens(self) -> References:
        """The captions' token ids."""
        images = (self._dataset.images[index] for index in self._indices)
        return self.vocabulary.encode_images(images)

    @cached_property
    def caption_words(self) -> sparse.csr_array:
        """(captions, vocabulary): 1 where a caption has a word."""
        encoded = self.tokens()
        caption = np.repeat(np.arange(len(encoded.caption_lengths)), encoded.caption_lengths)
        known = (encoded.words >= FIRST_WORD) & (encoded.words < len(self.vocabulary))
        places, shape = (caption[known], encoded.words[known]), (len(self.owners), len(self.vocabulary))
        return sparse.csr_array((np.ones(known.sum(), np.float32), places), shape).sign()

    @cached_property
    def image_words(self) -> sparse.csr_array:
        """(images, vocabulary): the share of an image's captions that have a word."""
        owners = self.owners.numpy()
        shares = (1 / np.bincount(owners))[owners].astype(np.float32)
        return sparse.csr_array((shares, (owners, np.arange(len(owners))))) @ self.caption_words

    @cached_property
    def usual_share(self) -> Tensor:
        """(vocabulary,): the share of all captions that have a word."""
        return torch.from_numpy(self.caption_words.sum(axis=0) / len(self.owners)).float()
