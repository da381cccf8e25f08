"""The bytes of a stage's tensors, in memory and in its checkpoints."""

import io
from collections.abc import Iterable
from dataclasses import asdict, dataclass

import torch
from torch import Tensor, nn

from guidecap.config.keys import flat_config
from guidecap.config.schema import Config, SelfCriticalConfig
from lightning_modules.base import CaptioningModule
from lightning_modules.optimiser import build_optimiser
from lightning_modules.options import StageOptions

ENTRY = 250  # what torch.save adds to each tensor
LOOP_STATE = 4_000  # Lightning's progress and the callbacks' state


@dataclass(frozen=True)
class StageSizes:
    weights: int  # the whole module's
    trained: int  # of those, and so also of their gradients
    state: int  # the optimiser's, any average of the weights, and any reference model
    best: int
    last: int


def stage_sizes(module: CaptioningModule, config: Config, stage: str, unfitted: int = 0) -> StageSizes:
    """Leaves the module as it is. Fitting its guides will add `unfitted` bytes."""
    before, module.stage = module.stage, stage
    try:
        stored, header = module.stored_weights(), module.header(flat_config(config))
    finally:
        module.stage = before
    options, parameters = config.stage(stage), list(module.parameters_in(stage))
    trained, (copies, entries) = bytes_of(parameters), _optimiser_state(options)
    state = round(trained * (copies + bool(options.ema)))
    if isinstance(options, SelfCriticalConfig) and options.kl:
        state += bytes_of(each for each in module.captioner.parameters() if each in set(parameters))
    torch.save([asdict(header), dict(module.hparams), list(stored)], plain := io.BytesIO())
    best = bytes_of(stored.values()) + unfitted + ENTRY * len(stored) + plain.tell() + LOOP_STATE
    last = best + state + ENTRY * len(parameters) * (entries + bool(options.ema))
    return StageSizes(bytes_of(module.state_dict().values()) + unfitted, trained, state, best, last)


def bytes_of(tensors: Iterable[Tensor]) -> int:
    """Tied weights count once, as they are stored once."""
    dense = (each if each.layout == torch.strided else each.values() for each in tensors)
    return sum({each.data_ptr(): each.nbytes for each in dense}.values())


def _optimiser_state(options: StageOptions) -> tuple[float, int]:
    """Its size as a multiple of a weight's, and its tensors for each weight, from one step on a small one."""
    weight = nn.Parameter(torch.ones(256, 256))
    weight.grad = torch.ones_like(weight)
    optimiser = build_optimiser([weight], options)
    with torch.random.fork_rng(devices=[]):
        optimiser.step(lambda: torch.zeros(()))  # type: ignore[arg-type, return-value]
    state = [each for each in optimiser.state[weight].values() if isinstance(each, Tensor)]
    return bytes_of(state) / weight.nbytes, len(state)
