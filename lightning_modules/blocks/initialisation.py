"""First weights that are drawn uniformly, in place of torch's defaults. Only our own new layers get them."""

from torch import nn

from lightning_modules.blocks.guiding import GuidingNetwork
from lightning_modules.blocks.pretrained import pretrained_parts

# The parts into which the paper's one LSTM matrix is split, by when their inputs become known.
LSTM_LAYERS = ("from_step", "from_word", "from_image", "from_guide")


def initialise_all(network: nn.Module, limit: float) -> None:
    _draw(network, limit, _kept(network))


def initialise_lstms(network: nn.Module, limit: float) -> None:
    kept = _kept(network)
    for name, layer in network.named_modules():
        if name.rpartition(".")[2] in LSTM_LAYERS:
            _draw(layer, limit, kept)


def _draw(layer: nn.Module, limit: float, kept: set[nn.Parameter]) -> None:
    for parameter in layer.parameters():
        if parameter.requires_grad and parameter not in kept:
            nn.init.uniform_(parameter, -limit, limit)


def _kept(network: nn.Module) -> set[nn.Parameter]:
    """Those of a pretrained part, of another's class, and of a guide that starts as the attributes."""
    parts = [part for _, _, part in pretrained_parts(network)]
    parts += [
        each
        for each in network.modules()
        if not _is_ours(type(each)) or (isinstance(each, GuidingNetwork) and not each.starts_at_random)
    ]
    return {weight for part in parts for weight in part.parameters()}


def _is_ours(kind: type) -> bool:
    """One of our blocks, a subclass of one, or one of the torch layers that they are made of."""
    extends_a_block = any(base.__module__.startswith("lightning_modules.") for base in kind.__mro__)
    return extends_a_block or kind.__module__.startswith("torch.nn.")
