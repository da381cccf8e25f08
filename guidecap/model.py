"""A trained model together with the extractor that made its training features."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from datamodules.batch import Images
from datamodules.errors import DataError
from datamodules.features.extractor import Extractor
from datamodules.features.extractors import load_extractor
from datamodules.features.record import Features
from datamodules.images.pictures import as_rgb, open_image
from datamodules.io.paths import user_path
from datamodules.io.progress import Progress
from datamodules.limits import MAX_CAPTION_CHARACTERS
from guidecap.arguments import checked
from guidecap.errors import ExperimentError
from guidecap.evaluation.loading import TrainedModel, describe
from guidecap.report.explanation import Explanation, explain, log_probabilities
from lightning_modules.base import CaptioningModule

log = logging.getLogger(__name__)

Picture = str | os.PathLike | Image.Image
Input = Picture | Features | np.ndarray | Tensor  # An array is one image's regions, (regions, width).

BATCH_SIZE = 16
UNKNOWN_WORD = "<unk>"


class Model:
    def __init__(self, trained: TrainedModel) -> None:
        self._trained = trained

    @property
    def module(self) -> CaptioningModule:
        return self._trained.module

    @overload
    def caption(self, images: Input, **search: Any) -> str: ...
    @overload
    def caption(self, images: Iterable[Input], **search: Any) -> list[str]: ...
    def caption(self, images: Input | Iterable[Input], **search: Any) -> str | list[str]:
        """A caption for one image, or a list for several. `search` takes `search.*` keys, as in beam=1."""
        captions = [found[0] for found in self.candidates(images, **search)]
        return captions[0] if _is_one(images) else captions

    def candidates(self, images: Input | Iterable[Input], **search: Any) -> list[list[str]]:
        """`n_best` captions for each image: the beam's best first, or as many samples."""
        return [captions for _, found in self._describe(images, search) for captions in found]

    def _scored_candidates(self, images: Iterable[Input], **search: Any) -> list[list[tuple[str, float]]]:
        return [
            list(zip(captions, scores, strict=True))
            for features, found in self._describe(images, search)
            for captions, scores in zip(found, log_probabilities(self._trained, features, found), strict=True)
        ]

    @checked
    def log_probability(self, image: Input, caption: str) -> float:
        """Of the whole caption and its end, read as training captions are."""
        return log_probabilities(self._trained, self._features([image]), [[self._tokenised(caption)]])[0][0]

    @checked
    def explain(self, image: Input, caption: str | None = None) -> Explanation:
        """Each word's log-probability and attention, for `caption` or by default the model's own."""
        features = self._features([image])
        words = self.caption(features[0]) if caption is None else self._tokenised(caption)
        return explain(self._trained, features, [words])[0]

    @checked
    def plot(self, image: Picture, path: str | Path, caption: str | None = None) -> None:
        """Saves where each word of `caption`, by default the model's own, looked: as PNG, PDF or SVG."""
        from guidecap.report import attention_plot  # Here, because Matplotlib is slow to import.

        attention_plot.check_plot_path(path := user_path(path))
        picture = _opened(image)
        explanation = self.explain(picture, caption)
        if explanation.attention is None:
            raise ExperimentError(
                f"{self._trained.path} is {self._trained.config.method}, which has no attention to plot."
            )
        attention_plot.save_attention_plot(path, picture, explanation)

    def _describe(
        self, images: Any, search: dict[str, Any]
    ) -> Iterator[tuple[list[Features], list[list[str]]]]:
        chosen, images = self._trained.search(search), [images] if _is_one(images) else list(images)
        with Progress("Captioning", len(images)) as progress:
            for start in range(0, len(images), size := chosen.batch_size(BATCH_SIZE)):
                features = self._features(images[start : start + size])
                yield features, describe([self._trained], Images.stack(features), chosen)
                progress.advance(len(features))

    def _tokenised(self, caption: str) -> str:
        if len(caption) > MAX_CAPTION_CHARACTERS:
            raise DataError(
                f"A caption can have {MAX_CAPTION_CHARACTERS:,} characters, not {len(caption):,}."
            )
        parts = map(self._trained.vocabulary.tokenise, caption.split(UNKNOWN_WORD))
        return f" {UNKNOWN_WORD} ".join(parts).strip()

    def _features(self, images: Sequence[Input]) -> list[Features]:
        pictures = [_opened(image) for image in images if isinstance(image, Picture)]
        extracted = iter(self._extractor.extract(pictures) if pictures else [])
        return [next(extracted) if isinstance(image, Picture) else self._checked(image) for image in images]

    def _checked(self, image: Features | np.ndarray | Tensor) -> Features:
        pooled = boxes = None
        if isinstance(image, Features):
            regions, pooled, boxes = image.regions, image.pooled, image.boxes
        elif isinstance(image, Tensor):
            regions = image.detach().float().cpu().numpy()
        elif isinstance(image, np.ndarray) and image.dtype.kind in "biuf":
            regions = image
        else:
            raise DataError(
                f"An image must be a path, a PIL image or an array of features, not {image!r:.60}."
            )
        shape, extractor = self.module.shape, self._trained.header.extractor
        if regions.ndim != 2 or regions.shape[1] != shape.region_width:
            raise DataError(
                f"An image's features must be (regions, {shape.region_width}), not {regions.shape}."
                + (" Give a picture as a path or a PIL image." if extractor else "")
            )
        features = Features.checked(regions, pooled, boxes)
        if features.pooled.shape != (shape.pooled_width,):
            raise DataError(f"Give Features whose global vector, `pooled`, is {shape.pooled_width} wide.")
        if extractor and pooled is None:
            log.warning("The regions' mean stands for the extractor's global vector. Features can hold both.")
        return features

    @cached_property
    def _extractor(self) -> Extractor:
        if self._trained.header.extractor is None:
            raise ExperimentError(
                f"{self._trained.path} was trained on imported features, so there is no extractor for new "
                "images. Make their features the same way. Then give those to the model in Python, or import "
                "them with `guidecap prepare --features` and run `guidecap evaluate --data`."
            )
        return load_extractor(self._trained.header.extractor)


def _is_one(images: Any) -> bool:
    if isinstance(images, np.ndarray) and images.dtype.kind in "OU":  # Paths, as a data frame holds them.
        return images.ndim == 0
    if isinstance(images, np.ndarray | Tensor):
        return images.ndim <= 2
    return isinstance(images, Input | bytes | Mapping) or not isinstance(images, Iterable)


def _opened(image: Picture) -> Image.Image:
    if isinstance(image, Image.Image):
        return as_rgb(ImageOps.exif_transpose(image))
    return open_image(user_path(image))
