import random

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

from datamodules.vocabulary import END
from lightning_modules.decoding.search import Search
from tests.lightning_modules.generated import SHAPE, batch_of, build, start

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    # Past its limit, torch would go on uncompiled with only a warning.
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        yield
    torch.compiler.reset()


def work(module, stage, seed):
    """A training step and a search, on a batch whose every size is drawn."""
    draw = random.Random(seed).randint
    captions = [
        [[*(draw(2, 11) for _ in range(draw(1, 5))), END] for _ in range(draw(1, 3))]
        for _ in range(draw(1, 7))
    ]
    batch = batch_of(captions, regions=draw(3, 9))
    torch.manual_seed(seed)
    losses = start(module, stage, captions).losses(batch)
    losses["loss"].backward()
    with torch.no_grad():
        decoded = Search(beam=3)(module.eval().captioner(module.preprocess(batch.images)), SHAPE.max_length)
    return losses, [parameter.grad for parameter in module.parameters() if parameter.requires_grad], decoded


def test_compiled_steps_give_equal_results():
    plain, fused, counter = build("updown-hsg"), build("updown-hsg"), CompileCounterWithBackend("inductor")
    fused.compile_steps()
    with torch.compiler.set_stance(force_backend=counter):
        for stage in ("cross_entropy", "self_critical"):
            assert_close(work(fused, stage, 0), work(plain, stage, 0), rtol=1e-4, atol=1e-5)
    assert counter.frame_count >= 4  # The LSTM and the attention, each with and without gradients.


@pytest.mark.parametrize("method", ["updown-hsg", "ltg-review-net"])
def test_new_batches_soon_compile_nothing_in_any_stage(method):
    module, counter = build(method), CompileCounterWithBackend("eager")
    module.compile_steps()
    counts = []
    with torch.compiler.set_stance(force_backend=counter):
        for seeds in (range(10), range(10, 30)):
            for stage in [stage for stage in module.stages if stage != "attributes"]:
                for seed in seeds:
                    work(module, stage, seed)
            counts.append(counter.frame_count)
    assert 4 <= counts[0] == counts[1] <= 12
