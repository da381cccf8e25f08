"""`prepare --store-images`: adds to a finished dataset the pictures that its features were made from."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.features.extractor import resized
from datamodules.features.extractors import check_trainable
from datamodules.features.image_folder import THREADS
from datamodules.images.pictures import open_image, picture_digest
from datamodules.images.places import ImagePlaces
from datamodules.io.lock import FolderLock
from datamodules.io.progress import Progress
from datamodules.problems import counted, listed
from datamodules.store.pixels import PIXELS, finish_pixels, is_whole, pixels_key, to_record
from datamodules.store.shards import LMDB
from datamodules.store.writer import LmdbWriter

log = logging.getLogger(__name__)

AT_ONCE = 16 * THREADS


def add_pictures(folder: Path, images: Sequence[Path] = ()) -> None:
    """`images` say where the pictures are, if not where they were. Work that was cut short is kept."""
    dataset = Dataset(folder)
    manifest = dataset.manifest
    check_trainable(manifest.extractor, str(folder))
    if dataset.stored_pixels:
        log.info("%s already has its images.", folder)
        return
    locate: Callable[[str], Path]
    if images:
        locate = ImagePlaces(images).path
    elif manifest.images_folder and Path(manifest.images_folder).is_dir():
        locate = Path(manifest.images_folder).joinpath
    else:
        raise DataError(f"The images of {folder} are not where they were. Give their folder as --images.")
    with FolderLock(folder / PIXELS) as lock:
        with LmdbWriter(folder / PIXELS / LMDB, lock.check) as writer:
            problems = _fill(writer, dataset, locate)
        if problems:
            raise DataError(
                f"{counted(len(problems), 'image')} of {folder} could not be stored:\n{listed(problems)}\n"
                "Put the originals back, or give their folder as --images. The work so far is kept."
            )
        lock.check()
        finish_pixels(folder, manifest.fingerprint)
    log.info("Stored the images of %s in %.1f MB.", folder, writer.path.stat().st_size / 1e6)


def _fill(writer: LmdbWriter, dataset: Dataset, locate: Callable[[str], Path]) -> list[str]:
    places = {pixels_key(digest): at for at, digest in enumerate(dataset.pictures)}
    stored = {key for key, record in writer.entries() if is_whole(key, record)}
    wanted = [at for key, at in places.items() if key not in stored]
    problems = []
    with ThreadPoolExecutor(THREADS) as pool, Progress("Storing the images", len(wanted)) as progress:
        for start in range(0, len(wanted), AT_ONCE):
            for entry in pool.map(partial(_entry, dataset, locate), wanted[start : start + AT_ONCE]):
                if isinstance(entry, str):
                    problems.append(entry)
                else:
                    writer.write([entry])
                progress.advance()
    return problems


def _entry(dataset: Dataset, locate: Callable[[str], Path], at: int) -> tuple[bytes, bytes] | str:
    """A key and its record, or else the problem."""
    try:
        picture = open_image(path := locate(dataset.images[at].file))
    except DataError as error:
        return str(error)
    # Format 1 has no digests of pixels, so the features' checksum stands in.
    if (digest := dataset.pictures[at].item()) not in (picture_digest(picture), dataset.checksums[at].item()):
        return f"{path} is not the image that the features were made from"
    assert dataset.manifest.extractor
    key = pixels_key(digest)
    return key, to_record(key, resized(picture, dataset.manifest.extractor["transform"]))
