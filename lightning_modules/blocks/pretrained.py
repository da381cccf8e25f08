"""Telling the parts of a network that came trained, or that their user froze, from its new layers."""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import TypeVar

from torch import nn

Network = TypeVar("Network", bound=nn.Module)


def pretrained_parts(network: nn.Module, prefix: str = "") -> Iterator[tuple[str, str, nn.Module]]:
    """The outermost submodules that say where their weights came from: each one's path, source and self.

    A model of `transformers` or timm says so. Any other does when it is given a `name_or_path`.
    """
    for child, part in network.named_children():
        timm = getattr(part, "pretrained_cfg", {})
        if source := getattr(part, "name_or_path", "") or timm.get("hf_hub_id") or timm.get("architecture"):
            yield prefix + child, str(source), part
        else:
            yield from pretrained_parts(part, f"{prefix}{child}.")


def public_name(source: str) -> str:
    """Without a local path, which means nothing on another machine."""
    return Path(source).name if Path(source).is_absolute() else source


def copy_sharing_frozen(network: Network) -> Network:
    """A copy with weights of its own, except for the frozen ones, which would only double the memory."""
    return deepcopy(network, {id(each): each for each in network.parameters() if not each.requires_grad})
