import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from lightning_modules.blocks.step_linear import LARGE_WEIGHT, StepLinear, unrolled
from tests.lightning_modules.generated import gradients


@pytest.mark.parametrize("width", [4, math.isqrt(LARGE_WEIGHT)])
def test_an_unrolled_layer_has_the_results_and_gradients_of_a_linear_one(width):
    torch.manual_seed(0)
    ours, plain, inputs = StepLinear(width, width), nn.Linear(width, width), torch.randn(width, 5).T
    plain.load_state_dict(ours.state_dict())

    def loop(layer):
        hidden, total = inputs, 0
        with unrolled(layer):
            for rows in (5, 3, 3, 1):
                hidden = layer(hidden[:rows]).tanh()
                total = total + hidden.sum()
            layer(hidden)  # A step that the loss never uses.
        return total + layer(inputs).square().sum()

    loss = loop(ours)
    assert_close(loss, loop(plain))
    for _ in range(2):
        assert_close(gradients(loss, ours), gradients(loop(plain), plain))


def test_an_error_in_the_loop_leaves_no_stale_weight():
    layer = StepLinear(2, 2)
    with pytest.raises(RuntimeError), unrolled(layer):
        layer(torch.zeros(1, 3))
    assert layer.shared is None
