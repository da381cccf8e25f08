"""What `guidecap.load` gives for an image-to-text model of `transformers`."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from datamodules.errors import DataError
from datamodules.io.progress import Progress
from guidecap.errors import ExperimentError
from guidecap.evaluation.external.captioner import ExternalCaptioner
from guidecap.model import Fields, Input, Model, Picture, _is_one, _opened

log = logging.getLogger(__name__)


class ExternalModel(Model):
    """It has `caption` and `candidates`, for paths and PIL images. The other members raise an error."""

    def __init__(self, captioner: ExternalCaptioner) -> None:
        self._captioner = captioner
        captioner.load()

    @property
    def _trained(self) -> NoReturn:  # type: ignore[override]
        raise ExperimentError(
            f"{self._captioner.source} is an external model, so it only writes captions. Attention plots, "
            "log-probabilities and the LightningModule need a model that guidecap trained."
        )

    def candidates(
        self, images: Input | Iterable[Input], *, fields: Fields = None, **search: Any
    ) -> list[list[str]]:
        """Gives a list of `n_best` captions for each image."""
        given: Any = [images] if _is_one(images) else images
        return [captions for _, captions in self._described(list(given), fields, search)]

    def _rows(
        self, files: Sequence[Path], fields: Fields, search: dict[str, Any], skip_bad: bool, plot: Path | None
    ) -> Iterator[dict[str, Any]]:
        for file, captions in self._described(files, fields, search, skip_bad):
            for text in captions:
                yield {
                    "file": str(file),
                    "caption": text,
                    "log_probability": None,
                    "training_data": "unknown",
                }

    def _described(
        self, images: Sequence[Any], fields: Fields, search: dict[str, Any], skip_bad: bool = False
    ) -> Iterator[tuple[Picture, list[str]]]:
        model = self._captioner
        if fields:
            raise ExperimentError(f"{model.source} is an external model, which reads no extra fields.")
        if not all(isinstance(image, Picture) for image in images):
            raise DataError(f"{model.source} reads no features. Give each image as a path or a PIL image.")
        size = model.batch_size(chosen := model.search(search))
        with Progress("Captioning", len(images)) as progress:
            for batch in (images[start : start + size] for start in range(0, len(images), size)):
                usable = []
                for image in batch:
                    try:
                        usable.append((image, _opened(image)))
                    except DataError as error:
                        if not skip_bad:
                            raise
                        log.warning("Skipping an image: %s", error)
                if usable:
                    names, pictures = zip(*usable, strict=True)
                    yield from zip(names, model.describe(pictures, chosen), strict=True)
                progress.advance(len(batch))
