import math

import pytest
import torch
from torch.testing import assert_close

from datamodules.vocabulary import END
from lightning_modules.blocks.attributes import noisy_or
from lightning_modules.options import LtgOptions
from tests.lightning_modules.generated import batch_of, build, start


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_noisy_or_is_finite_at_extreme_logits_in_half_precision(dtype):
    values = torch.tensor([-6e4, -200, -20, 0, 20, 200, 6e4])
    logits = torch.cartesian_prod(values, values, values).T[None].to(dtype).requires_grad_()
    present, absent = noisy_or(logits, torch.tensor([[True, True, False]]))
    assert_close(present.exp() + absent.exp(), torch.ones_like(present))
    for each in (present, absent):
        [gradient] = torch.autograd.grad(each.sum(), logits, retain_graph=True)
        assert each.isfinite().all() and gradient.isfinite().all()
        assert not gradient[:, 2].any()


def test_a_word_that_every_region_denies_can_still_be_learned():
    logits = torch.full((1, 4, 1), -200.0, requires_grad=True)
    present, _ = noisy_or(logits, torch.ones(1, 4, dtype=torch.bool))
    assert present.item() == pytest.approx(math.log(4) - 200)
    assert_close(torch.autograd.grad(present, logits)[0], torch.full_like(logits, 0.25))


def attributes_after_learning(captions):
    module = start(build("mil-soft-attention", ltg=LtgOptions(words=6, folds=2)), "attributes")
    batch, optimiser = batch_of(captions), torch.optim.SGD(module.attributes.parameters(), lr=0.5)
    for _ in range(3):
        optimiser.zero_grad()
        module.losses(batch)["loss"].backward()
        optimiser.step()
    module.start_stage("cross_entropy")
    return module.preprocess(batch.images, batch.positions).attributes, module.preprocess(
        batch.images
    ).attributes


def test_out_of_fold_attributes_of_a_training_image_owe_nothing_to_its_own_captions():
    others = [[[3, END]], [[4, END]], [[5, END]]]
    training, held_out = attributes_after_learning([[[2, END]], *others])
    other_training, other_held_out = attributes_after_learning([[[7, END]], *others])
    assert torch.equal(training[0], other_training[0])
    assert not torch.allclose(training[1], other_training[1])  # The other fold did learn from them.
    assert not torch.allclose(held_out[0], other_held_out[0])  # So did the main detector.


def test_training_shows_the_captioner_the_out_of_fold_attributes():
    module = start(build("mil-soft-attention", ltg=LtgOptions(words=6, folds=2)), "cross_entropy")
    before = module.losses(batch_of())["loss"]
    module.attributes.bias[0] += 1
    assert module.losses(batch_of())["loss"] == before
    module.attributes.bias[1] += 1
    assert module.losses(batch_of())["loss"] != before
