"""A trained model, from a run folder or from one checkpoint alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import torch

from datamodules.batch import Images
from datamodules.collation import Collator
from datamodules.dataset import Dataset
from datamodules.features.device import best_device
from datamodules.karpathy import KarpathyDataModule
from datamodules.vocabulary import Vocabulary, before_end
from guidecap.config.methods import declared_stages
from guidecap.config.schema import Config
from guidecap.config.suggestions import nearest
from guidecap.errors import ExperimentError
from guidecap.runs.checkpoint_files import read_checkpoint
from guidecap.runs.folder import RunFolder
from guidecap.runs.model_sources import check_features, read_model
from guidecap.training.data import datamodule_class
from guidecap.training.stored_module import rebuild
from lightning_modules.base import CaptioningModule
from lightning_modules.catalogue import captioning_stages
from lightning_modules.checkpointing import Header
from lightning_modules.decoding.search import Search
from lightning_modules.replayed import ReplayedSearch


@dataclass(frozen=True)
class TrainedModel:
    path: Path
    header: Header
    config: Config
    vocabulary: Vocabulary
    module: CaptioningModule
    # The last stage to change its weights, or None if they are still those of `init=`.
    trained_until: str | None
    searches: dict[Any, ReplayedSearch] = field(default_factory=dict, repr=False)  # each keeps its graphs

    def search(self, changes: Mapping[str, Any] | None = None) -> Search:
        """The preset's search, with those `changes` that are not None."""
        changes = {name: value for name, value in (changes or {}).items() if value is not None}
        known = [each.name for each in fields(Search)]
        for name in changes.keys() - known:
            raise ExperimentError(f"There is no search option {name}.{nearest(name, known)}")
        if changes.get("sample"):
            changes = {"beam": 1, "length_penalty": 0.0} | changes
        if 1 in (changes.get("beam"), changes.get("groups")):
            changes = {"groups": 1, "diversity": Search.diversity} | changes
        try:
            search = replace(self.config.search, **changes)
            search.prefix_tokens(self.vocabulary, self.module.shape.max_length)
        except ValueError as error:
            raise ExperimentError(f"{error}.") from error
        return search

    def check_fits(self, dataset: Dataset) -> None:
        check_features(dataset, self.header, self.path)

    def datamodule(self, path: Path) -> KarpathyDataModule:
        """A dataset, served as the model's training set was."""
        kind = datamodule_class(self.config)
        data = kind(path, vocabulary=self.vocabulary, max_length=self.module.shape.max_length)
        self.module.ask_for_pixels(data)
        return data

    @property
    def collator(self) -> Collator:
        return datamodule_class(self.config).collator_class(self.vocabulary, self.module.shape.max_length)


def load_model(
    run: Path,
    stage: str | None = None,
    device: str | int | torch.device | None = None,
    trust_code: bool = False,
) -> TrainedModel:
    device = best_device() if device is None else device
    try:
        torch.zeros(1, device=device).cpu()
    except (
        RuntimeError,
        AssertionError,
        TypeError,
        ImportError,
    ) as error:  # Which one depends on the device.
        raise ExperimentError(
            f"device={device!r} cannot be used ({str(error).splitlines()[0]:.100}). Give cpu, cuda or cuda:N."
        ) from error
    path, header, _, steps = stored = read_model(run, stage, trust_code)
    config, module = rebuild(stored, trust_code)
    module.to(device)
    return TrainedModel(
        path,
        header,
        config,
        header.origin.vocabulary,
        module,
        _trained_until(path, header.stage, steps, config),
    )


def _trained_until(path: Path, stage: str, steps: int | None, config: Config) -> str | None:
    """A stage's best checkpoint is from before its first step for as long as no later one beats it."""
    if steps != 0:
        return stage
    captioning = captioning_stages(declared_stages(config))
    if not (earlier := [name for name in captioning[: captioning.index(stage)] if config.epochs(name)]):
        return None
    # Without `init`, the first of them cannot have kept its start.
    run = RunFolder.around(path) if config.init or len(earlier) > 1 else None
    if run and (path := run.best(earlier[-1])).exists():
        return _trained_until(path, earlier[-1], read_checkpoint(path)[1].get("global_step"), config)
    return earlier[-1]


def describe(models: Sequence[TrainedModel], images: Images, search: Search) -> list[list[str]]:
    """Each image's `n_best` captions. Several models decode as an ensemble."""
    return [list(map(models[0].vocabulary.decode, own)) for own in search_tokens(models, images, search)]


@torch.no_grad()
def search_tokens(
    models: Sequence[TrainedModel], images: Images, search: Search
) -> list[list[Sequence[int]]]:
    """The same captions as token ids, without the end token."""
    first = models[0]
    modules, device = [model.module for model in models], first.module.device
    key = repr(search), *(next(module.parameters()).data_ptr() for module in modules)
    decode = first.searches.setdefault(key, ReplayedSearch(modules, search, first.vocabulary))
    replay = first.config.cuda_graphs and device.type == "cuda" and images.pixels is None
    decoded = decode(images.on(device), replay=replay)
    return [
        [before_end(tokens) for tokens, possible in zip(captions, found, strict=True) if possible]
        for captions, found in zip(
            decoded.tokens.tolist(), (decoded.log_probabilities != -torch.inf).tolist(), strict=True
        )
    ]
