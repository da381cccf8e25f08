"""A model's tokens and their ids."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from string import punctuation
from typing import Self

import numpy as np

from caption_metrics.scripts import is_latin
from datamodules.dataset import ImageRecord
from datamodules.pieces import UNKNOWN_WORD, Pieces
from datamodules.tokenizers import TOKENIZERS

END = 0  # Ends a caption, and is also the input from which a decoder predicts the first word.
UNKNOWN = 1
FIRST_WORD = 2
END_WORD = "<end>"

Tokenised = str | Sequence[str]  # A caption's tokens, as a list or joined by spaces.


@dataclass(frozen=True)
class References:
    """The captions of several images as flat arrays, which forked loader workers share without copying.

    A word outside the vocabulary keeps an id of its own, past the vocabulary's, so UNKNOWN matches nothing.
    """

    words: np.ndarray
    caption_lengths: np.ndarray
    captions_per_image: np.ndarray

    @classmethod
    def of(cls, ids: Sequence[Sequence[Sequence[int]]]) -> Self:
        """From the token ids of each caption of each image."""
        captions = list(chain.from_iterable(ids))
        parts = chain.from_iterable(captions), map(len, captions), map(len, ids)
        return cls(*(np.fromiter(part, np.int64) for part in parts))

    def with_end(self) -> "References":
        words = np.insert(self.words, np.cumsum(self.caption_lengths), END)
        return References(words, self.caption_lengths + 1, self.captions_per_image)

    def select(self, images: np.ndarray) -> "References":
        """The captions of the images at these places."""
        (first_word, first_caption), counts = self._starts, self.captions_per_image[images]
        captions = _ranges(first_caption[images], counts)
        lengths = self.caption_lengths[captions]
        return References(self.words[_ranges(first_word[captions], lengths)], lengths, counts)

    def padded(self) -> tuple[np.ndarray, np.ndarray]:
        """Tokens (images, captions, time) filled with end tokens, and lengths (images, captions)."""
        present = np.arange(self.captions_per_image.max()) < self.captions_per_image[:, None]
        lengths = np.zeros(present.shape, np.int64)
        lengths[present] = self.caption_lengths
        inside = np.arange(lengths.max()) < lengths[..., None]
        tokens = np.full(inside.shape, END, np.int64)
        tokens[inside] = self.words
        return tokens, lengths

    @cached_property
    def _starts(self) -> list[np.ndarray]:
        return [np.cumsum(sizes) - sizes for sizes in (self.caption_lengths, self.captions_per_image)]


class Vocabulary:
    """The end token, the unknown token, then the words, or pieces of words, from the most frequent down.

    Args:
        words: The tokens that follow the first two.
        tokenizer: "words", "letters", or a Hugging Face tokenizer's `Pieces`.
    """

    def __init__(self, words: Sequence[str], tokenizer: str | Pieces = "words") -> None:
        self.words = list(words)
        self.pieces = tokenizer if isinstance(tokenizer, Pieces) else None
        self.tokenizer = tokenizer.name if isinstance(tokenizer, Pieces) else tokenizer
        self._tokens = [END_WORD, UNKNOWN_WORD, *words]
        self._ids = {word: index for index, word in enumerate(words, start=FIRST_WORD)}

    @classmethod
    def from_captions(cls, tokenised: Iterable[Tokenised], min_count: int = 5) -> Self:
        counts = Counter(chain.from_iterable(map(_tokens_of, tokenised)))
        kept = (word for word, count in counts.items() if count >= min_count)
        return cls(sorted(kept, key=lambda word: (-counts[word], word)))

    @classmethod
    def from_images(
        cls,
        images: Iterable[ImageRecord],
        tokenizer: str | Pieces = "words",
        min_count: int = 5,
        more_words: Sequence[str] = (),
    ) -> Self:
        """The words that the captions have `min_count` times, or every piece, and then `more_words`."""
        empty = cls([], tokenizer)
        captions = chain.from_iterable(map(empty._tokenised, images))
        own = cls.from_captions(captions, 1 if empty.pieces else min_count)
        words = [*own.words, *(word for word in more_words if word not in own)]
        return cls([word for word in words if not (empty.pieces and word == UNKNOWN_WORD)], tokenizer)

    def __len__(self) -> int:
        return len(self._tokens)

    def __contains__(self, word: str) -> bool:
        return word in self._ids

    def tokenise(self, caption: str) -> list[str]:
        """A raw caption's tokens, whether or not the vocabulary has them. "<unk>" stays one token."""
        first, *others = map(self._split, " ".join(caption.split()).split(UNKNOWN_WORD))
        return [*first, *(token for part in others for token in (UNKNOWN_WORD, *part))]

    def ids(self, caption: str) -> list[int]:
        """A raw caption's token ids, without the end token. A token that it lacks is UNKNOWN."""
        return [self._ids.get(token, UNKNOWN) for token in self.tokenise(caption)]

    def encode(self, captions_by_image: Iterable[Sequence[Tokenised]]) -> References:
        """Captions that are already split into tokens, as ids."""
        ids = dict(self._ids)
        return References.of(
            [
                [[ids.setdefault(word, FIRST_WORD + len(ids)) for word in _tokens_of(each)] for each in own]
                for own in captions_by_image
            ]
        )

    def encode_images(self, images: Iterable[ImageRecord]) -> References:
        """The captions of a dataset's images, as ids."""
        return self.encode(map(self._tokenised, images))

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of the token ids before the first end token."""
        words = [self._tokens[token] for token in before_end(tokens)]
        return self.pieces.join(words) if self.pieces else " ".join(words)

    def label(self, token: int) -> str:
        """One token, to show to a reader. A piece may be nothing but a space."""
        return END_WORD if token == END else self.decode([token]) or "␣"

    def whole_words(self, captions: Iterable[str]) -> list[str]:
        """For each of `words`, the commonest word of these captions that it is part of, or else its label."""
        found: dict[str, str] = {}
        if self.pieces:
            # Each keeps the space before it, on which its pieces depend.
            counts = Counter(word for caption in captions for word in re.findall(r" ?\S+", caption))
            for word, _ in counts.most_common():
                # In other scripts, what lies between two spaces may be a whole sentence.
                for piece in self.pieces.split(word.rstrip(punctuation)) if is_latin([word]) else ():
                    found.setdefault(piece, word.strip(f" {punctuation}"))
        return [found.get(word) or self.label(token) for token, word in enumerate(self.words, FIRST_WORD)]

    def _split(self, text: str) -> list[str]:
        return self.pieces.split(text) if self.pieces else TOKENIZERS[self.tokenizer](text).split()

    def _tokenised(self, image: ImageRecord) -> Sequence[Tokenised]:
        return list(map(self.tokenise, image.captions)) if self.pieces else image.words(self.tokenizer)


def before_end(tokens: Sequence[int]) -> Sequence[int]:
    return tokens[: tokens.index(END)] if END in tokens else tokens


def _tokens_of(caption: Tokenised) -> Sequence[str]:
    return caption.split() if isinstance(caption, str) else caption


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The numbers of every `range(start, start + length)`, one range after another."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
