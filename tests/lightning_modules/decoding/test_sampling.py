import pytest
import torch
from torch.testing import assert_close

from datamodules.vocabulary import END
from lightning_modules.decoding.sampling import Sampler, mix_in_own_words
from tests.lightning_modules.generated import batch_of, build

CHANCES = torch.tensor([0.0, 0.1, 0.4, 0.0, 0.2, 0.3, 0.0])


@pytest.mark.parametrize(
    ("sampler", "weights"),
    [
        (Sampler(), [0, 1, 4, 0, 2, 3, 0]),
        (Sampler(temperature=0.5), [0, 1, 16, 0, 4, 9, 0]),
        (Sampler(top_k=3), [0, 0, 4, 0, 2, 3, 0]),
        (Sampler(top_k=100), [0, 1, 4, 0, 2, 3, 0]),
        (Sampler(top_p=0.6), [0, 0, 4, 0, 0, 3, 0]),
        (Sampler(top_p=0.75), [0, 0, 4, 0, 2, 3, 0]),
        (Sampler(top_k=3, top_p=0.75), [0, 0, 4, 0, 0, 3, 0]),  # The nucleus of what top-k leaves.
    ],
    ids=str,
)
def test_words_are_drawn_in_the_right_proportions(sampler, weights):
    uniform = torch.linspace(0, 1 - 2**-24, 2000)  # Both ends of what torch.rand can give.
    shares = sampler.draw(CHANCES.log().expand(2000, -1), uniform).bincount(minlength=7) / 2000
    expected = torch.tensor(weights) / sum(weights)
    assert_close(shares, expected, rtol=0, atol=1e-3)
    assert not shares[expected == 0].any()


@pytest.mark.parametrize("rate", [0.0, 0.3, 1.0])
def test_scheduled_sampling_replaces_that_share_of_the_inputs(rate):
    torch.manual_seed(0)
    module, batch = build("fc"), batch_of([[[2, 3, 4, END], [5, END]]] * 500)
    module.captioner.decoder.to_words.bias.data[11] = 100
    given = batch.captions
    mixed = mix_in_own_words(module(batch.images), given, rate)
    changed = mixed.inputs != given.inputs
    assert changed[given.time > 0].float().mean().item() == pytest.approx(rate, abs=0.03)
    assert (mixed.inputs[changed] == 11).all() and not changed[given.time == 0].any()
    assert torch.equal(mixed.targets, given.targets)


def test_scheduled_sampling_continues_from_its_own_words():
    torch.manual_seed(0)
    module, batch = build("updown"), batch_of()
    for parameter in module.captioner.decoder.to_words.parameters():
        parameter.data *= 1e4  # Every draw is now the likeliest word.
    reading = module(batch.images)
    mixed = mix_in_own_words(reading, batch.captions, 1.0)
    likeliest = mixed.unpack(reading.decoder.logits(reading.run(mixed).hidden[-1]).argmax(dim=1))
    later = mixed.unpack(mixed.time)[..., 1:] > 0
    assert torch.equal(mixed.unpack(mixed.inputs)[..., 1:][later], likeliest[..., :-1][later])
