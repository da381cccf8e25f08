"""Guides with every decoder and stage. The stores here are generated."""

from dataclasses import replace

import pytest
import torch
from pytorch_lightning.utilities import move_data_to_device
from torch.testing import assert_close

from benchmarks.guides import GeneratedTrainingSet, generated_knowledge
from datamodules.batch import Captions
from lightning_modules.blocks.caption_decoder import CaptionDecoder
from lightning_modules.decoding.search import Search
from lightning_modules.decoding.word_model import Ensemble
from lightning_modules.replayed import ReplayedSearch
from tests.lightning_modules.generated import (
    EVERY_STAGE,
    FOUR_METHODS,
    OTHER_DECODERS,
    SHAPE,
    batch_of,
    build,
    draw_images,
    start,
)
from tests.lightning_modules.test_graphs import captured, device, other_batch, outcome  # noqa: F401
from tests.lightning_modules.test_host_waits import count_waits

GUIDES = ["words", {"neighbours": {"count": 4}}, {"retrieved": {"count": 6}}]


def guided(method, trained=True, seed=0):
    module = build(method, seed=seed)
    module.add_guides(GUIDES)
    torch.manual_seed(seed)
    with generated_knowledge():
        module.guides.fit(GeneratedTrainingSet(20, replace(SHAPE, max_length=9)))
    for name, weight in module.named_parameters():
        if trained and ".gates." in name:
            torch.nn.init.normal_(weight, std=0.3)
    return module


@pytest.mark.parametrize(("method", "stage"), EVERY_STAGE)
def test_a_guided_model_starts_as_its_control_and_its_gates_then_learn(method, stage):
    control, module = start(build(method), stage), start(guided(method, trained=False), stage)
    (expected, _), (losses, gradients) = (
        outcome(each.losses, each, batch_of()) for each in (control, module)
    )
    assert_close(losses, expected)
    gates = [gradient for name, gradient in gradients.items() if ".gates." in name]
    assert len(gates) == 3 * (stage not in ("attributes", "transformation"))
    assert all(gradient.any() for gradient in gates)


def test_the_logits_gain_each_gate_times_its_score():
    module, batch = guided("fc").eval(), batch_of()
    reading = module(batch.images)
    trace = reading.run(batch.captions)
    gates, scores = reading.gate_values(trace), module.guides(batch.images).guides
    for token, (hidden, image) in enumerate(zip(trace.hidden[-1], batch.captions.image, strict=True)):
        logits = reading.decoder.logits(hidden) + gates[token] @ scores[image]
        assert_close(reading.log_probs(trace)[token], logits.log_softmax(dim=0))


@pytest.mark.parametrize("method", [*FOUR_METHODS, *OTHER_DECODERS])
@torch.no_grad()
def test_the_beam_finds_the_probabilities_that_training_gives_its_captions(method):
    reading = guided(method).eval()(draw_images(3))
    decoded = Search(beam=3, n_best=3)(reading, SHAPE.max_length)
    captions = Captions.pack(decoded.tokens, decoded.lengths)
    totals = -captions.unpack(reading.nll(reading.run(captions))).sum(dim=2)
    assert_close(decoded.log_probabilities, totals, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("stage", ["cross_entropy", "self_critical"])
def test_a_guided_step_replays_on_another_batch(stage, device, monkeypatch):  # noqa: F811
    module = start(guided("transformer").to(device), stage)
    step, batch = captured(module, device), other_batch(device)
    expected = outcome(module.losses, module, batch, seed=1)
    monkeypatch.setattr(module, "losses", None)
    assert_close(outcome(step, module, batch, seed=1), expected, rtol=1e-3, atol=1e-4)


@torch.no_grad()
def test_an_ensemble_of_guided_and_plain_models_replays(device):  # noqa: F811
    modules = [each.eval().to(device) for each in (guided("transformer"), build("fc"))]
    replayed, images = ReplayedSearch(modules, Search(beam=2)), other_batch(device).images
    for _ in range(3):
        replayed(move_data_to_device(draw_images(3), device))
    expected = Search(beam=2)(Ensemble([module(images) for module in modules]), SHAPE.max_length)
    assert replayed(images).tokens.equal(expected.tokens) and replayed.graphed.works


def test_a_guided_step_never_waits_for_the_device(device):  # noqa: F811
    module = start(guided("transformer").to(device), "cross_entropy")
    batch = move_data_to_device(batch_of(), device)
    assert count_waits(device, lambda: module.losses(batch)["loss"].backward()) == 0


def test_mixed_precision_leaves_the_scores_as_they_are():
    module, images = start(guided("updown"), "cross_entropy"), draw_images(3)
    with torch.autocast("cpu", torch.bfloat16):
        scores = module.guides(images).guides
        module.losses(batch_of())["loss"].backward()
    assert scores.equal(module.guides(images).guides)
    assert module.captioner.gates.gate.weight.grad.isfinite().all()


def test_a_decoder_that_hides_its_states_is_refused_by_name(monkeypatch):
    module = build("transformer")
    monkeypatch.setattr(type(module.captioner.decoder), "hidden_step", CaptionDecoder.hidden_step)
    with pytest.raises(ValueError, match="give TransformerDecoder a hidden_step"):
        module.add_guides(["neighbours"])
