"""Image files, opened as a person sees them."""

import io
import logging
import os
import warnings
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

import numpy as np
import xxhash
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from datamodules.errors import DataError
from datamodules.images.members import names_container, open_file
from datamodules.limits import MAX_PIXELS

log = logging.getLogger(__name__)

_SUFFIXES = ".jpg .jpeg .jpe .jfif .png .webp .bmp .gif .tif .tiff .ppm .pgm .avif"
SUFFIXES = frozenset(_SUFFIXES.split())
SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN"})
END_OF_JPEG = b"\xff\xd9"
CUT_SHORT_IN_COCO = "COCO_train2014_000000167126.jpg"  # There is no whole copy to ask the user for.

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS decides.


def open_image(path: Path) -> Image.Image:
    """The picture upright and in 8-bit RGB, with white behind anything transparent."""
    too_large = f"{path} has more than {MAX_PIXELS:,} pixels; scale it down."
    try:
        with open_file(path) as file, Image.open(file) as image:
            if image.format == "EPS":  # Pillow would hand it to Ghostscript to run.
                raise UnidentifiedImageError
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return as_rgb(ImageOps.exif_transpose(_decoded(image, path)))
    except DataError:
        raise
    except Image.DecompressionBombError:
        raise DataError(too_large) from None
    except UnidentifiedImageError:
        raise DataError(f"{path} is not an image in a known format (such as JPEG, PNG or WebP).") from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"{path} cannot be read: {reason}.") from error


def _decoded(image: Image.Image, path: Path) -> Image.Image:
    """A JPEG that is cut short counts if most of it is there."""
    try:
        image.load()
    except OSError:
        if image.format not in ("JPEG", "MPO"):
            raise
        # Not LOAD_TRUNCATED_IMAGES, which is global, and would let an empty picture through in silence.
        with open_file(path) as file:
            image = Image.open(io.BytesIO(file.read() + END_OF_JPEG))
        pixels = np.asarray(image).reshape(image.height, image.width, -1)
        is_filler = (np.abs(pixels[:, -1] - 127.5) < 1).all(axis=1)  # libjpeg fills the rest with grey.
        share = 1 - np.cumprod(is_filler[::-1]).mean()
        if share <= 0.5 and path.name != CUT_SHORT_IN_COCO:
            raise OSError(f"it is truncated, and only {share:.0%} of the image is there") from None
        log.warning("%s is truncated. Using the %.0f%% of its rows that can be read.", path, 100 * share)
    return image


def as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255, which leaves a white picture.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        peak = float(values.max())
        white = 65535 if image.mode.startswith("I;16") or peak > 255 else 255 if peak > 1 else 1
        image = Image.fromarray(np.rint(values.clip(0) * (255 / max(white, peak))).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def picture_digest(image: Image.Image) -> int:
    """Of an opened picture's pixels, so that its name, its metadata and a lossless format do not count."""
    return xxhash.xxh3_64_intdigest(image.tobytes(), seed=image.width)


def upright_size(path: Path) -> tuple[int, int] | None:
    """Width and height, from the header alone. None if that cannot be read."""
    try:
        with open_file(path) as file, Image.open(file) as image:
            turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            return (image.height, image.width) if turned else image.size
    except Exception:  # Pillow's decoders raise many kinds.
        return None


def find_images(paths: Sequence[Path], skip_bad: bool = False) -> list[Path]:
    """The given files, and the images at any depth of the given folders.

    With `skip_bad` a missing file is kept, to be reported with those that cannot be read.
    """
    found: list[Path] = []
    for path in paths:
        if not (skip_bad or path.exists()):
            raise DataError(f"{path}: no such file or folder.")
        found += [path / name for name in image_names(path)] if path.is_dir() else [path]
    if not found:
        raise DataError(f"No images (such as .jpg, .png or .webp) in {', '.join(map(str, paths))}.")
    return list(dict.fromkeys(found))


def image_names(folder: Path) -> Iterator[str]:
    return file_names(folder, SUFFIXES)


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def container_names(folder: Path) -> list[str]:
    """Its tar and Parquet files, but for the log that img2dataset writes beside each shard."""
    names = [
        name for name in file_names(folder, {".tar", ".gz", ".tgz", ".parquet"}) if names_container(name)
    ]
    logs = {f"{name.removesuffix('.tar')}.parquet" for name in names if name.endswith(".tar")}
    return [name for name in names if name not in logs]


def file_names(folder: Path, suffixes: Container[str]) -> Iterator[str]:
    """Paths relative to the folder. Links to folders are followed, once each."""
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        place = Path(parent)
        if place.resolve() in visited:
            folders.clear()
            continue
        visited.add(place.resolve())
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in SYSTEM_FOLDERS)
        prefix = "".join(f"{part}/" for part in place.relative_to(folder).parts)
        for name in sorted(files):
            if name[0] != "." and name[name.rfind(".") :].lower() in suffixes:
                yield prefix + name
