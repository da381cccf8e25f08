"""Optimisers and clipping that pass over the weights as few times as torch allows."""

from collections.abc import Sequence

import torch
from torch import nn

from lightning_modules.options import Optimisation

OPTIMISERS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "adagrad": torch.optim.Adagrad}


def build_optimiser(
    parameters: Sequence[nn.Parameter], options: Optimisation, scaled: bool = False
) -> torch.optim.Optimizer:
    """`scaled` is for fp16: a fused optimiser unscales the gradients itself, too late for clipping."""
    device = parameters[0].device.type
    fusable = device == "cpu" or (device == "cuda" and options.optimiser != "adagrad")
    return OPTIMISERS[options.optimiser](
        parameters,
        lr=options.learning_rate,
        weight_decay=options.weight_decay,
        fused=True if fusable and not scaled else None,
    )


def clip_gradients(optimiser: torch.optim.Optimizer, limit: float, by_value: bool = False) -> None:
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    (nn.utils.clip_grad_value_ if by_value else nn.utils.clip_grad_norm_)(parameters, limit)
