import pytest
import torch
from torch.testing import assert_close

from datamodules.batch import Captions
from datamodules.vocabulary import END, FIRST_WORD
from lightning_modules.blocks.guiding import discriminative_loss
from tests.lightning_modules.generated import CAPTIONS, padded


@pytest.mark.parametrize("words", [1, 6, 10])
def test_the_discriminative_loss_is_multilabel_margin_loss_on_distinct_words(words):
    torch.manual_seed(0)
    captions = [*CAPTIONS, [[END], [2, 2, 2, 3, 4, 5, 6, 7]]]
    vector = torch.randn(len(captions), words, dtype=torch.double, requires_grad=True)
    theirs = 0
    for scores, own in zip(vector, captions, strict=True):
        for caption in own:
            targets = sorted({word - FIRST_WORD for word in caption} & set(range(words)))
            targets += [-1] * (words - len(targets))
            theirs += torch.nn.functional.multilabel_margin_loss(scores, torch.tensor(targets))
    ours = discriminative_loss(vector, Captions.pack(*padded(captions)))
    assert_close(ours, theirs)
    assert_close(torch.autograd.grad(ours, vector), torch.autograd.grad(theirs, vector))
