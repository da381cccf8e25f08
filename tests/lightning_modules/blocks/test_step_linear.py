import math
import random
from contextlib import suppress

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from lightning_modules.blocks.step_linear import LARGE_WEIGHT, StepLinear, unrolled
from tests.lightning_modules.generated import batch_of, build, gradients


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


def random_program(kind, seed):
    """A random loop over two layers, and then random questions to autograd. Returns every answer."""
    draw = random.Random(seed)
    torch.manual_seed(seed)
    layers = nn.ModuleList(kind(3, 3, bias=draw.random() < 0.5) for _ in range(2)).double()
    layers[1].weight.requires_grad_(draw.random() < 0.7)
    leading = [draw.choice([0, 1, 2, 2, 3, 3]) for _ in range(draw.randrange(4))]
    inputs = torch.randn(*leading, 3, dtype=torch.float64, requires_grad=True)
    hidden, losses = inputs, [inputs.sum()]
    with unrolled(layers):
        for _ in range(draw.randint(1, 6)):
            with torch.set_grad_enabled(draw.random() < 0.85):
                change = draw.choice(layers)(hidden).tanh_()
            hidden = hidden + change
            losses.append(hidden.square().sum())
    leaves = [inputs, *(each for each in layers.parameters() if each.requires_grad)]
    answers = [hidden]
    for _ in range(6):
        loss, wanted = draw.choice(losses), draw.sample(leaves, draw.randint(1, 2))
        if draw.random() < 0.25:
            loss.backward(retain_graph=True, inputs=draw.choice([None, wanted]))
            continue
        again = draw.random() < 0.5
        found = torch.autograd.grad(loss, wanted, retain_graph=True, create_graph=again, allow_unused=True)
        answers += found
        if again:  # A gradient penalty, which a later question may differentiate in turn.
            losses.append(loss + sum(each.sin().sum() for each in found if each is not None))
    return [*answers, *(leaf.grad for leaf in leaves)]


def test_any_use_of_autograd_gives_what_a_linear_layer_gives():
    for seed in range(300):
        assert_close(random_program(StepLinear, seed), random_program(nn.Linear, seed), msg=f"seed {seed}")


def two_steps(layer, inputs):
    with unrolled(layer):
        return layer(layer(inputs).tanh())


def after_a_failed_pass(layer, inputs):
    outputs = two_steps(layer, inputs)
    with inputs.register_hook(lambda _: 1 / 0), suppress(ZeroDivisionError):
        outputs.sum().backward(retain_graph=True)
    return gradients(outputs.square().sum(), layer)


def as_a_jacobian(layer, inputs):
    outputs = two_steps(layer, inputs)
    directions = torch.randn(3, *outputs.shape)
    return torch.autograd.grad(outputs, [inputs, layer.weight], directions, is_grads_batched=True)


def through_torch_func(layer, inputs):
    return torch.func.jacrev(lambda each: two_steps(layer, each))(inputs)


def with_autocast_for_one_step(layer, inputs):
    with unrolled(layer):
        with torch.autocast("cpu", torch.bfloat16):
            rough = layer(inputs)
        exact = layer(inputs)
    return rough, exact, gradients(rough.sum() + exact.sum(), layer)


def in_double_precision_under_autocast(layer, inputs):
    with torch.autocast("cpu", torch.bfloat16):
        return two_steps(layer.double(), inputs.double())


@pytest.mark.parametrize(
    "use",
    [
        after_a_failed_pass,
        as_a_jacobian,
        through_torch_func,
        with_autocast_for_one_step,
        in_double_precision_under_autocast,
    ],
)
def test_rarer_uses_give_what_a_linear_layer_gives(use):
    answers = []
    for kind in (StepLinear, nn.Linear):
        torch.manual_seed(0)
        answers.append(use(kind(4, 4, bias=False), torch.randn(2, 5, 4, requires_grad=True)))
    assert_close(*answers)


def test_a_saliency_map_leaves_a_decoders_gradients_as_they_were():
    module, batch = build("updown"), batch_of()
    images = module.preprocess(batch.images)
    loss, _ = module.word_loss(
        batch, module.captioner(images._replace(regions=images.regions.requires_grad_()))
    )
    before = gradients(loss, module)
    torch.autograd.grad(loss, images.regions, retain_graph=True)
    assert_close(gradients(loss, module), before)
