"""Every stage's forward pass on fake CUDA tensors, where one that was left on the host is an error."""

from contextlib import contextmanager

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode

from datamodules.batch import Captions
from lightning_modules.blocks.backends.choice import fixed_shapes
from tests.lightning_modules.generated import CAPTIONS, EVERY_STAGE, batch_of, build, padded, start

# One method for each decoder, stage and kind of guidance, as a fake operator costs far more than a real one.
METHODS = ("ltg-review-net", "lstm-a5", "fc-hsg", "updown-ltg-hsg", "transformer-hsg", "att2in", "aoa")
STAGES = [(method, stage) for method, stage in EVERY_STAGE if method in METHODS]


class WithoutADriver(TorchFunctionMode):
    """Stands in for the calls that ask the driver what the GPU can do."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.lstm:
            inputs, (hidden, cell), (from_input, from_hidden) = args
            return (inputs @ from_input.T + hidden @ from_hidden.T)[..., : cell.size(2)] * cell, None
        if function is torch.ops.aten._thnn_fused_lstm_cell:
            gates, more, cell = args
            assert gates.dtype == more.dtype == cell.dtype
            return ((gates + more)[:, : cell.size(1)] * cell,) * 3
        if function is torch.nn.functional.scaled_dot_product_attention:
            queries, keys, values, allowed = args
            scores = queries @ keys.mT
            return (scores if allowed is None else scores * allowed) @ values
        return function(*args, **kwargs)


@contextmanager
def fake_cuda(dtype):
    before = torch.get_autocast_dtype("cuda")
    torch.set_autocast_enabled("cuda", dtype != torch.float32)  # torch.autocast wants a real GPU.
    torch.set_autocast_dtype("cuda", dtype)
    try:
        with FakeTensorMode(allow_non_fake_inputs=True), WithoutADriver(), torch.no_grad():
            yield
    finally:
        torch.set_autocast_enabled("cuda", False)
        torch.set_autocast_dtype("cuda", before)


def on_cuda(tensor):
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda")


def losses(module, stage, dtype):
    batch, tokens = batch_of(), padded(CAPTIONS)
    with fake_cuda(dtype):
        for part in (*module.modules(), *module.self_critical.reward.modules()):
            for tensors in (part._parameters, part._buffers):
                tensors.update({name: on_cuda(each) for name, each in tensors.items() if each is not None})
        batch = torch.utils._pytree.tree_map_only(torch.Tensor, on_cuda, batch)
        if stage != "self_critical":  # Packed samples have sizes that depend on values.
            return module.losses(batch)
        with fixed_shapes():
            return module.losses(batch._replace(captions=Captions.pad(*map(on_cuda, tokens))))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(("method", "stage"), STAGES)
def test_every_term_is_on_the_gpu_in_full_precision(method, stage, dtype):
    found = losses(start(build(method), stage), stage, dtype)
    assert {(value.device.type, value.dtype) for value in found.values()} == {("cuda", torch.float32)}


def test_a_tensor_that_is_left_on_the_host_fails():
    module = start(build("fc"), "cross_entropy")
    module.trace_terms = lambda batch, reading, trace: trace.hidden[0] * torch.ones(8)
    with pytest.raises(RuntimeError, match=r"(?i)device"):
        losses(module, "cross_entropy", torch.float32)
