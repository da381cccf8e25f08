"""What an offline W&B run keeps in the run folder until it is uploaded."""

import io
import json
from dataclasses import dataclass
from typing import Self

from datamodules.karpathy import KarpathyDataModule
from guidecap.training.tracking.wandb_samples import thumbnails

# Measured, in bytes.
LAUNCH, ROW = 22_000, 1_000
TABLE_COPIES, STAGED_COPIES = 4, 2  # samples.json, the run's media, and those that are staged for upload
PLACE, PICTURE_CELL = 35, 200


@dataclass(frozen=True)
class Samples:
    """The bytes of the table of captions."""

    once: int
    per_validation: int

    @classmethod
    def of(cls, data: KarpathyDataModule, count: int) -> Self:
        shown = data.indices("val")[: min(count, data.evaluation_batch_size)]
        images = [data.dataset.images[index] for index in shown]
        pictures = thumbnails((image.file for image in images), data.dataset.manifest.images_folder)
        encoded = io.BytesIO()
        for picture in pictures.values():
            picture.save(encoded, "jpeg")
        # A reference stands in for the model's caption.
        rows = [[image.file, *image.captions[:1], "\n".join(image.captions)] for image in images]
        text = len(json.dumps(rows)) + PLACE * len(rows)
        return cls(encoded.tell(), TABLE_COPIES * text + STAGED_COPIES * PICTURE_CELL * len(pictures))
