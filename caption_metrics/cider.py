"""CIDEr-D (Vedantam et al. 2015) on batches of token ids, for use as a training reward.

Every n-gram of the references gets an exact number: its rank among the pairs (number of its first
n - 1 words, last word). Scoring is then a few binary searches, with shapes that never depend on
the data, so a GPU does not have to wait for the host.
"""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

ORDERS = 4
LENGTH_SIGMA = 6.0
SCALE = 10.0
_LAST_KEY = np.iinfo(np.int64).max  # Ends each sorted table, so that every search lands inside it.

Ids = TypeVar("Ids", np.ndarray, Tensor)


class CiderD(nn.Module):
    """Scores captions against the references of a fixed corpus, which also gives the document frequencies.

    `words` holds the token ids of all references, image after image. Ids have no special meanings:
    to have the end token count, append it to references and candidates alike.
    """

    def __init__(
        self, words: np.ndarray, caption_lengths: np.ndarray, captions_per_image: np.ndarray
    ) -> None:
        super().__init__()
        words = np.asarray(words, np.int64)
        corpus = _Corpus(np.asarray(caption_lengths, np.int64), np.asarray(captions_per_image, np.int64))
        if len(words) != corpus.lengths.sum() or len(corpus.lengths) != corpus.references.sum():
            raise ValueError("The words, caption lengths and captions per image do not add up.")
        if not len(corpus.references) or corpus.references.min() < 1 or words.min(initial=0) < 0:
            raise ValueError("Every image needs a reference, and token ids must not be negative.")
        self.unseen_word = int(words.max(initial=0)) + 1

        captions = np.repeat(np.arange(len(corpus.lengths)), corpus.lengths)
        starts = np.arange(len(words))
        ngrams = np.zeros_like(words)
        caption_ends = corpus.lengths.cumsum()
        self.tables = nn.ModuleList()
        for last in range(ORDERS):
            fits = starts + last < caption_ends[captions]
            starts, captions = starts[fits], captions[fits]
            keys, ngrams = _distinct_and_ranks(self._key(ngrams[fits], words[starts + last]))
            self.tables.append(_NgramTable(keys, ngrams, captions, corpus))

    def forward(self, tokens: Tensor, lengths: Tensor, images: Tensor) -> Tensor:
        """Tokens (images, samples, time) with lengths (images, samples) -> scores (images, samples)."""
        # Captions go in the last dimension, where the short sums below vectorise: (time, captions).
        shape = lengths.shape
        tokens, lengths = tokens.flatten(0, 1).T.contiguous(), lengths.flatten()
        images = images.long()[:, None].expand(shape).flatten()
        inside = torch.arange(len(tokens), device=tokens.device)[:, None] < lengths
        words = torch.where(inside, tokens.clamp(max=self.unseen_word), self.unseen_word)
        bigrams = (lengths - 1).clamp(min=0).float()  # The official code's measure of length.
        # Raw ids here, because two different unseen words are not a repetition.
        same_ngram = ((tokens[:, None] == tokens) & inside).float()  # (time, time, captions)

        ngrams, may_match = torch.zeros_like(words), inside
        score = torch.zeros_like(bigrams)
        for last, table in enumerate(self.tables):
            assert isinstance(table, _NgramTable)
            ngrams = table.number(self._key(ngrams, words[last:]))
            counts = same_ngram.sum(1) * inside[last:]
            similarity, matched = table.similarity(ngrams, counts, may_match, bigrams, images)
            score = score + similarity
            # A longer n-gram is two overlapping shorter ones.
            same_ngram = same_ngram[:-1, :-1] * same_ngram[1:, 1:]
            ngrams, may_match = ngrams[:-1], matched[:-1] & matched[1:]
        return score.view(shape) * (SCALE / ORDERS)

    def _key(self, prefixes: Ids, last_words: Ids) -> Ids:
        return prefixes * (self.unseen_word + 1) + last_words


@dataclass
class _Corpus:
    lengths: np.ndarray  # (captions,)
    references: np.ndarray  # (images,)


class _NgramTable(nn.Module):
    """The n-grams of one order, and one entry for each n-gram of each reference.

    Entries are sorted by image, then n-gram, so the references that share an n-gram are neighbours.
    """

    keys: Tensor
    squared_idf: Tensor
    entry_keys: Tensor
    entry_counts: Tensor
    entry_weights: Tensor
    entry_bigrams: Tensor

    def __init__(self, keys: np.ndarray, ngrams: np.ndarray, captions: np.ndarray, corpus: _Corpus) -> None:
        super().__init__()
        self.unseen = len(keys)
        image_of = np.repeat(np.arange(len(corpus.references)), corpus.references)
        first_caption = corpus.references.cumsum() - corpus.references
        most = int(corpus.references.max())

        # One sort of (image, n-gram, which of the image's references) both counts and orders the entries.
        images = image_of[captions]
        triples = (images * (self.unseen + 1) + ngrams) * most + captions - first_caption[images]
        triples, counts = np.unique(triples, return_counts=True)
        entry_keys, captions = np.divmod(triples, most)
        images, ngrams = np.divmod(entry_keys, self.unseen + 1)
        captions += first_caption[images]

        firsts = np.flatnonzero(np.diff(entry_keys, prepend=-1))
        self.window = int(np.diff(firsts, append=len(entry_keys)).max(initial=1))
        frequencies = np.bincount(ngrams[firsts], minlength=self.unseen + 1)
        squared_idf = np.log(len(corpus.references) / frequencies.clip(min=1)) ** 2
        norms = np.sqrt(np.bincount(captions, counts**2 * squared_idf[ngrams], minlength=len(image_of)))
        caption_weights = 1 / (np.where(norms > 0, norms, 1) * corpus.references[image_of])
        bigrams = (corpus.lengths - 1).clip(min=0)

        self._keep("keys", keys, np.int64, _LAST_KEY)
        self._keep("squared_idf", squared_idf, np.float32)
        self._keep("entry_keys", entry_keys, np.int64, _LAST_KEY)
        self._keep("entry_counts", counts, np.float32)
        self._keep("entry_weights", counts * caption_weights[captions], np.float32)
        self._keep("entry_bigrams", bigrams[captions], np.float32)

    def _keep(self, name: str, values: np.ndarray, dtype: type, padding: int = 0) -> None:
        padded: np.ndarray = np.full(len(values) + self.window, padding, dtype)
        padded[: len(values)] = values
        self.register_buffer(name, torch.from_numpy(padded), persistent=False)

    def number(self, keys: Tensor) -> Tensor:
        places = torch.searchsorted(self.keys, keys)
        return torch.where(_look_up(self.keys, places) == keys, places, self.unseen)

    def similarity(
        self, ngrams: Tensor, counts: Tensor, may_match: Tensor, bigrams: Tensor, images: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The clipped, length-penalised cosine averaged over references, and which n-grams any of them has.

        `counts` says how often the n-gram at each position occurs in its caption. Sums run over
        positions instead of distinct n-grams, so each term is divided by that count.
        """
        # Hopeless searches all get one key, which keeps them in the cache.
        keys = torch.where(may_match, images * (self.unseen + 1) + ngrams, -1)  # (time, captions)
        offsets = torch.arange(self.window, device=keys.device)[:, None, None]
        entries = torch.searchsorted(self.entry_keys, keys) + offsets  # (references, time, captions)
        matched = _look_up(self.entry_keys, entries) == keys
        shared = _look_up(self.entry_counts, entries).clamp_(max=counts).mul_(matched)
        gap = _look_up(self.entry_bigrams, entries).sub_(bigrams)
        penalty = gap.square_().mul_(-0.5 / LENGTH_SIGMA**2).exp_()
        overlap = shared.mul_(_look_up(self.entry_weights, entries)).mul_(penalty).sum(0)

        squared_idf = _look_up(self.squared_idf, ngrams)
        product = (overlap * squared_idf / counts.clamp(min=1)).sum(0)
        norm = (counts * squared_idf).sum(0).sqrt()
        return product / torch.where(norm > 0, norm, 1), matched[0]


def _distinct_and_ranks(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        return np.unique(keys, return_inverse=True)
    # Sorting keys that carry their place in their low bits is several times faster than an argsort.
    packed = np.sort(keys << bits | np.arange(len(keys)))
    keys, ranks = packed >> bits, np.empty_like(keys)
    is_new = np.diff(keys, prepend=-1) > 0
    ranks[packed & ((1 << bits) - 1)] = is_new.cumsum() - 1
    return keys[is_new], ranks


def _look_up(table: Tensor, places: Tensor) -> Tensor:
    """`table[places]`, which on a CPU is several times slower."""
    return table.index_select(0, places.flatten()).view(places.shape)
