"""What makes a module's checkpoint self-contained, whichever Trainer wrote it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from pytorch_lightning import LightningModule
from torch import Tensor

from datamodules.features.device import best_device
from datamodules.io.paths import user_path
from datamodules.karpathy import KarpathyDataModule
from datamodules.origin import Origin
from datamodules.trained_pictures import TrainedPictures
from lightning_modules.arguments import KeepsHyperParameters, parameters_of, sections_of, to_plain
from lightning_modules.blocks.captioner import Captioner
from lightning_modules.catalogue import METHODS
from lightning_modules.decoding.search import Search
from lightning_modules.freezing import Freezer
from lightning_modules.guides.guide_set import GuideSet
from lightning_modules.guides.training_set import TrainingSet
from lightning_modules.options import DataShape, Named
from lightning_modules.stored_settings import migrated
from lightning_modules.stored_weights import (
    left_untrained,
    pretrained_tensors,
    reloaded,
    tensor_digest,
    without_placeholders,
    without_pretrained,
)

log = logging.getLogger(__name__)

HEADER = "guidecap"
# 3 had every weight, and 2 had no `trained_on`. 1 had no hyper-parameters, and its config had every key.
FORMAT_VERSION = 4


@dataclass
class Header:
    stage: str
    config: dict[str, Any]  # dotted keys
    words: list[str]
    shape: dict[str, int]
    fingerprint: str
    extractor: dict[str, Any] | None
    format_version: int = FORMAT_VERSION
    trained_on: str | None = field(default=None, repr=False)  # as in Origin, like the next two
    tokenizer_json: str | None = field(default=None, repr=False)
    image_fields: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.config = migrated(self.config)

    def section(self, name: str) -> dict[str, Any]:
        prefix = f"{name}."
        return {
            key.removeprefix(prefix): value for key, value in self.config.items() if key.startswith(prefix)
        }

    @property
    def origin(self) -> Origin:
        path, min_count = self.config.get("data", ""), self.config["captions.min_count"]
        later = self.trained_on, self.config["captions.tokenizer"], self.tokenizer_json, self.image_fields
        return Origin(path, min_count, self.words, self.fingerprint, self.extractor, *later)


class SelfContainedModule(LightningModule, metaclass=KeepsHyperParameters):
    """Saves its vocabulary, features and settings with its weights.

    What its user freezes stays in eval mode. If that is pretrained, only its name and digest are saved.
    """

    def __init__(self, shape: DataShape) -> None:
        super().__init__()
        self.shape, self.origin = shape, shape.origin
        self.stage, self.search = "cross_entropy", Search()
        self.reward_name = "cider"
        self.guides = GuideSet()
        self._freezer = Freezer()
        self._reloadable: dict[str, int | None] = {}  # the digests of pretrained tensors in a new module

    def after_construction(self) -> None:
        self._freezer.notice(self)
        for part in self._freezer.frozen_modules(self):
            part.eval()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in self._freezer.frozen_modules(self) if mode else ():
            part.eval()
        return self

    def add_guides(self, guides: Sequence[Named]) -> None:
        """Gives the module's captioners these guides, which are fitted when training begins.

        Args:
            guides: As the config key has them, such as `["words", {"neighbours": {"count": 8}}]`.
        """
        if self.guides:
            raise ValueError(f"This module already has the guides {self.guides.named}")
        if guides:
            self.guides = GuideSet(guides)
            for captioner in [each for each in self.modules() if isinstance(each, Captioner)]:
                captioner.add_gates(len(guides))

    def fit_guides(self, data: KarpathyDataModule, device: torch.device) -> None:
        """Fits any guides to the training split, unless they have been. `device` does the heavy work."""
        if self.guides and self.guides.fitted_to != data.dataset.manifest.fingerprint:
            self.guides.cpu().fit(TrainingSet(data.dataset, data.vocabulary, data.indices("train"), device))
            self.guides.to(self.device).fitted_to = data.dataset.manifest.fingerprint

    def header(self, settings: dict[str, Any] | None = None) -> Header:
        """`settings` are a run's. Without them, it has those that the module itself knows."""
        assert self.origin
        origin, config = self.origin, settings or self._own_settings(self.origin)
        return Header(
            self.stage,
            config,
            origin.words,
            to_plain(self.shape),
            origin.fingerprint,
            origin.extractor,
            trained_on=origin.trained_on,
            tokenizer_json=origin.tokenizer_json,
            image_fields=origin.image_fields,
        )

    def stored_weights(self, weights: Mapping[str, Tensor] | None = None) -> dict[str, Tensor]:
        """The state dict, or these `weights`, without the frozen tensors that the constructor loads again."""
        weights, names = self.state_dict() if weights is None else weights, self._freezer.notice(self)
        # By identity. A buffer, such as a running mean, holds still only in a part that is all frozen.
        frozen = {id(each) for name, each in self.named_parameters() if name in names}
        frozen |= {id(each) for part in self._freezer.frozen_modules(self) for each in part.buffers()}
        fixed = {
            key: tensor
            for _, _, tensors in pretrained_tensors(self)
            for key, tensor in tensors.items()
            if id(tensor) in frozen and key in weights
        }
        if fixed.keys() - self._reloadable.keys():
            self._reloadable = dict.fromkeys(fixed) | self._reloadable | self._built_again(frozen)
        return without_pretrained(weights, self, {key: self._reloadable[key] for key in fixed})

    def _built_again(self, own: set[int]) -> dict[str, int]:
        """The digests of a new module's pretrained tensors, under another seed.

        Nothing else shows that a tensor is safe to leave out. A library draws those that a file lacks at
        random, and a user may have loaded others since.
        """
        arguments = dict(self.hparams) | {next(iter(parameters_of(type(self)))): self.shape}
        try:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.seed()
                parts = list(pretrained_tensors(type(self)(**arguments)))
        except Exception as error:  # A user's constructor may fail in any way, and a save must not.
            log.warning(
                "The checkpoint stores the frozen weights too, because %s could not be constructed a second "
                "time: %s",
                type(self).__name__,
                error,
            )
            return {}
        tensors = (item for _, _, each in parts for item in each.items())
        return {key: tensor_digest(tensor) for key, tensor in tensors if id(tensor) not in own}

    def completed(self, weights: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Stored `weights`, with the module's own in place of those that they leave out."""
        if len(given := without_placeholders(weights)) == len(weights):
            return weights
        pretrained = reloaded(weights, self)
        self._reloadable |= {
            key: tensor_digest(each) for key, each in pretrained.items() if key not in self._reloadable
        }
        return left_untrained(weights, self) | pretrained | given

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        return super().load_state_dict(self.completed(state_dict), strict, assign)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "state_dict" in checkpoint:
            checkpoint["state_dict"] = self.stored_weights(checkpoint["state_dict"])
        if self.origin:
            checkpoint[HEADER] = asdict(self.header())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if HEADER in checkpoint:
            header = Header(**checkpoint[HEADER])
            self.origin, self.search = self.origin or header.origin, Search(**header.section("search"))
            if not self.guides:
                self.add_guides(header.config.get("guides", ()))
            if header.trained_on:
                self.remember_pictures(TrainedPictures.from_text(header.trained_on))

    def remember_pictures(self, pictures: TrainedPictures, *datasets: Path) -> None:
        """Adds to those that have trained it. `datasets` are where an older model's own may be."""
        if self.origin:
            pictures |= TrainedPictures.recalled(self.origin, *datasets)
            self.origin = replace(self.origin, trained_on=pictures.to_text())

    def on_train_start(self) -> None:
        if isinstance(data := getattr(self.trainer, "datamodule", None), KarpathyDataModule):
            self.remember_pictures(TrainedPictures.of(data.dataset), data.dataset.path)

    def on_validation_start(self) -> None:
        self._refuse_leaks("val")

    def on_test_start(self) -> None:
        self._refuse_leaks("test")

    def _refuse_leaks(self, split: str) -> None:
        data = getattr(self.trainer, "datamodule", None)
        if self.origin and isinstance(data, KarpathyDataModule) and data.left_out is None:
            trained = TrainedPictures.recalled(self.origin, data.dataset.path)
            leaked, count = data.leaked(split, trained)
            if leaked:
                raise ValueError(
                    f"{len(leaked):,} of the {count:,} {split} images of {data.dataset.path} were used to "
                    "train this module. To score the others, first call datamodule.leave_out(module.origin)."
                )

    @classmethod
    def load_from_checkpoint(
        cls,
        checkpoint_path: Any,
        map_location: Any = None,
        hparams_file: Any = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **kwargs: Any,
    ) -> Self:
        """As Lightning's. It also opens format 1, which has its arguments only in the header."""
        if hparams_file or "://" in str(checkpoint_path):
            return super().load_from_checkpoint(
                checkpoint_path, map_location, hparams_file, strict, weights_only, **kwargs
            )
        file = user_path(checkpoint_path) if isinstance(checkpoint_path, str | Path) else checkpoint_path
        place = map_location or (None if best_device().type == "cuda" else "cpu")
        content = torch.load(file, place, weights_only=weights_only is not False)
        arguments = content.get(cls.CHECKPOINT_HYPER_PARAMS_KEY, {})
        if not arguments and HEADER in content:
            header = Header(**content[HEADER])
            arguments = {next(iter(parameters_of(cls))): header.shape} | header.section("options")
            arguments |= {name: header.section(name) for name in sections_of(cls)}
        if HEADER in content and (first := next(iter(parameters_of(cls)), "")) in arguments:
            header = Header(**content[HEADER])  # A constructor may read the vocabulary.
            arguments[first] = DataShape(**header.shape, origin=header.origin)
        try:
            module = cls(**arguments | kwargs)
        except TypeError as error:
            if HEADER in content:
                error.add_note(f"The checkpoint's method is {content[HEADER]['config']['method']}.")
            raise
        module.on_load_checkpoint(content)
        module.load_state_dict(
            content["state_dict"], strict=module.strict_loading if strict is None else strict
        )
        return module.to(next(iter(content["state_dict"].values())).device)

    def _own_settings(self, origin: Origin) -> dict[str, Any]:
        kind = type(self)
        name = f"{kind.__module__}:{kind.__qualname__}"
        settings = {
            "method": next((method for method, place in METHODS.items() if place == name), name),
            "data": origin.path,
            "captions.tokenizer": origin.tokenizer,
            "captions.min_count": origin.min_count,
            "captions.max_length": self.shape.max_length,
            "self_critical.reward": self.reward_name,
        }
        settings |= {"guides": self.guides.named} if self.guides else {}
        settings |= {f"search.{option}": each for option, each in to_plain(self.search).items()}
        for key, value in self.hparams.items():
            if key in sections_of(kind):
                settings |= {f"{key}.{option}": each for option, each in (value or {}).items()}
            elif key != next(iter(parameters_of(kind))):
                settings[f"options.{key}"] = value
        return settings
