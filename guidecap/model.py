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

from datamodules.collation import Example
from datamodules.errors import DataError
from datamodules.features.extractor import Extractor
from datamodules.features.extractors import load_extractor
from datamodules.features.record import Features
from datamodules.given_fields import given_fields
from datamodules.images.pictures import as_rgb, open_image
from datamodules.io.paths import user_path
from datamodules.io.progress import Progress
from datamodules.limits import MAX_CAPTION_CHARACTERS
from guidecap.arguments import checked
from guidecap.errors import ExperimentError
from guidecap.evaluation.loading import TrainedModel, search_tokens
from guidecap.report.explanation import Explanation, explain, log_probabilities
from lightning_modules.base import CaptioningModule

log = logging.getLogger(__name__)

Picture = str | os.PathLike | Image.Image
Input = Picture | Features | np.ndarray | Tensor  # An array is one image's regions, (regions, width).
Fields = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None

BATCH_SIZE = 16


class Model:
    """Captions new images. `guidecap.load` and `guidecap.train` give one.

    An image is a path, a PIL image, or its features, as `Features` or an array of regions × width.
    """

    def __init__(self, trained: TrainedModel) -> None:
        self._trained = trained

    @property
    def module(self) -> CaptioningModule:
        """The LightningModule, which is frozen until `start_stage`."""
        return self._trained.module

    @overload
    def caption(self, images: Input, *, fields: Fields = None, **search: Any) -> str: ...
    @overload
    def caption(self, images: Iterable[Input], *, fields: Fields = None, **search: Any) -> list[str]: ...
    def caption(
        self, images: Input | Iterable[Input], *, fields: Fields = None, **search: Any
    ) -> str | list[str]:
        """Gives a caption for one image, or a list of captions for several.

        Args:
            images: One image or several.
            fields: The extra fields that the model reads, as a dict for all the images or a list with a
                dict for each.
            **search: Any `search.*` key, as in `beam=1`. Only `no_unknown=False` allows `<unk>`.
        """
        captions = [found[0] for found in self.candidates(images, fields=fields, **search)]
        return captions[0] if _is_one(images) else captions

    def candidates(
        self, images: Input | Iterable[Input], *, fields: Fields = None, **search: Any
    ) -> list[list[str]]:
        """Gives a list of `n_best` captions for each image: the beam's best first, or as many samples.

        The arguments are those of `caption`.
        """
        batches = self._search(images, fields, search)
        return [list(map(self._trained.vocabulary.decode, own)) for _, found in batches for own in found]

    @checked
    def log_probability(self, image: Input, caption: str, *, fields: Mapping | None = None) -> float:
        """Gives the natural log of a caption's probability, with its end.

        Args:
            image: One image.
            caption: Text, which is read as training captions are. A token that the model lacks is `<unk>`.
            fields: The extra fields that the model reads.
        """
        _check_length(caption)
        return log_probabilities(self._trained, self._examples([image], [fields or {}]), [[caption]])[0][0]

    @checked
    def explain(
        self, image: Input, caption: str | None = None, *, fields: Mapping | None = None
    ) -> Explanation:
        """Gives each token's log-probability and attention.

        Args:
            image: One image.
            caption: The text to explain. By default it is the model's own caption.
            fields: The extra fields that the model reads.
        """
        if caption is None:
            [(examples, [found])] = self._search([image], fields, {})
            return explain(self._trained, examples, found[:1])[0]
        _check_length(caption)
        return explain(self._trained, self._examples([image], [fields or {}]), [caption])[0]

    @checked
    def plot(
        self, image: Picture, path: str | Path, caption: str | None = None, *, fields: Mapping | None = None
    ) -> None:
        """Saves a figure of where the model looked for each token.

        Args:
            image: A path or a PIL image.
            path: The file to write, which ends in .png, .pdf or .svg.
            caption: The text to explain. By default it is the model's own caption.
            fields: The extra fields that the model reads.
        """
        self._plot(image, path, self.explain(image, caption, fields=fields))

    def _plot(self, image: Picture, path: str | Path, explanation: Explanation) -> None:
        from guidecap.report import attention_plot  # Here, because Matplotlib is slow to import.

        attention_plot.check_plot_path(path := user_path(path))
        if explanation.attention is None:
            raise ExperimentError(
                f"{self._trained.path} is {self._trained.config.method}, which has no attention to plot."
            )
        attention_plot.save_attention_plot(path, _opened(image), explanation)

    def _rows(
        self, files: Sequence[Path], fields: Fields, search: dict[str, Any], skip_bad: bool, plot: Path | None
    ) -> Iterator[dict[str, Any]]:
        """What the `caption` command prints."""
        for examples, found in self._search(files, fields, search, skip_bad):
            if plot:
                self._plot(files[0], plot, explain(self._trained, examples, found[0][:1])[0])
            scores = log_probabilities(self._trained, examples, found)
            for example, own, own_scores in zip(examples, found, scores, strict=True):
                for text, score in zip(map(self._trained.vocabulary.decode, own), own_scores, strict=True):
                    yield {"file": example.id, "caption": text, "log_probability": score}

    def _search(
        self, images: Any, fields: Fields, search: dict[str, Any], skip_bad: bool = False
    ) -> Iterator[tuple[list[Example], list[list[Sequence[int]]]]]:
        """Batches of examples, with the token ids of each one's captions."""
        chosen = self._trained.search(
            search | {"no_unknown": True} if search.get("no_unknown") is None else search
        )
        images = [images] if _is_one(images) else list(images)
        fields = _for_each(fields, len(images))
        with Progress("Captioning", len(images)) as progress:
            for start in range(0, len(images), size := chosen.batch_size(BATCH_SIZE)):
                part = slice(start, start + size)
                if examples := self._examples(images[part], fields[part], skip_bad):
                    batch = self._trained.collator.images(examples)
                    yield examples, search_tokens([self._trained], batch, chosen)
                progress.advance(len(images[part]))

    def _examples(
        self, images: Sequence[Input], fields: Sequence[Mapping[str, Any]], skip_bad: bool = False
    ) -> list[Example]:
        described, usable = self._trained.header.origin.image_fields, []
        for image, own in zip(images, fields, strict=True):
            extras = given_fields(own, described)
            try:
                read = _opened(image) if isinstance(image, Picture) else self._checked(image)
            except DataError as error:
                if not skip_bad:
                    raise
                log.warning("Skipping an image: %s", error)
            else:
                usable.append((read, str(image) if isinstance(image, str | os.PathLike) else None, extras))
        pictures = [read for read, *_ in usable if isinstance(read, Image.Image)]
        extracted = iter(self._extractor.extract(pictures) if pictures else [])
        return [
            Example(read, name, extras=extras)
            if isinstance(read, Features)
            else Example(next(extracted), name, extras=extras, pixels=self._pixels(read))
            for read, name, extras in usable
        ]

    def _pixels(self, picture: Image.Image) -> np.ndarray | None:
        return self._extractor.resize(picture) if self.module.needs_pixels else None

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
                + (" Give an image as a path or a PIL image." if extractor else "")
            )
        features = Features.checked(regions, pooled, boxes)
        if features.pooled.shape != (shape.pooled_width,):
            raise DataError(f"Give Features whose global vector, `pooled`, is {shape.pooled_width} wide.")
        if extractor and pooled is None:
            log.warning(
                "No global vector was given, so the mean of the regions is used. To give the backbone's "
                "own, pass Features(regions, pooled)."
            )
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


def _check_length(caption: str) -> None:
    if len(caption) > MAX_CAPTION_CHARACTERS:
        raise DataError(f"A caption can have {MAX_CAPTION_CHARACTERS:,} characters, not {len(caption):,}.")


def _for_each(fields: Fields, images: int) -> Sequence[Mapping[str, Any]]:
    if fields is None or isinstance(fields, Mapping):
        return [fields or {}] * images
    if not (isinstance(fields, Sequence) and all(isinstance(own, Mapping) for own in fields)):
        raise DataError(f"fields must be a dict, or a list with a dict for each image, not {fields!r:.60}.")
    if len(fields) != images or any(own.keys() != fields[0].keys() for own in fields):
        raise DataError(f"fields must have a dict with the same names for each of the {images:,} images.")
    return fields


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
