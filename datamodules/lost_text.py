"""What a model's caption settings take out of its training captions."""

import math
from collections.abc import Sequence

import numpy as np

from datamodules.dataset import ImageRecord
from datamodules.vocabulary import Vocabulary

MOST_CUT = 0.25  # A preset's length cuts the odd long caption. Past this share, the length is wrong.
MOST_UNKNOWN = 0.05  # Any corpus has a few rare words.


def cut_captions(lengths: np.ndarray, max_length: int) -> str | None:
    """`lengths` are in tokens, and `max_length` also counts the end token."""
    if not (cut := int((lengths >= max_length).sum())):
        return None
    enough = math.ceil(np.quantile(lengths, 0.99)) + 1
    advice = f" captions.max_length={enough} would keep 99% of them whole." if enough > max_length else ""
    return (
        f"captions.max_length={max_length} truncates {cut:,} of the {len(lengths):,} training "
        f"captions.{advice}"
    )


def cuts_too_many(lengths: np.ndarray, max_length: int) -> bool:
    return bool((lengths >= max_length).mean() > MOST_CUT)


def dropped_numbers(images: Sequence[ImageRecord]) -> str | None:
    captions = [caption for image in images for caption in image.captions]
    if not (lost := sum(any(map(str.isnumeric, caption)) for caption in captions)):
        return None
    return (
        f"captions.tokenizer=letters drops the numbers from {lost:,} of the {len(captions):,} training "
        "captions. captions.tokenizer=words keeps them."
    )


def unknown_words(tokens: np.ndarray, vocabulary: Vocabulary, min_count: int) -> str | None:
    if (share := (tokens >= len(vocabulary)).mean()) <= MOST_UNKNOWN:
        return None
    if vocabulary.pieces:
        return f"captions.tokenizer={vocabulary.tokenizer} turns {share:.0%} of the training text into <unk>."
    return f"captions.min_count={min_count} turns {share:.0%} of the training words into <unk>."
