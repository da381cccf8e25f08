"""Small modules with random weights, and batches for them. No dataset is needed."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn

from callbacks.self_critical_cider import cider_reward
from datamodules.batch import Batch, Captions, Images
from datamodules.vocabulary import END, References
from guidecap.config.declarations import method_class
from guidecap.config.methods import build_module
from guidecap.config.schema import Config
from lightning_modules.catalogue import METHODS
from lightning_modules.decoding.word_model import Decoded
from lightning_modules.options import (
    AoaOptions,
    DataShape,
    HsgOptions,
    LtgOptions,
    ModelOptions,
    ReviewOptions,
    TransformerOptions,
)
from lightning_modules.self_critical import SelfCritical

FOUR_METHODS = ["ltg-soft-attention", "ltg-review-net", "fc-hsg", "updown-hsg"]
FROM_SCRATCH = [method for method in METHODS if method != "language-model"]  # It has tests of its own.
EVERY_STAGE = [(method, stage) for method in FROM_SCRATCH for stage in method_class(method).stages]
OTHER_DECODERS = ["transformer", "att2in", "aoa"]

NEEDS_A_GPU = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_A_GPU)]

# Every width differs from every other, so that a transposed or swapped weight cannot pass.
SHAPE = DataShape(vocabulary_size=12, region_width=7, pooled_width=9, max_length=6)
# Unequal counts and lengths, a repeated word, the unknown word (1), rare words (above 7), and a cut-off.
CAPTIONS = [
    [[2, 5, 2, END], [3, 9, END]],
    [[4, 1, 7, 11, 6, 3]],
    [[10, END], [6, 2, 8, 4, END], [7, 3, 5, END]],
]


def on_a_gpu(test):
    marked, skipped_without = NEEDS_A_GPU
    return marked(skipped_without(test))


def build(method, shape=SHAPE, seed=0, dropout=0.0, **sections):
    small = {
        "model": ModelOptions(embedding=5, hidden=8, attention=4, dropout=dropout),
        "review": ReviewOptions(steps=3),
        "transformer": TransformerOptions(encoder_layers=2, decoder_layers=3, heads=2, feedforward=11),
        "aoa": AoaOptions(layers=2, heads=2, dropout=dropout),
        "ltg": LtgOptions(words=6, weight=0.7),
        "hsg": HsgOptions(embedding=10, cross_entropy_weight=0.3, self_critical_weight=0.2),
    }
    module = build_module(Config(method=method, **small | sections), shape)
    generator = torch.Generator().manual_seed(seed)
    for parameter in module.parameters():  # Some start at zero, where mistakes would not show.
        nn.init.normal_(parameter, std=0.5, generator=generator)
    return module


def draw_images(count, shape=SHAPE, regions=4):
    """Half precision, as stored. Some regions are padding, and hold noise like the others."""
    generator = torch.Generator().manual_seed(1)
    mask = torch.arange(regions) < regions - torch.arange(count)[:, None] % 3
    return Images(
        torch.randn(count, regions, shape.region_width, generator=generator).half(),
        mask,
        torch.randn(count, shape.pooled_width, generator=generator).half(),
    )


def padded(captions):
    per_image, longest = max(map(len, captions)), max(len(each) for own in captions for each in own)
    tokens = torch.full((len(captions), per_image, longest), END)
    lengths = torch.zeros(len(captions), per_image, dtype=torch.long)
    for image, own in enumerate(captions):
        for place, caption in enumerate(own):
            tokens[image, place, : len(caption)], lengths[image, place] = torch.tensor(caption), len(caption)
    return tokens, lengths


def batch_of(captions=CAPTIONS, shape=SHAPE, regions=4):
    images, packed = draw_images(len(captions), shape, regions), Captions.pack(*padded(captions))
    return Batch(torch.arange(len(captions)), images, packed, len(captions), sum(map(len, captions)))


def references_of(captions):
    words = [[word for word in caption if word != END] for own in captions for caption in own]
    parts = [word for caption in words for word in caption], [*map(len, words)], [*map(len, captions)]
    return References(*(torch.tensor(part).numpy() for part in parts))


def reward_for(captions=CAPTIONS):
    return cider_reward(references_of(captions))


def start(module, stage, captions=CAPTIONS):
    module.start_stage(stage)
    module.self_critical = SelfCritical(reward_for(captions).to(module.device), samples=3)
    return module


@dataclass(frozen=True)
class Replayed(SelfCritical):
    """Self-critical training on given captions in place of drawn ones. Any greedy caption comes last."""

    captions: tuple = ()

    def sample(self, reading, max_length):
        tokens, lengths = (part.to(reading.state[0].device) for part in padded(self.captions))
        return Decoded(tokens, lengths, torch.zeros_like(lengths))


def as_lists(decoded):
    return [
        [caption[:length] for caption, length in zip(*image, strict=True)]
        for image in zip(decoded.tokens.tolist(), decoded.lengths.tolist(), strict=True)
    ]


def gradients(loss, module):
    trained = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
    found = torch.autograd.grad(loss, list(trained.values()), retain_graph=True, materialize_grads=True)
    return dict(zip(trained, found, strict=True))


def never_ending(module):
    module.captioner.decoder.to_words.bias.data[END] = -1e4
    return module
