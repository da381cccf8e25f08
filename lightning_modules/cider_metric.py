"""CIDEr-D of a whole split, as a torchmetrics Metric."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from caption_metrics.cider import CiderD
from datamodules.tokenizers import scorers_words
from datamodules.vocabulary import END, UNKNOWN, Vocabulary

UNSCORED = -1.0


class TextCider(nn.Module):
    """The score that `evaluate` gives the decoded text, worked out from its tokens on their own device.

    Unlike the reward, it does not count the end token.
    """

    pieces: Tensor  # (model's tokens, most pieces): each as the scorer's tokens, filled with end tokens

    def __init__(self, references: Sequence[Sequence[str]], words: Sequence[str]) -> None:
        """`references` are each image's captions in the scorer's words, and `words` are the model's."""
        super().__init__()
        # A model's word may be several of the scorer's: "cannot", or a word of segmented Chinese.
        spelt = [scorers_words([word])[0] for word in words]
        scorers = Vocabulary.from_captions(spelt, min_count=1)
        known, human = scorers.encode([spelt]), scorers.encode(references)
        rows = torch.from_numpy(known.words).split(known.caption_lengths.tolist())
        pieces = nn.utils.rnn.pad_sequence([torch.tensor([END]), torch.tensor([UNKNOWN]), *rows], True, END)
        self.register_buffer("pieces", pieces, persistent=False)
        self.cider = CiderD(human.words, human.caption_lengths, human.captions_per_image)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Scores (images, captions, time) tokens, filled with end tokens, as (images, captions)."""
        tokens = self.pieces[tokens].flatten(2)
        tokens = tokens.gather(2, (tokens == END).long().argsort(dim=2, stable=True))
        return self.cider(tokens, (tokens != END).sum(dim=2), positions)


class CiderMetric(Metric):
    """Keeps one score for each image, so an image that two ranks both decode still counts once."""

    higher_is_better = True
    is_differentiable = False
    full_state_update = False
    scores: Tensor

    def __init__(self, references: Sequence[Sequence[str]], words: Sequence[str]) -> None:
        super().__init__()
        self.cider = TextCider(references, words)
        self.add_state("scores", torch.full((len(references),), UNSCORED), "max")

    def update(self, tokens: Tensor, positions: Tensor) -> None:
        """`tokens` are (images, 1, time), filled with end tokens."""
        self.scores[positions] = self.cider(tokens, positions)[:, 0]

    def compute(self) -> Tensor:
        return self.scores[self.scores != UNSCORED].mean()
