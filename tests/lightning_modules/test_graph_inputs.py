"""Extra fields pass through a graph, and text and ids never go stale in one."""

import pytest
import torch
from pytorch_lightning.utilities import move_data_to_device
from torch.testing import assert_close

from benchmarks.emulated_gpu import emulated_gpu
from datamodules.batch import CaptionExtras, ImageExtras
from lightning_modules.base import Term
from lightning_modules.decoding.search import Search
from lightning_modules.replayed import ReplayedSearch, ReplayedStep
from tests.lightning_modules.generated import DEVICES, batch_of, build, start


@pytest.fixture(params=DEVICES)
def device(request):
    with emulated_gpu() if request.param == "cpu" else torch.backends.cudnn.flags(allow_tf32=False):
        yield request.param


def batches(device, tags=lambda step: 2):
    """The first two, on which a graph is recorded and checked, have the same ids and text."""
    for step in range(4):
        batch, late = batch_of(), max(step, 1)
        count, per_image = batch.captions.lengths.shape
        images = batch.images._replace(
            ids=[late] * count,
            extras=ImageExtras(
                place=["x" * late] * count,
                shift=torch.full((count, 1), step / 2),
                salience=torch.full(batch.images.mask.shape, 1 + step / 2),
                tags=torch.ones(count, tags(step)),
            ),
        )
        weight = (torch.arange(count * per_image).view(count, -1) + step) * (batch.captions.lengths > 0)
        captions = batch.captions._replace(text=[["x" * late]] * count, extras=CaptionExtras(weight=weight))
        yield move_data_to_device(batch._replace(images=images, captions=captions), device)


def module_with(device, shift):
    module = start(build("updown").to(device), "cross_entropy")
    preprocess = module.preprocess
    module.preprocess = lambda images, *rest: preprocess(
        images._replace(regions=images.regions * images.extras["salience"][..., None] + shift(images)), *rest
    )
    return module


def weighted(batch, reading, trace):
    weights = batch.captions.per_token(batch.captions.extras["weight"])
    return {"own": Term((weights * reading.nll(trace)).sum())}


def assert_replays_rightly(module, batches):
    step, search = ReplayedStep(module, 9, [5]), ReplayedSearch([module], Search())
    for batch in batches:
        assert_close(step(batch), module.losses(batch), rtol=1e-3, atol=1e-4)
        assert_close(search(batch.images), search(batch.images, replay=False), rtol=1e-3, atol=1e-4)
    return step.graphed.works, search.graphed.works


def test_tensors_of_images_and_captions_are_replayed(device):
    module = module_with(device, lambda images: images.extras["shift"][..., None])
    module.trace_terms = weighted
    assert assert_replays_rightly(module, batches(device)) == (True, True)


@pytest.mark.parametrize(
    ("shift", "name"),
    [
        (lambda images: images.ids[0], "images.ids"),
        (lambda images: sum(map(len, images.extras.get("place"))), "images.extras.place"),
        (lambda images: isinstance(images.extras["place"], list), "images.extras.place"),
    ],
)
def test_a_method_that_reads_an_images_text_or_id_runs_without_graphs(device, caplog, shift, name):
    assert assert_replays_rightly(module_with(device, shift), batches(device)) == (False, False)
    assert caplog.text.count(f"without graphs, because it reads {name}, which is not a tensor") == 2


def test_only_training_gives_up_for_the_captions_text(device, caplog):
    module = module_with(device, lambda images: 0)
    module.trace_terms = lambda batch, reading, trace: {
        "own": Term(reading.nll(trace).sum() * len(batch.captions.text[0][0]))
    }
    assert assert_replays_rightly(module, batches(device)) == (False, True)
    assert "it reads captions.text" in caplog.text


def test_a_field_of_ever_new_shapes_does_not_pile_up_graphs(device, caplog):
    works, _ = assert_replays_rightly(
        module_with(device, lambda images: 0), batches(device, lambda step: 5 + step)
    )
    assert not works and "shapes of its extra fields change" in caplog.text
