"""A GPU's path, fixed shapes and graphs. With no GPU, one is emulated."""

import random
from dataclasses import replace

import pytest
import torch
from pytorch_lightning.utilities import move_data_to_device
from torch.testing import assert_close

from benchmarks.emulated_gpu import emulated_gpu
from datamodules.batch import Captions
from datamodules.vocabulary import END
from lightning_modules.base import Term
from lightning_modules.blocks.backends.choice import fixed_shapes
from lightning_modules.decoding.search import Search
from lightning_modules.graph_inputs import tensors_of
from lightning_modules.options import TeacherForcing
from lightning_modules.replayed import ReplayedSearch, ReplayedStep
from tests.lightning_modules.generated import (
    CAPTIONS,
    DEVICES,
    EVERY_STAGE,
    FOUR_METHODS,
    OTHER_DECODERS,
    SHAPE,
    batch_of,
    build,
    draw_images,
    gradients,
    padded,
    start,
)

# The same padded shape as CAPTIONS, with other words, counts and lengths.
OTHERS = [[[3, END]], [[9, 8, 2, 2, 6, END], [5, 7, END], [6, END]], [[4, 4, 10, 2, END], [11, 3, END]]]


@pytest.fixture(params=DEVICES)
def device(request):
    with (
        emulated_gpu()
        if request.param == "cpu"
        else torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
    ):
        yield request.param


def other_batch(device):
    batch = batch_of(OTHERS)
    images = batch.images._replace(regions=batch.images.regions.flip(0), mask=batch.images.mask.flip(0))
    return move_data_to_device(batch._replace(images=images, positions=batch.positions.flip(0)), device)


def outcome(losses, module, batch, seed=0):
    torch.manual_seed(seed)
    found = losses(batch)
    return {name: value.detach() for name, value in found.items()}, gradients(found["loss"], module)


def captured(module, device):
    step, batch = ReplayedStep(module, 5, [3]), move_data_to_device(batch_of(), device)
    step(batch), step(batch)
    return step


@pytest.mark.parametrize(("method", "stage"), EVERY_STAGE)
def test_every_form_of_a_batch_has_the_same_losses_and_gradients(method, stage):
    module, batch = start(build(method), stage), batch_of()
    tokens, lengths = padded(CAPTIONS)
    noise = torch.nn.functional.pad(tokens, (0, 0, 0, 1), value=7)
    fixed = batch._replace(captions=Captions.pad(noise, torch.nn.functional.pad(lengths, (0, 1))))
    expected = outcome(module.losses, module, batch)
    with fixed_shapes():
        assert_close(outcome(module.losses, module, fixed), expected, rtol=1e-3, atol=1e-4)
    with emulated_gpu():
        assert_close(outcome(module.losses, module, batch), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("method", "stage"), EVERY_STAGE)
def test_a_step_recorded_on_one_batch_replays_on_another(method, stage, device, monkeypatch):
    module = start(build(method).to(device), stage)
    step, batch = captured(module, device), other_batch(device)
    with torch.no_grad():
        for weight in step.weights.values():
            weight.mul_(0.9)
    expected = outcome(module.losses, module, batch, seed=1)
    monkeypatch.setattr(module, "losses", None)
    assert_close(outcome(step, module, batch, seed=1), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
@pytest.mark.parametrize("method", ["fc-hsg", "updown-hsg"])
def test_a_replay_follows_the_seed_the_rate_the_weights_and_the_loss_scale(method, dtype, device):
    module = build(method, dropout=0.3).to(device)
    module.start_stage("cross_entropy", forcing=TeacherForcing(scheduled_sampling=0.1))
    batch, scale = other_batch(device), torch.tensor(1.0, device=device)

    def scaled(step):
        return lambda batch: torch.autocast(device, dtype)(step)(batch, scale)

    replayed = ReplayedStep(module, 5, [3])
    earlier = [outcome(scaled(replayed), module, batch, seed) for seed in range(3)]
    assert earlier[1][0]["loss"] != earlier[2][0]["loss"]
    module.forcing = TeacherForcing(scheduled_sampling=0.9, scheduled_sampling_epochs=1)
    module.captioner.decoder.to_words.weight.data.mul_(0.5), scale.fill_(8)
    fresh = outcome(scaled(ReplayedStep(module, 5, [3])), module, batch)
    assert_close(outcome(scaled(replayed), module, batch), fresh, rtol=0.02, atol=0.02)
    scale.fill_(1)
    assert_close(outcome(scaled(replayed), module, batch), fresh, rtol=0.02, atol=0.02)
    assert replayed.graphed.works


def test_varying_captions_and_regions_need_eight_shapes():
    draw, shapes = random.Random(0), set()
    step = ReplayedStep(build("fc", replace(SHAPE, max_length=20)), 100, [5] * 9 + [7])
    for _ in range(200):
        captions = [[[2] * draw.randint(1, 20)] * draw.randint(1, 7) for _ in range(2)]
        inputs = step._fixed(batch_of(captions, regions=draw.randint(10, 100)))
        assert (
            inputs["tokens"].count_nonzero()
            == inputs["lengths"].sum()
            == sum(len(each) for own in captions for each in own)
        )
        shapes.add(tuple(each.shape for each in tensors_of(inputs)))
    assert len(shapes) == 8


@pytest.mark.parametrize(
    "options",
    [{}, {"sample": True, "n_best": 2, "top_k": 4}, {"beam": 3, "n_best": 2, "no_repeated_trigrams": True}],
    ids=["greedy", "sampled", "beam"],
)
@pytest.mark.parametrize("methods", [FOUR_METHODS, *([each] for each in OTHER_DECODERS)], ids="+".join)
def test_a_search_recorded_on_some_images_replays_on_others(methods, options, device):
    modules = [build(method).to(device).eval() for method in methods]
    search, images = ReplayedSearch(modules, Search(**options)), draw_images(6).on(device)
    first, second = (type(images)(*(part[rows] for part in images[:3])) for rows in (slice(3), slice(3, 6)))
    earlier = search(first), search(first)
    torch.manual_seed(1)
    expected = search(second, replay=False)
    search.graphed.function = None
    torch.manual_seed(1)
    assert_close(search(second), expected)
    assert not torch.equal(earlier[0].log_probabilities, expected.log_probabilities)


@pytest.mark.parametrize(
    ("term", "reason"),
    [
        (lambda module, trace: trace.hidden[0].new_full((), module.step), "graph gave different results"),
        (
            lambda module, trace: trace.hidden[0].new_full((), trace.captions.lengths.sum().item()),
            "cannot be captured",
        ),
        (lambda module, trace: trace.hidden[0].square().sum(), "padding changes own"),
    ],
    ids=["a python number", "a wait", "unmasked"],
)
def test_a_method_that_cannot_be_replayed_warns_and_goes_on(term, reason, device, caplog):
    module, batch = start(build("fc").to(device), "cross_entropy"), other_batch(device)
    module.trace_terms = lambda batch, reading, trace: {"own": Term(term(module, trace))}
    step = ReplayedStep(module, 5, [3])
    for module.step in (10.0, 20.0, 30.0):
        assert_close(
            outcome(step, module, batch), outcome(module.losses, module, batch), rtol=1e-3, atol=1e-4
        )
    assert caplog.text.count("continues without graphs") == 1 and reason in caplog.text
