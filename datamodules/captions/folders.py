"""A folder of captions: a text file for each image, Hugging Face's metadata files, or shards."""

from collections.abc import Iterator
from pathlib import Path

from datamodules.captions.records import CaptionedImage, parse_captions, split_called
from datamodules.captions.webdataset import is_shard
from datamodules.errors import DataError
from datamodules.images.pictures import container_names, file_names, image_names
from datamodules.images.tar_shard import TAR_SUFFIXES
from datamodules.io.text_files import read_text

TEXT_SUFFIXES = (".caption", ".txt")


def caption_files_in(folder: Path) -> list[Path]:
    """The folder itself stands for its text files."""
    files = [folder / name for name in file_names(folder, {".csv", ".jsonl", ".parquet", *TEXT_SUFFIXES})]
    if metadata := [path for path in files if path.stem == "metadata" and path.suffix not in TEXT_SUFFIXES]:
        return metadata
    tars = [folder / name for name in container_names(folder) if name.lower().endswith(TAR_SUFFIXES)]
    if any(map(is_shard, tars[:3])):
        return tars
    if any(path.suffix.lower() in TEXT_SUFFIXES for path in files):
        return [folder]
    if shards := [path for path in files if path.suffix == ".parquet"]:
        return shards
    if tars:
        return tars
    raise DataError(
        f"{folder} holds no captions: it has no metadata file, no Parquet or tar shards, and no .txt file "
        "for each image. Name a caption file instead."
    )


def read_sidecars(folder: Path, encoding: str | None) -> Iterator[CaptionedImage]:
    """a.txt or a.jpg.txt has the captions of a.jpg, one on each line. The images may lie elsewhere."""
    names = sorted(file_names(folder, TEXT_SUFFIXES), key=lambda name: name.endswith(".caption"))
    texts = {name.rpartition(".")[0]: folder / name for name in names}  # With both, the .txt holds tags.
    images = {name: texts.get(name) or texts.get(name.rpartition(".")[0]) for name in image_names(folder)}
    if images and not any(images.values()):  # images/a.jpg beside captions/a.txt
        by_name = {path.stem: path for path in texts.values()}
        images = {name: by_name.get(Path(name).stem) for name in images if len(by_name) == len(texts)}
        if not any(images.values()):
            raise DataError(
                f"No text file in {folder} is named after an image there. Name the caption file itself."
            )
    for name, path in (images or texts).items():
        place = str(path or folder / name)
        captions = parse_captions(read_text(path, encoding).split("\n"), place) if path else ()
        yield CaptionedImage(
            name, name, captions, split_called(name.partition("/")[0]) if "/" in name else None, place
        )
