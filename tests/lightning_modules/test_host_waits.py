"""A GPU must never wait for the host at each word. On a CPU, the calls that would wait are counted."""

import warnings
from contextlib import contextmanager
from dataclasses import replace

import pytest
import torch
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from datamodules.vocabulary import END
from lightning_modules.blocks.backends import choice
from lightning_modules.decoding.search import Search
from lightning_modules.decoding.word_model import Ensemble
from lightning_modules.options import TeacherForcing
from tests.lightning_modules.generated import (
    DEVICES,
    EVERY_STAGE,
    FOUR_METHODS,
    SHAPE,
    batch_of,
    build,
    draw_images,
    never_ending,
    padded,
    reward_for,
    start,
)

pytestmark = pytest.mark.parametrize("device", DEVICES)

SHORT, LONG = 6, 18
CHECKS = (LONG - SHORT) // 3  # Free decoding may ask who has ended at every third word.


@pytest.fixture(autouse=True)
def checks_as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(choice, "WORDS_BETWEEN_CHECKS_ON_A_CPU", choice.WORDS_BETWEEN_CHECKS)


class Operators(TorchDispatchMode):
    """Those whose value or size the host must learn, in the backward pass too."""

    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags)
        if operator.overloadpacket.__name__ in ("index", "index_put", "index_put_"):
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        self.waits += [operator] if waits else []
        return operator(*args, **kwargs or {})


class Copies(TorchFunctionMode):
    """Copies between host and device, which on a CPU reach no operator."""

    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_function__(self, function, types, args=(), kwargs=None):
        copies = Tensor.tolist, Tensor.numpy, Tensor.cpu, Tensor.__array__, torch.tensor, Tensor.new_tensor
        self.waits += [function] if function in copies else []
        return function(*args, **kwargs or {})


@contextmanager
def recorded_waits(device):
    waits = []
    if device == "cpu":
        with Operators(waits), Copies(waits):
            yield waits
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits += [warning for warning in caught if "called a synchronizing" in str(warning.message)]


def count_waits(device, work):
    if device == "cuda":
        work()  # Its libraries may wait while they start.
    with recorded_waits(device) as waits:
        work()
    return len(waits)


def test_the_count_sees_every_kind_of_wait(device):
    x = torch.ones(1, device=device)
    for work in (x.item, x.tolist, x.nonzero, x.cpu, x.unique, lambda: bool(x), lambda: x[x > 0]):
        assert count_waits(device, work) > 0, work
    assert count_waits(device, lambda: x[x.long() - 1] * 2) == 0


def waits_in_a_step(device, method, stage, length, forcing=None):
    torch.manual_seed(0)
    shape = replace(SHAPE, max_length=length)
    captions = [[[2] * (length - 1) + [END], [3] * (length // 2) + [END]], [[4, END]]]
    module = start(never_ending(build(method, shape)).to(device), stage, captions)
    module.start_stage(stage, forcing=forcing)
    batch = move_data_to_device(batch_of(captions), device)
    return count_waits(device, lambda: module.losses(batch)["loss"].backward())


@pytest.mark.parametrize(("method", "stage"), [each for each in EVERY_STAGE if each[1] != "self_critical"])
def test_training_on_human_captions_never_waits(device, method, stage):
    assert waits_in_a_step(device, method, stage, SHORT) == 0


def test_scheduled_sampling_never_waits(device):
    forcing = TeacherForcing(label_smoothing=0.1, scheduled_sampling=0.5)
    assert waits_in_a_step(device, "updown-hsg", "cross_entropy", SHORT, forcing) == 0


@pytest.mark.parametrize("method", FOUR_METHODS)
def test_a_self_critical_step_waits_only_every_few_words(device, method):
    short, long = (waits_in_a_step(device, method, "self_critical", length) for length in (SHORT, LONG))
    assert long - short <= CHECKS


def test_the_reward_never_waits(device):
    reward = reward_for().to(device)
    arguments = [part.to(device) for part in (*padded([[[2, 5, 2, 3, 9, END]]]), torch.tensor([0]))]
    assert count_waits(device, lambda: reward(*arguments)) == 0


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"beam": 3, "length_penalty": 1.0},
        {"sample": True, "top_k": 4, "top_p": 0.9},
        {"beam": 4, "groups": 2},
    ],
    ids=["greedy", "beam", "sampled", "diverse"],
)
def test_decoding_waits_only_every_few_words(device, options):
    images = move_data_to_device(draw_images(3), device)
    model = Ensemble([never_ending(build(method)).to(device)(images) for method in FOUR_METHODS])
    search = Search(**options, no_unknown=True, no_repeated_trigrams=True)
    assert (search(model, LONG).lengths == LONG).all()
    short = count_waits(device, lambda: search(model, SHORT))
    assert count_waits(device, lambda: search(model, LONG)) - short <= CHECKS
