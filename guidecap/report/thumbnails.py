"""Pictures small enough to embed by the hundred."""

import base64
import io
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from datamodules.captions.records import CaptionedImage
from datamodules.errors import DataError
from datamodules.features.image_folder import THREADS, locate_images
from datamodules.images.pictures import open_image
from datamodules.io.progress import track

log = logging.getLogger(__name__)

SIDE = 360
QUALITY = 60
LOSSLESS_SIDE = 128  # The page enlarges a picture this small, and would enlarge its artefacts too.


def thumbnails(images: Sequence[CaptionedImage], folder: Path) -> list[str | None]:
    """A data URL for each image, or None where its file is missing or cannot be read."""
    located, problems = locate_images(images, folder)

    def thumbnail(position: int) -> str | None:
        try:
            return None if position in problems else _data_url(folder / located[position].file)
        except DataError as error:
            problems[position] = str(error).rstrip(".")
            return None

    with ThreadPoolExecutor(THREADS) as pool:
        urls = list(track(pool.map(thumbnail, range(len(images))), "Making thumbnails", len(images)))
    if problems:
        first = problems[min(problems)]
        log.warning(
            f"{len(problems):,} of {len(images):,} images have no thumbnail in the report. "
            f"The first problem is: {first}."
        )
    return urls


def _data_url(path: Path) -> str:
    picture, content = open_image(path), io.BytesIO()
    picture.thumbnail((SIDE, SIDE))
    picture.save(content, "webp", quality=QUALITY, method=2, lossless=max(picture.size) <= LOSSLESS_SIDE)
    return f"data:image/webp;base64,{base64.b64encode(content.getvalue()).decode()}"
