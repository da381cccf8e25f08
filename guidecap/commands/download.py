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
            help="COCO 2014 takes about 20 GB, and Flickr8k about 1 GB. chair is what that metric needs."
        ),
    ],
    folder: Annotated[Path, typer.Argument(help="Where to put it.")],
    mirror: Annotated[str | None, typer.Option(help="A URL under which all the zip files lie.")] = None,
    keep_archives: Annotated[bool, typer.Option("--keep-archives", help="Keep the zip files.")] = False,
) -> None:
    """Fetch a public dataset's images, captions and Karpathy split. The same command resumes it."""
    from datamodules.downloads.fetching import fetch

    dataset = CATALOGUE[name]
    fetch(dataset.archives, folder, mirror, keep_archives)
    print(f"{dataset.terms} Next:")
    if dataset.captions:
        inputs = ["--captions", folder / dataset.captions, "--images", folder / "images"]
        print(shlex.join(map(str, ["guidecap", "prepare", folder / "prepared", *inputs])))
    else:
        print(shlex.join(["guidecap", "evaluate", "RUN", "--metrics", f"cider,{name}={folder}"]))
