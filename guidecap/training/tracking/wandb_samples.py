"""The table of the same validation images with their captions over time."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL.Image import Image

from datamodules.dataset import ImageRecord
from datamodules.errors import DataError
from datamodules.images.pictures import open_image
from datamodules.io.atomic import write_json

if TYPE_CHECKING:
    from wandb import Table

COLUMNS = ["file", "stage", "epoch", "step", "caption", "references"]
THUMBNAIL = (256, 256)


def thumbnails(files: Iterable[str], folder: str | None) -> dict[str, Image]:
    pictures = {}
    for file in files if folder else ():
        with suppress(DataError):  # The images need not be where the features are used.
            pictures[file] = open_image(Path(str(folder), file))
            pictures[file].thumbnail(THUMBNAIL)
    return pictures


class SampleTable:
    """Its rows are kept in a file, so that the newest table also holds the captions from before a resume."""

    def __init__(self, path: Path, images_folder: str | None) -> None:
        self.path, self.images_folder = path, images_folder
        self.rows: list[list[Any]] = []
        with suppress(OSError, ValueError, RecursionError):
            self.rows = json.loads(path.read_bytes())

    def add(self, stage: str, epoch: int, step: int, samples: list[tuple[ImageRecord, str]]) -> None:
        place = [stage, epoch, step]
        if any(row[1:4] == place for row in self.rows):  # A resumed run may validate again.
            return
        self.rows += [[image.file, *place, caption, "\n".join(image.captions)] for image, caption in samples]
        with suppress(OSError):  # The checkpoint that follows will report a full disk.
            write_json(self.path, self.rows, indent=None)

    def table(self) -> "Table":
        import wandb

        pictures = {
            file: wandb.Image(picture, file_type="jpg")
            for file, picture in thumbnails({row[0] for row in self.rows}, self.images_folder).items()
        }
        if not pictures:
            return wandb.Table(columns=[*COLUMNS], data=self.rows)
        return wandb.Table(
            columns=["image", *COLUMNS], data=[[pictures.get(row[0]), *row] for row in self.rows]
        )
