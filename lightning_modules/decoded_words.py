"""Pieces of words as the words of the text that they spell, so that scores mean the same for any model."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from datamodules.vocabulary import END, Vocabulary


def decoded_words(
    tokens: Tensor, pieces: Vocabulary, split: Callable[[str], str], words: Vocabulary
) -> Tensor:
    """(images, captions, time) ids of `pieces` as ids of `words`. Both are filled with end tokens.

    `split` gives a text's words, joined by spaces. It runs on the host, for which a GPU has to wait.
    """
    encoded = words.encode([split(pieces.decode(each)) for each in own] for own in tokens.tolist())
    found = torch.from_numpy(encoded.with_end().padded()[0])
    return nn.functional.pad(found, (0, max(tokens.size(2) - found.size(2), 0)), value=END).to(tokens.device)
