"""Guides that look up training captions, and score a word by how many of those found have it."""

import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize

from datamodules.batch import Images
from datamodules.io.progress import Progress
from lightning_modules.guides.cache import cached
from lightning_modules.guides.guide import WordGuide, log_ratio
from lightning_modules.guides.text_tower import TextTower
from lightning_modules.guides.training_set import TrainingSet

SHARPNESS = 15  # Entries are weighted by softmax(15 × cosine).
COPY = 0.95  # From this cosine between centred vectors, two images count as the same picture.
LEFT_OUT = -100.0  # Finite, so that an image with nothing else to retrieve gets no NaN.
QUERIES_AT_A_TIME, KEYS_AT_A_TIME = 128, 2**14


class CaptionStore(WordGuide):
    """Entries of training captions, each belonging to one training image. No image retrieves its own.

    The entries' words are a sparse matrix in CSR form, and the search is exact.
    """

    mean: Tensor  # of the training images' global vectors
    images: Tensor  # (training images, pooled width), centred unit vectors
    owners: Tensor  # (entries,) each one's image
    starts: Tensor  # (entries + 1,) where each one's words begin
    words: Tensor
    shares: Tensor  # beside each of `words`, the share of the entry's captions that have it
    offsets: Tensor  # 0, 1, … up to the most words in one entry
    usual_share: Tensor  # (vocabulary,)
    texts: Tensor  # each entry's captions, as the bytes of JSON
    nearest_cosines: Tensor  # (training images, count), which a checkpoint leaves out
    nearest_entries: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        if not isinstance(count, int) or count < 1:
            raise ValueError(f"count must be a whole number from 1, not {count!r}")
        self.count, self.searched = count, False

    @abstractmethod
    def stock(self, train: TrainingSet) -> None:
        """Makes the entries and `keep`s them. Called again, it swaps in another dataset's."""

    @abstractmethod
    def cosines(self, pooled: Tensor, to_images: Tensor) -> Tensor:
        """(images, entries), given the images' cosines to the training images."""

    def keep(
        self, train: TrainingSet, owners: Tensor, words: sparse.csr_array, texts: Sequence[Sequence[str]]
    ) -> None:
        self.searched = False
        self.register_buffer("mean", train.pooled.mean(dim=0, dtype=torch.float32))
        self.register_buffer("images", centred(train.pooled, self.mean))
        self.register_buffer("owners", owners)
        self.register_buffer("starts", torch.from_numpy(words.indptr).long())
        self.register_buffer("words", torch.from_numpy(words.indices).int())
        self.register_buffer("shares", torch.from_numpy(words.data))
        self.register_buffer("offsets", torch.arange(int(self.starts.diff().max())))
        text = bytearray(json.dumps(texts).encode())
        self.register_buffer("texts", torch.frombuffer(text, dtype=torch.uint8))

    def fit(self, train: TrainingSet) -> None:
        self.stock(train)
        # It stays when the store is swapped, because the gates correct what the decoder learnt to expect.
        self.register_buffer("usual_share", train.usual_share)
        searched = {name: each for name, each in self.state_dict().items() if each.is_floating_point()}
        del searched["shares"], searched["usual_share"]  # So that every vocabulary shares one search.
        inputs = type(self).__name__, self.count, COPY, searched, self.owners, train.identities
        for name, found in cached(lambda: self._search_all(train), "nearest", *inputs).items():
            self.register_buffer(name, found, persistent=False)
        self.searched = True

    def forward(self, images: Images, positions: Tensor | None = None) -> Tensor:
        if positions is None or not self.searched:
            cosines, entries = self.search(images.pooled)
        else:
            cosines, entries = self.nearest_cosines[positions], self.nearest_entries[positions]
        weights = (SHARPNESS * cosines).softmax(dim=1)
        places = self.starts[entries][..., None] + self.offsets  # (images, count, words)
        inside = places < self.starts[entries + 1][..., None]
        places = places * inside
        found = (weights[..., None] * self.shares[places] * inside).flatten(1)
        share = found.new_zeros(len(found), len(self.usual_share))
        share.scatter_add_(1, self.words[places].flatten(1).long(), found)
        return log_ratio(share, self.usual_share) * (cosines[:, :1] > LEFT_OUT)

    def search(self, pooled: Tensor, known_copies: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The cosines and the places of the nearest entries, without those of the images' own copies."""
        to_images = products(normalize(pooled.to(self.mean.dtype) - self.mean), self.images)
        copies = to_images >= COPY if known_copies is None else (to_images >= COPY) | known_copies
        cosines = self.cosines(pooled, to_images).masked_fill_(copies[:, self.owners], LEFT_OUT)
        nearest = cosines.topk(min(self.count, len(self.owners)))
        return nearest.values, nearest.indices

    def retrieved(self, images: Images, count: int) -> list[list[str]]:
        """For each image, the first caption of each of its `count` nearest entries."""
        texts = json.loads(self.texts.cpu().numpy().tobytes())
        return [
            [texts[entry][0] for cosine, entry in zip(*row, strict=True) if cosine > LEFT_OUT][:count]
            for row in zip(*(part.tolist() for part in self.search(images.pooled)), strict=True)
        ]

    def _load_from_state_dict(self, state_dict: Mapping[str, Tensor], prefix: str, *others: Any) -> None:
        if self.searched and (loaded := state_dict.get(f"{prefix}images")) is not None:
            self.searched = loaded.cpu().equal(self.images.cpu())  # Or the places found are another store's.
        super()._load_from_state_dict(state_dict, prefix, *others)

    def _search_all(self, train: TrainingSet) -> dict[str, Tensor]:
        device, found = train.device, []
        pooled, identities = train.pooled.to(device), train.identities.to(device)
        self.to(device)
        with Progress("Finding the training images' neighbours", len(train)) as progress:
            for rows in torch.arange(len(train), device=device).split(QUERIES_AT_A_TIME):
                copies = (identities[:, rows, None] == identities[:, None]).any(dim=0)
                found.append(self.search(pooled[rows], copies))
                progress.advance(len(rows))
        self.cpu()
        cosines, entries = map(torch.cat, zip(*found, strict=True))
        return {"nearest_cosines": cosines, "nearest_entries": entries}


class Neighbours(CaptionStore):
    """The captions of the `count` training images that look most alike. It works on any features."""

    def __init__(self, count: int = 16) -> None:
        super().__init__(count)

    def stock(self, train: TrainingSet) -> None:
        self.keep(train, torch.arange(len(train)), train.image_words, train.captions)

    def cosines(self, pooled: Tensor, to_images: Tensor) -> Tensor:
        return to_images


class Retrieved(CaptionStore):
    """The `count` training captions that fit the image best, by the text tower, which `Words` describes."""

    projection: Tensor
    embedding_mean: Tensor  # of the training images
    captions: Tensor  # (captions, embedding width), centred unit vectors

    def __init__(self, count: int = 32, text_tower: str | None = None) -> None:
        super().__init__(count)
        self.text_tower = text_tower

    def stock(self, train: TrainingSet) -> None:
        tower, texts = TextTower(train, self.text_tower), [text for own in train.captions for text in own]
        self.register_buffer("projection", tower.image_projection)
        self.register_buffer("embedding_mean", self._embed(train.pooled).mean(dim=0))
        captions = tower.embed(texts)
        total = sum(part.float().sum(dim=0) for part in captions.split(KEYS_AT_A_TIME))
        for part in captions.split(KEYS_AT_A_TIME):  # In place, as COCO's are most of a gigabyte.
            part.copy_(normalize(part - total / len(texts)))
        self.register_buffer("captions", captions)
        self.keep(train, train.owners, train.caption_words, [[text] for text in texts])

    def cosines(self, pooled: Tensor, to_images: Tensor) -> Tensor:
        return products(normalize(self._embed(pooled) - self.embedding_mean), self.captions)

    def _embed(self, pooled: Tensor) -> Tensor:
        return normalize(pooled.to(self.projection.dtype) @ self.projection)


def centred(vectors: Tensor, mean: Tensor) -> Tensor:
    return torch.cat([normalize(part - mean).half() for part in vectors.split(KEYS_AT_A_TIME)])


def products(queries: Tensor, keys: Tensor) -> Tensor:
    """(queries, keys). The keys are kept in half precision, and widened a part at a time."""
    return torch.cat([queries @ part.to(queries.dtype).T for part in keys.split(KEYS_AT_A_TIME)], dim=1)
