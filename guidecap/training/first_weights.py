"""Handing the weights of `init=` to a new module."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from guidecap.errors import ExperimentError
from guidecap.runs.checkpoint_files import write_checkpoint
from guidecap.runs.folder import RunFolder
from guidecap.runs.identity import weights_digest
from guidecap.runs.inheritance import init_source
from guidecap.runs.memory import pictures_behind
from guidecap.runs.model_sources import read_model
from lightning_modules.base import CaptioningModule
from lightning_modules.catalogue import captioning_stages
from lightning_modules.checkpointing import FORMAT_VERSION
from lightning_modules.options import DataShape, name_and_arguments
from lightning_modules.transfer import take_weights


class FirstWeights:
    def __init__(self, init: str, out: str, data: Path, trust_code: bool) -> None:
        self.name, self._source = init, read_model(init_source(init, out), None, trust_code)
        self.header, self.weights = self._source.header, self._source.weights
        self.pictures = pictures_behind(self._source.path, self.header, data)
        if self._source.path != RunFolder(out).init:
            self.header = replace(
                self.header, format_version=FORMAT_VERSION, trained_on=self.pictures.to_text()
            )

    @property
    def digest(self) -> str:
        return weights_digest(self.weights)

    def hand_to(
        self, module: CaptioningModule, build: Callable[[DataShape], CaptioningModule], stages: Sequence[str]
    ) -> str:
        """Says what was taken and what is new. `stages` are those that the run will train."""
        assert module.origin
        weights = self.weights
        theirs, ours = (
            [name_and_arguments(each)[0] for each in named]
            for named in (self.header.config.get("guides", ()), module.guides.named)
        )
        if theirs != ours:  # Gates know their guides only by position.
            weights = {name: each for name, each in weights.items() if "captioner.gates." not in name}
        taken = take_weights(module, build, weights, self.header.words)
        for stage in module.stages:
            if stage not in (*stages, *module.inherited, *captioning_stages(module.stages)):
                raise ExperimentError(f"{stage}.epochs must be at least 1: {self.name} has not trained it.")
        sizes = {name: each.numel() for name, each in module.named_parameters()}
        new = dict.fromkeys(name.rpartition(".")[0] for name in sizes if name not in taken)
        parts = {name.rpartition(".")[0] for name in taken if name in sizes}
        shown = dict.fromkeys(_widest(name, parts) for name in new)
        share, known = sum(sizes.get(name, 0) for name in taken) / sum(sizes.values()), len(self.header.words)
        return (
            f"Starting from {self.name} ({self.header.config['method']} after {self.header.stage}). Reusing "
            f"{known:,} words and {share:.0%} of the weights. Newly initialised: "
            f"{', '.join([f'{len(module.origin.words) - known:,} words', *shown])}."
        )

    def keep_in(self, folder: RunFolder) -> None:
        if self._source.path != folder.init:
            write_checkpoint(folder.init, {"state_dict": self.weights}, self.header)


def _widest(part: str, taken: set[str]) -> str:
    """The outermost submodule around `part` of which nothing was taken."""
    parent = part.rpartition(".")[0]
    return (
        _widest(parent, taken)
        if parent and not any(f"{each}.".startswith(f"{parent}.") for each in taken)
        else part
    )
