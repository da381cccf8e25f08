"""Words and their ids."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from datamodules.tokenizers import TOKENIZERS

END = 0  # Ends a caption, and is also the input from which a decoder predicts the first word.
UNKNOWN = 1
FIRST_WORD = 2


@dataclass(frozen=True)
class References:
    """The captions of several images as flat arrays, which forked loader workers share without copying.

    A word outside the vocabulary keeps an id of its own, past the vocabulary's, so UNKNOWN matches nothing.
    """

    words: np.ndarray
    caption_lengths: np.ndarray
    captions_per_image: np.ndarray

    def with_end(self) -> "References":
        words = np.insert(self.words, np.cumsum(self.caption_lengths), END)
        return References(words, self.caption_lengths + 1, self.captions_per_image)


class Vocabulary:
    """The end token, the unknown token, then the words from the most frequent down."""

    def __init__(self, words: Sequence[str], tokenizer: str = "words") -> None:
        self.words, self.tokenizer, self.tokenise = list(words), tokenizer, TOKENIZERS[tokenizer]
        self._tokens = ["<end>", "<unk>", *words]
        self._ids = {word: index for index, word in enumerate(words, start=FIRST_WORD)}

    @classmethod
    def from_captions(cls, tokenised: Iterable[str], min_count: int = 5) -> Self:
        counts = Counter(word for caption in tokenised for word in caption.split())
        kept = (word for word, count in counts.items() if count >= min_count)
        return cls(sorted(kept, key=lambda word: (-counts[word], word)))

    def __len__(self) -> int:
        return len(self._tokens)

    def __contains__(self, word: str) -> bool:
        return word in self._ids

    def encode(self, captions_by_image: Sequence[Sequence[str]]) -> References:
        ids = dict(self._ids)
        words: list[int] = []
        lengths = []
        for captions in captions_by_image:
            for caption in captions:
                encoded = [ids.setdefault(word, FIRST_WORD + len(ids)) for word in caption.split()]
                words += encoded
                lengths.append(len(encoded))
        counts = [len(captions) for captions in captions_by_image]
        return References(*(np.array(values, dtype=np.int64) for values in (words, lengths, counts)))

    def decode(self, tokens: Sequence[int]) -> str:
        """The words before the first end token."""
        length = tokens.index(END) if END in tokens else len(tokens)
        return " ".join(self._tokens[token] for token in tokens[:length])
