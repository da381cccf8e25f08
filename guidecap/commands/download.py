import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from datamodules.downloads.catalogue import CATALOGUE


class Name(StrEnum):
    coco = "coco"
    flickr8k = "flickr8k"
    chair = "chair"


def download(
    name: Annotated[
        Name,
        typer.Argument(
            help="What to download: coco (COCO 2014, about 20 GB), flickr8k (about 1 GB), or chair (the "
            "annotations and synonyms that the CHAIR metric needs)."
        ),
    ],
    folder: Annotated[Path, typer.Argument(help="The folder to download and unpack into.")],
    mirror: Annotated[
        str | None, typer.Option(help="Download every file from this base URL instead of its usual address.")
    ] = None,
    keep_archives: Annotated[
        bool, typer.Option("--keep-archives", help="Keep the zip files after unpacking them.")
    ] = False,
) -> None:
    """Download the images, captions and Karpathy split of COCO or Flickr8k.

    It unpacks them into FOLDER, and prints the `prepare` command that makes a dataset from them.
    If it is interrupted, run the same command again to resume.
    """
    from datamodules.downloads.fetching import fetch

    dataset = CATALOGUE[name]
    fetch(dataset.archives, folder, mirror, keep_archives)
    print(f"{dataset.terms} Next, run:")
    if dataset.captions:
        inputs = ["--captions", folder / dataset.captions, "--images", folder / "images"]
        print(shlex.join(map(str, ["guidecap", "prepare", folder / "prepared", *inputs])))
    else:
        print(shlex.join(["guidecap", "evaluate", "RUN", "--metrics", f"cider,{name}={folder}"]))
