from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close

from benchmarks.emulated_gpu import emulated_gpu
from datamodules.batch import Captions
from lightning_modules.blocks.backends.choice import backend_for, fixed_shapes
from lightning_modules.blocks.decoders import FcDecoder
from tests.lightning_modules.generated import CAPTIONS, SHAPE, batch_of, padded


def checks(device="cpu"):
    backend = backend_for(torch.empty(0, device=device))
    return [time for time in range(7) if backend.is_check_due(time)]


def test_only_a_cpu_asks_at_every_word_who_has_ended():
    assert checks() == [1, 2, 3, 4, 5, 6]
    assert checks("meta") == [3, 6]
    with emulated_gpu():
        assert checks() == [3, 6]
    with fixed_shapes():
        assert checks() == []


class Halved(FcDecoder):
    def advance(self, memory, rows, known, state):
        return super().advance(memory, rows, known / 2, state)


@pytest.mark.parametrize("backend", [nullcontext, emulated_gpu], ids=["plain", "cuda"])
@pytest.mark.parametrize("kind", [FcDecoder, Halved])
def test_whole_captions_give_the_states_of_single_steps(kind, backend):
    torch.manual_seed(0)
    decoder, images = kind(SHAPE.vocabulary_size, SHAPE.pooled_width, 5, 8, 0.0), batch_of().images
    memory = decoder.encode(images._replace(pooled=images.pooled.float()))
    captions, first = Captions.pack(*padded(CAPTIONS)), tuple(torch.randn(2, len(CAPTIONS), 8))
    state, expected = tuple(part[captions.rows.image] for part in first), []
    for words in captions.inputs.split(captions.sizes):
        rows, state = captions.rows.first(len(words)), tuple(part[: len(words)] for part in state)
        hidden, state = decoder.hidden_step(memory, rows, words, state)
        expected.append(hidden)
    with backend():
        assert_close(decoder.run(memory, captions, first).hidden, (torch.cat(expected),))
