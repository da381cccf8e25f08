"""CIDEr-D of a whole split, as a torchmetrics Metric."""

from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torchmetrics import Metric

from caption_metrics.cider import CiderD
from datamodules.tokenizers import scorers_words
from datamodules.vocabulary import END, UNKNOWN, Vocabulary
from lightning_modules.decoded_words import decoded_words

UNSCORED = -1.0


class TextCider(nn.Module):
    """The score that `evaluate` gives the decoded text. Whole words are scored on their own device.

    Unlike the reward, it does not count the end token.
    """

    spellings: Tensor  # (model's words, most tokens): each as the scorer's tokens, filled with end tokens

    def __init__(self, references: Sequence[Sequence[str]], vocabulary: Vocabulary) -> None:
        """`references` are each image's captions in the scorer's words. `vocabulary` is the model's."""
        super().__init__()
        self.vocabulary = vocabulary
        if self.vocabulary.pieces:
            self.scorers = Vocabulary.from_captions(chain.from_iterable(references), min_count=1)
        else:
            # A model's word may be several of the scorer's: "cannot", or a word of segmented Chinese.
            spelt = list(map(_as_scored, self.vocabulary.words))
            self.scorers = Vocabulary.from_captions(spelt, min_count=1)
            known = self.scorers.encode([spelt])
            rows = torch.from_numpy(known.words).split(known.caption_lengths.tolist())
            spellings = pad_sequence([torch.tensor([END]), torch.tensor([UNKNOWN]), *rows], True, END)
            self.register_buffer("spellings", spellings, persistent=False)
        human = self.scorers.encode(references)
        self.cider = CiderD(human.words, human.caption_lengths, human.captions_per_image)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Scores (images, captions, time) tokens, filled with end tokens, as (images, captions)."""
        if self.vocabulary.pieces:
            tokens = decoded_words(tokens, self.vocabulary, _as_scored, self.scorers)
        else:
            tokens = self.spellings[tokens].flatten(2)
            tokens = tokens.gather(2, (tokens == END).long().argsort(dim=2, stable=True))
        return self.cider(tokens, (tokens != END).sum(dim=2), positions)


def _as_scored(text: str) -> str:
    return scorers_words([text])[0]


class CiderMetric(Metric):
    """Keeps one score for each image, so an image that two ranks both decode still counts once."""

    higher_is_better = True
    is_differentiable = False
    full_state_update = False
    scores: Tensor

    def __init__(self, references: Sequence[Sequence[str]], vocabulary: Vocabulary) -> None:
        super().__init__()
        self.cider = TextCider(references, vocabulary)
        self.add_state("scores", torch.full((len(references),), UNSCORED), "max")

    def update(self, tokens: Tensor, positions: Tensor) -> None:
        """`tokens` are (images, 1, time), filled with end tokens."""
        self.scores[positions] = self.cider(tokens, positions)[:, 0]

    def compute(self) -> Tensor:
        return self.scores[self.scores != UNSCORED].mean()
