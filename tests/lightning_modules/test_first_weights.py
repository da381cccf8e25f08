"""How a network starts, which decides whether it learns."""

import pytest
import torch
from torch.testing import assert_close

from guidecap.config.methods import build_module
from guidecap.config.recipes import resolve
from lightning_modules.blocks.caption_decoder import zipf_logits
from lightning_modules.options import DataShape
from tests.lightning_modules.generated import SHAPE, batch_of, start

NARROW = ["model.hidden=8", "model.embedding=5", "model.attention=4", "model.dropout=0", "review.steps=2"]


def fresh(preset, *settings, shape=SHAPE):
    module = build_module(resolve(preset, [*NARROW, *settings]), shape)
    return start(module, "cross_entropy")


@pytest.mark.parametrize("setting", ["size=paper", "size=small", "model.init_range=0.1"])
@pytest.mark.parametrize("decoder", ["soft-attention", "review-net"])
def test_ltg_starts_as_its_control(decoder, setting):
    guided, control = fresh(f"ltg-{decoder}", setting), fresh(f"mil-{decoder}", setting)
    torch.nn.init.normal_(control.attributes.weight, std=2, generator=torch.Generator().manual_seed(0))
    guided.attributes.load_state_dict(control.attributes.state_dict())
    assert_close(guided.losses(batch_of())["words"], control.losses(batch_of())["words"])


def test_the_guide_learns_without_drowning_the_attributes():
    """Wide features whose channels move together, as a CNN's do, at the papers' rate."""
    shape = DataShape(SHAPE.vocabulary_size, 1280, 9, 6)
    batch, moved = batch_of(shape=shape), {}
    batch = batch._replace(images=batch.images._replace(regions=batch.images.regions.abs()))
    for kind in ("attributes", "random"):
        module = fresh("ltg-soft-attention", f"ltg.start={kind}", shape=shape)
        guide, images = module.captioner.guide, module.preprocess(batch.images)
        first, losses = guide.as_input(guide(images)).detach(), []
        optimiser = torch.optim.Adagrad(guide.parameters(), lr=0.01)
        for _ in range(10):
            optimiser.zero_grad()
            losses.append(module.losses(batch))
            losses[-1]["loss"].backward()
            optimiser.step()
        assert losses[-1]["discriminative"] < losses[0]["discriminative"]
        moved[kind] = (guide.as_input(guide(images)) - first).abs().max()
    assert moved["attributes"] < 0.1 and moved["random"] > 1


def test_the_papers_range_is_for_the_lstms_alone():
    module = fresh("ltg-review-net")
    within = {name for name, each in module.captioner.named_parameters() if 0 < each.abs().max() <= 0.1}
    assert within == {
        name for name, _ in module.captioner.named_parameters() if ".lstm." in name or ".from_guide." in name
    } | {"decoder.from_word.weight", "decoder.from_word.bias"}
    assert_close(module.captioner.decoder.to_words.bias.data, zipf_logits(SHAPE.vocabulary_size))
