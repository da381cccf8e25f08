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
            keys, ngrams = np.unique(self._key(ngrams[fits], words[starts + last]), return_inverse=True)
            self.tables.append(_NgramTable(keys, ngrams, captions, corpus))

    def forward(self, tokens: Tensor, lengths: Tensor, images: Tensor) -> Tensor:
        """Tokens (images, samples, time) with lengths (images, samples) -> scores (images, samples)."""
        inside = torch.arange(tokens.shape[-1], device=tokens.device) < lengths[..., None]
        words = torch.where(inside, tokens.clamp(max=self.unseen_word), self.unseen_word)
        # Raw ids here, because two different unseen words are not a repetition.
        same_word = (tokens[..., :, None] == tokens[..., None, :]) & inside[..., None, :]
        same_ngram, ngrams = same_word, torch.zeros_like(words)
        bigrams = (lengths - 1).clamp(min=0).float()  # The official code's measure of length.

        score = torch.zeros_like(bigrams)
        for last, table in enumerate(self.tables):
            assert isinstance(table, _NgramTable)
            if last:
                ngrams, same_ngram = (
                    ngrams[..., :-1],
                    same_ngram[..., :-1, :-1] & same_word[..., last:, last:],
                )
            ngrams = table.number(self._key(ngrams, words[..., last:]))
            counts = same_ngram.sum(-1, dtype=torch.float32) * inside[..., last:]
            score = score + table.similarity(ngrams, counts, bigrams, images.long())
        return score * (SCALE / ORDERS)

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

        pairs, counts = np.unique(captions * (self.unseen + 1) + ngrams, return_counts=True)
        captions, ngrams = np.divmod(pairs, self.unseen + 1)
        entry_keys = image_of[captions] * (self.unseen + 1) + ngrams
        order = entry_keys.argsort(kind="stable")
        entry_keys, captions, ngrams, counts = (
            entry_keys[order],
            captions[order],
            ngrams[order],
            counts[order],
        )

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
        return torch.where(self.keys.take(places) == keys, places, self.unseen)

    def similarity(self, ngrams: Tensor, counts: Tensor, bigrams: Tensor, images: Tensor) -> Tensor:
        """The clipped, length-penalised cosine, averaged over references.

        `counts` says how often the n-gram at each position occurs in its caption. Sums run over
        positions instead of distinct n-grams, so each term is divided by that count.
        """
        keys = images[:, None, None] * (self.unseen + 1) + ngrams  # (images, samples, time)
        entries = torch.searchsorted(self.entry_keys, keys)[..., None]
        entries = entries + torch.arange(self.window, device=keys.device)  # (…, references)
        shared = torch.minimum(self.entry_counts.take(entries), counts[..., None])
        shared = shared * (self.entry_keys.take(entries) == keys[..., None])
        gap = self.entry_bigrams.take(entries) - bigrams[..., None, None]
        penalty = torch.exp(gap.square() / (-2 * LENGTH_SIGMA**2))
        overlap = (shared * self.entry_weights.take(entries) * penalty).sum(-1)

        squared_idf = self.squared_idf.take(ngrams)
        product = (overlap * squared_idf / counts.clamp(min=1)).sum(-1)
        norm = (counts * squared_idf).sum(-1).sqrt()
        return product / torch.where(norm > 0, norm, 1)
