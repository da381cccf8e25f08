"""Optimisers and clipping that pass over the weights as few times as torch allows."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from caption_metrics.importing import import_named
from lightning_modules.options import OPTIMISERS, Optimisation, name_and_arguments


def build_optimiser(
    parameters: Sequence[nn.Parameter],
    options: Optimisation,
    scaled: bool = False,
    rates: Mapping[nn.Parameter, float] | None = None,
) -> torch.optim.Optimizer:
    """`scaled` is for fp16: a fused optimiser unscales the gradients itself, too late for clipping.

    `rates` are multiples of the learning rate. Each gets a group, and the highest comes first.
    """
    name, arguments = name_and_arguments(options.optimiser)
    kind = getattr(torch.optim, OPTIMISERS[name]) if name in OPTIMISERS else import_named(name, "optimiser")
    usual: dict[str, Any] = {"lr": options.learning_rate}
    if options.weight_decay or "weight_decay" in inspect.signature(kind).parameters:
        usual["weight_decay"] = options.weight_decay
    device = parameters[0].device.type
    on_cuda = name != "adagrad" or torch.__version__ >= "2.12"
    if name in OPTIMISERS and not scaled and (device == "cpu" or (device == "cuda" and on_cuda)):
        usual["fused"] = True
    groups: dict[float, list[nn.Parameter]] = {}
    for parameter in parameters:
        groups.setdefault((rates or {}).get(parameter, 1), []).append(parameter)
    if groups.keys() == {1}:
        return kind(parameters, **usual | arguments)
    rate = (usual | arguments)["lr"]
    grouped = [{"params": groups[each], "lr": each * rate} for each in sorted(groups, reverse=True)]
    return kind(grouped, **usual | arguments)


def clip_gradients(optimiser: torch.optim.Optimizer, limit: float, by_value: bool = False) -> None:
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    (nn.utils.clip_grad_value_ if by_value else nn.utils.clip_grad_norm_)(parameters, limit)
