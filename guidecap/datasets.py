"""`prepare`, for Python."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from datamodules.io.paths import user_path
from guidecap.arguments import Paths, check_keywords, checked, one_or_several, path_list


@checked
def prepare(
    data: str | Path, *, captions: Paths, features: Paths = (), keep: str | Iterable[str] = (), **options: Any
) -> dict[str, Any]:
    """Makes the dataset or carries on with it. `options` are the command's, as in `images="photos", grid=7`.

    Returns what `guidecap info DATA --json` prints, or {} while other shards remain.
    """
    from datamodules.dataset import Dataset
    from datamodules.preparation import pipeline
    from datamodules.preparation.summary import summarise

    check_keywords(pipeline.prepare, options)
    folder = user_path(data)
    names = [str(name) for name in one_or_several(keep)]
    finished = pipeline.prepare(
        folder, captions=path_list(captions), features=path_list(features), keep=names, **options
    )
    return summarise(Dataset(folder)) | {"verified": False} if finished else {}
