"""What a module's user froze, told apart from what a stage freezes for its own duration."""

from torch import nn

from lightning_modules.blocks.pretrained import pretrained_parts


class Freezer:
    """Knows parameters by name. Any change to `requires_grad` that it did not make is the user's."""

    def __init__(self) -> None:
        self.frozen: set[str] = set()
        self.came_trained: set[str] = set()  # They arrived in a pretrained part, or in eval mode.
        self._flags: dict[str, bool] = {}

    def notice(self, module: nn.Module) -> set[str]:
        """Takes in what the user has changed since the last call, and gives all that they have frozen."""
        flags = _flags_of(module)
        if new := flags.keys() - self._flags.keys():
            pretrained = tuple(f"{path}." for path, _, _ in pretrained_parts(module))
            self.came_trained |= {
                name
                for name in new
                if name.startswith(pretrained) or not module.get_submodule(name.rpartition(".")[0]).training
            }
        # To freeze everything is to put a model to use, and says nothing of any one part.
        if any(flags.values()):
            changed = {name for name, flag in flags.items() if flag != self._flags.get(name, True)}
            self.frozen = (self.frozen - changed) | {name for name in changed if not flags[name]}
        self._flags = flags
        return self.frozen

    def train_only(self, module: nn.Module, parameters: set[nn.Parameter]) -> None:
        for parameter in module.parameters():
            parameter.requires_grad_(parameter in parameters)
        self._flags = _flags_of(module)

    def frozen_modules(self, module: nn.Module) -> list[nn.Module]:
        """Those that have weights, all of which the user froze."""
        frozen = {each for name, each in module.named_parameters() if name in self.frozen}
        parts = module.modules() if frozen else ()
        return [part for part in parts if (own := set(part.parameters())) and own <= frozen]


def _flags_of(module: nn.Module) -> dict[str, bool]:
    return {name: each.requires_grad for name, each in module.named_parameters(remove_duplicate=False)}
