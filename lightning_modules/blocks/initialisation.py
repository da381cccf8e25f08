"""First weights that are drawn uniformly, in place of torch's defaults."""

from torch import nn

from lightning_modules.blocks.guiding import GuidingNetwork

# The parts into which the paper's one LSTM matrix is split, by when their inputs become known.
LSTM_LAYERS = ("from_step", "from_word", "from_image", "from_guide")


def initialise_all(network: nn.Module, limit: float) -> None:
    """A guiding network that starts as the attributes keeps that start."""
    guides = (each for each in network.modules() if isinstance(each, GuidingNetwork))
    kept = {weight for guide in guides if not guide.starts_at_random for weight in guide.parameters()}
    for parameter in network.parameters():
        if parameter not in kept:
            nn.init.uniform_(parameter, -limit, limit)


def initialise_lstms(network: nn.Module, limit: float) -> None:
    for name, layer in network.named_modules():
        if name.rpartition(".")[2] in LSTM_LAYERS:
            initialise_all(layer, limit)
