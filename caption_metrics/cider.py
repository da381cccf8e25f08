"""CIDEr-D (Vedantam et al. 2015) on batches of token ids, for use as a training reward.

Every n-gram of the references gets an exact number: its place in a table of the pairs (number of its
first n - 1 words, last word). Scoring is then a few short searches, with shapes that never depend on
the data, so a GPU does not have to wait for the host.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

ORDERS = 4
LENGTH_SIGMA = 6.0
SCALE = 10.0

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
        self.numberings, orders = nn.ModuleList(), []
        for last in range(ORDERS):
            fits = starts + last < caption_ends[captions]
            starts, captions = starts[fits], captions[fits]
            numbering, ngrams = _number(self._key(ngrams[fits], words[starts + last]))
            self.numberings.append(numbering)
            orders.append(_entries(ngrams, numbering.unseen, captions, corpus))
        self.references = _ReferenceTable(orders)

    def forward(self, tokens: Tensor, lengths: Tensor, images: Tensor) -> Tensor:
        """Tokens (images, samples, time) with lengths (images, samples) -> scores (images, samples)."""
        # Captions go in the last dimension, where the short sums below vectorise: (time, captions).
        shape = lengths.shape
        tokens, lengths = tokens.flatten(0, 1).T.contiguous(), lengths.flatten()
        inside = torch.arange(len(tokens), device=tokens.device)[:, None] < lengths
        words = torch.where(inside, tokens.clamp(max=self.unseen_word), self.unseen_word)
        # Raw ids here, because two different unseen words are not a repetition.
        same_ngram = ((tokens[:, None] == tokens) & inside).float()  # (time, time, captions)

        numbers = words.new_zeros(ORDERS, *words.shape, dtype=torch.int32)
        counts = same_ngram.new_zeros(numbers.shape)
        ngrams = torch.zeros_like(words)
        for last, numbering in enumerate(self.numberings):
            numbers[last, last:] = ngrams = numbering(self._key(ngrams, words[last:]))
            counts[last, last:] = same_ngram.sum(1)
            # A longer n-gram is two overlapping shorter ones.
            ngrams, same_ngram = ngrams[:-1], same_ngram[:-1, :-1] * same_ngram[1:, 1:]
        bigrams = (lengths - 1).clamp(min=0).float()  # The official code's measure of length.
        images = images.long()[:, None].expand(shape).flatten()
        return SCALE * self.references(numbers, counts * inside, bigrams, images).mean(0).view(shape)

    def _key(self, prefixes: Ids, last_words: Ids) -> Ids:
        return prefixes * (self.unseen_word + 1) + last_words


@dataclass
class _Corpus:
    lengths: np.ndarray  # (captions,)
    references: np.ndarray  # (images,)


class _Entries(NamedTuple):
    """One order's entries: one for each n-gram of each reference, sorted by image, then n-gram.

    Each image's entries end with a weightless one for the unseen n-gram, at which every search stops.
    """

    ngrams: np.ndarray
    counts: np.ndarray
    weights: np.ndarray
    bigrams: np.ndarray
    sizes: np.ndarray  # (images,) how many entries
    squared_idf: np.ndarray  # (n-grams,)
    most_sharing: int  # the most references of one image that have the same n-gram


class _Numbering(nn.Module):
    """One order's keys to their places in a hash table. Unseen n-grams all get the number after the last.

    One search of a whole sorted table would miss the cache at most of its twenty steps.
    """

    keys: Tensor  # sorted by bucket, then key
    bucket_starts: Tensor

    def __init__(self, keys: np.ndarray, bucket_sizes: np.ndarray) -> None:
        super().__init__()
        self.unseen, self.buckets = len(keys), len(bucket_sizes)
        self.halvings = int(bucket_sizes.max() - 1).bit_length()
        starts = np.append(bucket_sizes.cumsum() - bucket_sizes, len(keys)).astype(np.int32)
        # With an extra key that matches nothing, because an order may have no n-grams at all.
        self.register_buffer("keys", torch.from_numpy(np.append(keys, -1)), persistent=False)
        self.register_buffer("bucket_starts", torch.from_numpy(starts), persistent=False)

    def forward(self, keys: Tensor) -> Tensor:
        buckets = keys % self.buckets
        first = _look_up(self.bucket_starts, buckets).long()
        last = _look_up(self.bucket_starts[1:], buckets).long().sub_(1).clamp_(min=0)
        places = _search(self.keys, keys, first, last, self.halvings).minimum(last)
        return places.masked_fill_(_look_up(self.keys, places) != keys, self.unseen)


class _ReferenceTable(nn.Module):
    """The entries of all orders, one order after another, so that they are scored together."""

    ngrams: Tensor
    counts: Tensor
    weights: Tensor
    bigrams: Tensor
    squared_idf: Tensor
    first_idf: Tensor  # (orders, 1, 1)
    first_entry: Tensor  # (orders, 1, images)
    last_entry: Tensor

    def __init__(self, orders: list[_Entries]) -> None:
        super().__init__()
        sizes = np.stack([order.sizes for order in orders])[:, None]
        ends = sizes.cumsum().reshape(sizes.shape)
        distinct = np.array([len(order.squared_idf) for order in orders])[:, None, None]
        self.halvings = int(sizes.max() - 1).bit_length()
        self.most_sharing = max(order.most_sharing for order in orders)
        tables = {
            name: np.concatenate([getattr(order, name) for order in orders])
            for name in ("ngrams", "counts", "weights", "bigrams", "squared_idf")
        }
        places = {
            "first_idf": distinct.cumsum(0) - distinct,
            "first_entry": ends - sizes,
            "last_entry": ends - 1,
        }
        for name, table in (tables | {name: places[name].astype(np.int32) for name in places}).items():
            self.register_buffer(name, torch.from_numpy(table), persistent=False)

    def forward(self, ngrams: Tensor, counts: Tensor, bigrams: Tensor, images: Tensor) -> Tensor:
        """The clipped, length-penalised cosines (orders, captions), averaged over references.

        `counts`, like `ngrams`, is (orders, time, captions), and says how often the n-gram at each position
        occurs in its caption. Sums run over positions instead of distinct n-grams, so each term is divided
        by that count.
        """
        entries = self._neighbours(ngrams, images)  # (references, orders, time, captions)
        # One where the numbers are equal and otherwise zero, in arithmetic, which a CPU vectorises.
        matched = _look_up(self.ngrams, entries).sub_(ngrams).abs_().clamp_(max=1).neg_().add_(1).float()
        shared = _look_up(self.counts, entries).clamp_(max=counts).mul_(matched)
        gap = _look_up(self.bigrams, entries).sub_(bigrams)
        penalty = gap.square_().mul_(-0.5 / LENGTH_SIGMA**2).exp_()
        overlap = shared.mul_(_look_up(self.weights, entries)).mul_(penalty).sum(0)

        squared_idf = _look_up(self.squared_idf, ngrams + self.first_idf)
        product = (overlap * squared_idf / counts.clamp(min=1)).sum(1)
        norm = (counts * squared_idf).sum(1).sqrt()
        return product / torch.where(norm > 0, norm, 1)

    def _neighbours(self, ngrams: Tensor, images: Tensor) -> Tensor:
        """The entries in which the references may have each n-gram, by halving only its image's own."""
        first, last = self.first_entry[..., images].expand_as(ngrams), self.last_entry[..., images]
        place = _search(self.ngrams, ngrams, first, last, self.halvings)
        offsets = torch.arange(self.most_sharing, dtype=place.dtype, device=place.device)
        return (place + offsets.view(-1, 1, 1, 1)).minimum(last)


def _entries(ngrams: np.ndarray, unseen: int, captions: np.ndarray, corpus: _Corpus) -> _Entries:
    image_of = np.repeat(np.arange(len(corpus.references)), corpus.references)
    first_caption = corpus.references.cumsum() - corpus.references
    most = int(corpus.references.max())

    # One sort of (image, n-gram, which of the image's references) both counts and orders the entries.
    images = image_of[captions]
    triples = (images * (unseen + 1) + ngrams) * most + captions - first_caption[images]
    triples, counts = np.unique(triples, return_counts=True)
    pairs, captions = np.divmod(triples, most)
    images, ngrams = np.divmod(pairs, unseen + 1)
    captions += first_caption[images]

    firsts = np.flatnonzero(np.diff(pairs, prepend=-1))
    frequencies = np.bincount(ngrams[firsts], minlength=unseen + 1)
    squared_idf = np.log(len(corpus.references) / frequencies.clip(min=1)) ** 2
    norms = np.sqrt(np.bincount(captions, counts**2 * squared_idf[ngrams], minlength=len(image_of)))
    caption_weights = 1 / (np.where(norms > 0, norms, 1) * corpus.references[image_of])
    sizes = np.bincount(images, minlength=len(corpus.references))
    ends = sizes.cumsum()
    return _Entries(
        np.insert(ngrams.astype(np.int32), ends, unseen),
        np.insert(counts.astype(np.float32), ends, 0),
        np.insert((counts * caption_weights[captions]).astype(np.float32), ends, 0),
        np.insert((corpus.lengths - 1).clip(min=0).astype(np.float32)[captions], ends, 0),
        sizes + 1,
        squared_idf.astype(np.float32),
        int(np.diff(firsts, append=len(pairs)).max(initial=1)),
    )


def _number(keys: np.ndarray) -> tuple[_Numbering, np.ndarray]:
    """The table of the distinct keys, and each key's number in it."""
    distinct, ranks = _distinct_and_ranks(keys)
    count = len(distinct) | 1
    buckets = distinct % count
    order, numbers = buckets.argsort(kind="stable"), np.empty_like(distinct)
    numbers[order] = np.arange(len(order))
    return _Numbering(distinct[order], np.bincount(buckets, minlength=count)), numbers[ranks]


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


def _search(table: Tensor, values: Tensor, first: Tensor, last: Tensor, halvings: int) -> Tensor:
    """Each value's first place that holds no less, within its own sorted stretch of the table."""
    for step in (2**power for power in reversed(range(halvings))):
        probed = _look_up(table, (first + (step - 1)).minimum(last))
        first = first.add((values - probed).clamp_(0, 1), alpha=step)
    return first


def _look_up(table: Tensor, places: Tensor) -> Tensor:
    """`table[places]`, which on a CPU is several times slower."""
    return table.index_select(0, places.flatten()).view(places.shape)
