"""The pictures themselves, for the metrics and models that look at them."""

from collections.abc import Callable, Sequence
from pathlib import Path

from PIL.Image import Image

from caption_metrics.metric import Metric
from datamodules.captions.records import CaptionedImage
from datamodules.features.image_folder import locate_images
from datamodules.images.pictures import open_image
from datamodules.problems import counted, listed
from guidecap.errors import ExperimentError


def picture_opener(
    metrics: Sequence[Metric], images: Sequence[CaptionedImage], folder: Path | None
) -> Callable[[str], Image] | None:
    """None unless one of the metrics looks at the pictures."""
    looking = [metric.name for metric in metrics if metric.needs_pictures]
    return opener_for(looking[0], images, folder) if looking else None


def opener_for(reader: str, images: Sequence[CaptionedImage], folder: Path | None) -> Callable[[str], Image]:
    """Opens a picture by its image's id. Every file is found first, so that no work is wasted."""
    if folder is None:
        raise ExperimentError(f"{reader} needs the image files. Give their folder with --images.")
    located, absent = locate_images(images, folder)
    if absent:
        raise ExperimentError(
            f"{reader} cannot find {counted(len(absent), 'image')}:\n{listed([*absent.values()])}\n"
            "Give their folder with --images."
        )
    files = {str(image.id): folder / image.file for image in located}
    return lambda image: open_image(files[image])
