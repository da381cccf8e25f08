"""Guiding vectors and the loss that ties them to words (Jiang et al. 2018)."""

import torch
from torch import Tensor, nn

from datamodules.batch import Captions, Images
from datamodules.vocabulary import FIRST_WORD

SCALE = 30.0  # Eq. 6's margin of 1 is then a difference of 0.03 between two attributes' probabilities.
# On the learned weights. Adam and AdaGrad move each by the learning rate, and a score sums over a thousand.
GAIN = 0.025


class Guide(nn.Module):
    """Gives a guiding vector, (images, frequent words). This plain one passes the attributes on."""

    def __init__(self, words: int) -> None:
        super().__init__()
        self.words = words

    def forward(self, images: Images) -> Tensor:
        assert images.attributes is not None
        return images.attributes

    def as_input(self, vector: Tensor) -> Tensor:
        """The vector as a decoder or a reviewer reads it."""
        return vector


class GuidingNetwork(Guide):
    """v = max over regions of Linear([a(i); e]).

    An input that is switched off (Table 4) has no weights, which is the same as zeroing it.

    The paper leaves the layer's first weights and scale open. With `start="attributes"`, which is ours, it
    starts as v = SCALE × e and is read as v ÷ SCALE. The decoder then first meets the attributes themselves,
    as its control does, and Eq. 6's margin asks only for corrections that are too small to drown the words.
    """

    def __init__(
        self,
        words: int,
        region_width: int,
        use_regions: bool = True,
        use_attributes: bool = True,
        unit_length: bool = False,
        start: str = "attributes",
    ) -> None:
        super().__init__(words)
        self.unit_length, self.starts_at_random = unit_length, start == "random"
        # Weights that start at zero draw nothing, so one seed gives LTG and its control the same decoder.
        with torch.random.fork_rng([], enabled=not self.starts_at_random):
            self.from_regions = nn.Linear(region_width, words, bias=False) if use_regions else None
            self.from_attributes = nn.Linear(words, words, bias=False) if use_attributes else None
        self.bias = nn.Parameter(torch.zeros(words))
        for parameter in () if self.starts_at_random else self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Images) -> Tensor:
        vector = self.bias.expand(len(images.mask), -1)
        if self.from_regions:
            scores = self.from_regions(images.regions)  # (images, regions, words)
            vector = vector + scores.masked_fill(~images.mask[..., None], -torch.inf).max(dim=1).values
        if self.from_attributes:
            # The same for every region, so it can be added after the pooling.
            vector = vector + self.from_attributes(images.attributes)
        if self.starts_at_random:
            return vector
        assert images.attributes is not None
        return (GAIN * vector).add(images.attributes, alpha=SCALE) if self.from_attributes else GAIN * vector

    def as_input(self, vector: Tensor) -> Tensor:
        if self.unit_length:  # Eq. 6 only ranks the words, so it bounds neither the offset nor the scale.
            floor = 1e-12 if self.starts_at_random else 1.0  # Without the attributes, v starts at zero.
            return nn.functional.normalize(vector - vector.mean(dim=1, keepdim=True), eps=floor)
        return vector if self.starts_at_random else vector / SCALE


def frequent_word_counts(captions: Captions, words: int) -> Tensor:
    """How often each caption uses each of the most frequent words: (images, per_image, words)."""
    column, frequent = _frequent_columns(captions, words)
    counts = torch.zeros(captions.lengths.numel() * words, device=column.device)
    return counts.index_add(0, captions.slot * words + column, frequent.float()).view(
        *captions.lengths.shape, words
    )


def discriminative_loss(vector: Tensor, captions: Captions) -> Tensor:
    """Eq. 6, summed over captions: a caption's frequent words should outscore the others by a margin."""
    words = vector.size(1)
    column, frequent = _frequent_columns(captions, words)
    counts = frequent_word_counts(captions, words).flatten(0, 1)[captions.slot]  # (tokens, words)
    scores = vector.index_select(0, captions.image)
    margins = (1 - scores.gather(1, column[:, None]) + scores).relu().masked_fill(counts > 0, 0)
    # The loss is over a set, so a word said twice counts half each time.
    repeats = counts.gather(1, column[:, None]).squeeze(1).clamp(min=1)
    return (margins.sum(dim=1) * frequent / repeats).sum() / words


def _frequent_columns(captions: Captions, words: int) -> tuple[Tensor, Tensor]:
    column = captions.targets - FIRST_WORD  # The vocabulary is sorted by frequency.
    return column.clamp(0, words - 1), (column >= 0) & (column < words)
