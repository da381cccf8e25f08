"""Training from pixels: the encoder that any method can be given, and the `end_to_end` stage."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from datamodules.augmentation import Augmentation
from datamodules.batch import Images
from datamodules.errors import DataError
from datamodules.features.extractors import check_trainable
from datamodules.karpathy import KarpathyDataModule
from lightning_modules.blocks.pixel_encoder import PixelEncoder
from lightning_modules.catalogue import with_end_to_end
from lightning_modules.fitting import FittedModule
from lightning_modules.options import DataShape, StageOptions, name_and_arguments

ENCODER = "pixel_encoder"


class EndToEndModule(FittedModule):
    """Stored features are the encoder's cache, which serves until a stage trains or augments.

    Only the encoder's trained weights are stored, and to load any gives a module its encoder.
    """

    def __init__(self, shape: DataShape) -> None:
        super().__init__(shape)
        self.pixel_encoder: PixelEncoder | None = None
        self._encoder_rates: dict[str, dict[str, float]] = {}  # by stage, as multiples of its learning rate
        self._augmentations: dict[str, Augmentation] = {}
        self._trained_encoder: set[str] = set()  # the weights that may no longer be the pretrained ones

    def add_encoder(self, stages: Mapping[str, StageOptions], gradient_checkpointing: bool = False) -> None:
        """Makes the backbone of the dataset's features part of the module, and adds the `end_to_end` stage.

        Args:
            stages: By stage, its `encoder_blocks`, `encoder_learning_rate` and `augment`.
            gradient_checkpointing: Whether to save memory by computing the encoder's activations twice.
        """
        vars(self)["stages"] = with_end_to_end(self.stages)
        for stage, options in stages.items():
            if options.augment:
                transform = self._encoder().extractor.description["transform"]
                size = transform["height"], transform["width"]
                self._augmentations[stage] = Augmentation(map(name_and_arguments, options.augment), size)
            if options.encoder_blocks:
                encoder = self._encoder()
                try:
                    names = encoder.last_weights(options.encoder_blocks)
                except ValueError as error:
                    raise DataError(f"{stage}.encoder_blocks {error}.") from None
                rate = options.encoder_learning_rate or encoder.usual_rate(names)
                self._encoder_rates[stage] = {
                    f"{ENCODER}.{name}": rate / options.learning_rate for name in names
                }
        if gradient_checkpointing and self.pixel_encoder:
            self.pixel_encoder.checkpoint_blocks()

    def _encoder(self) -> PixelEncoder:
        if not self.pixel_encoder:
            if not self.origin:
                raise TypeError("An encoder needs a dataset: make the module with DataShape.of(datamodule).")
            check_trainable(description := self.origin.extractor, self.origin.path)
            assert description
            self.pixel_encoder = PixelEncoder(description).to(self.device)
        return self.pixel_encoder

    @property
    def trained_encoder_weights(self) -> set[str]:
        """The names of those that may have changed by the end of the current stage."""
        so_far = self.stages[: self.stages.index(self.stage) + 1] if self._encoder_rates else ()
        return self._trained_encoder.union(*(self._encoder_rates.get(stage, ()) for stage in so_far))

    @property
    def needs_pixels(self) -> bool:
        """Whether the stored features are no longer what the captioner reads."""
        return self.stage not in self.standalone_stages and bool(self.trained_encoder_weights)

    @property
    def trains_from_pixels(self) -> bool:
        return self.needs_pixels or self.stage in self._augmentations

    def ask_for_pixels(self, data: KarpathyDataModule) -> None:
        """Has `data` serve what the current stage reads."""
        data.serve_pixels(self.needs_pixels, self._augmentations.get(self.stage))

    def encoded(self, images: Images) -> tuple[Tensor, Tensor] | None:
        """The encoder's regions and global vectors, or None where the stored ones serve."""
        if self.pixel_encoder and images.pixels is not None:
            return self.pixel_encoder(images.pixels)
        if self.needs_pixels:
            raise DataError(
                "This model's encoder has been trained, so features alone are not enough. Give it each "
                "image as a path or a PIL image, or call datamodule.serve_pixels()."
            )
        return None

    def parameters_in(self, stage: str) -> dict[nn.Parameter, float]:
        parameters, rates = super().parameters_in(stage), self._encoder_rates.get(stage, {})
        return parameters | {
            self.get_parameter(name): rate for name, rate in rates.items() if name not in self._freezer.frozen
        }

    def _unclaimed(self) -> list[str]:
        return [name for name in super()._unclaimed() if not _is_encoders(name)]

    def _begin(self, stage: str) -> None:
        super()._begin(stage)
        learning = self._encoder_rates.get(stage, {}).keys() - self._freezer.frozen
        self._trained_encoder |= learning
        # A method may read only the regions or only the global vector, and DDP waits for every gradient.
        self._learning_heads += map(self.get_parameter, sorted(learning))

    def load_stage(self, stage: str, weights: Mapping[str, Tensor]) -> None:
        super().load_stage(stage, weights)
        self.load_state_dict({name: weights[name] for name in filter(_is_encoders, weights)}, strict=False)

    def stored_weights(self, weights: Mapping[str, Tensor] | None = None) -> dict[str, Tensor]:
        weights, trained = self.state_dict() if weights is None else weights, self.trained_encoder_weights
        kept = {name: each for name, each in weights.items() if name in trained or not _is_encoders(name)}
        return super().stored_weights(kept)

    def with_whole_encoder(self, weights: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Notes which of the encoder's weights these would change, and adds its own for any they lack."""
        if not (self.pixel_encoder or has_trained_encoder(weights)):
            return weights
        own = self._encoder().state_dict(prefix=f"{ENCODER}.")
        given = own.keys() & weights.keys()
        self._trained_encoder |= {name for name in given if not own[name].cpu().equal(weights[name].cpu())}
        return {**own, **weights}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        return super().load_state_dict(self.with_whole_encoder(state_dict), strict, assign)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if isinstance(data := getattr(self.trainer, "datamodule", None), KarpathyDataModule):
            self.ask_for_pixels(data)


def has_trained_encoder(weights: Mapping[str, Tensor]) -> bool:
    return any(map(_is_encoders, weights))


def _is_encoders(name: str) -> bool:
    return name.startswith(f"{ENCODER}.")
