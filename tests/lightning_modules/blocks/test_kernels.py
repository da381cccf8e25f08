import pytest
import torch
from torch.overrides import TorchFunctionMode

from lightning_modules.blocks.multi_head import MultiHeadAttention
from tests.lightning_modules.generated import on_a_gpu


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this torch has no CUDA kernels")
def test_cuda_bmm_is_torchs_own_kernel():
    """The dispatcher says where each kernel was registered, and Triton's is registered from Python."""
    [kernel] = (
        line for line in torch._C._dispatch_dump("aten::bmm").splitlines() if line.startswith("CUDA:")
    )
    assert "RegisterCUDA" in kernel


def test_attention_switches_cudnn_off_and_then_on_again():
    allowed = []

    class Watch(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.nn.functional.scaled_dot_product_attention:
                allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
            return function(*args, **kwargs or {})

    with Watch():
        MultiHeadAttention(8, 2)(*torch.ones(3, 1, 2, 8))
    assert allowed == [False] and torch.backends.cuda.cudnn_sdp_enabled()


@on_a_gpu
def test_masked_attention_over_64_regions_has_finite_gradients():
    vectors = torch.randn(2, 64, 64, device="cuda", dtype=torch.bfloat16)
    queries, keys = (vectors / 100 + 4).requires_grad_(), vectors / 100 - 4  # Every score is near -128.
    padding = torch.zeros(2, 64, dtype=torch.bool, device="cuda")
    MultiHeadAttention(64, 1)(queries, vectors, keys, padding).square().sum().backward()
    assert queries.grad.isfinite().all()
