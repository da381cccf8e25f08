"""Which images of a split a model may be scored on."""

import logging
from collections.abc import Sequence
from functools import lru_cache, reduce
from operator import or_
from pathlib import Path
from typing import NamedTuple

from datamodules.dataset import Dataset
from datamodules.trained_pictures import TrainedPictures
from guidecap.errors import ExperimentError
from guidecap.evaluation.loading import TrainedModel
from guidecap.runs.memory import pictures_behind
from guidecap.runs.model_sources import find_checkpoint, read_model

log = logging.getLogger(__name__)


class NothingUnseen(ExperimentError):
    pass


class HeldOut(NamedTuple):
    left_out: set[int]  # indices in the dataset
    signature: dict[str, int | str]


def held_out(
    models: Sequence[TrainedModel],
    dataset: Dataset,
    split: str,
    indices: Sequence[int],
    unseen_only: bool,
    peers: Sequence[Path] = (),
    trust_code: bool = False,
) -> HeldOut:
    """Refuses `indices` if a model was trained on any, unless `unseen_only` leaves those out.

    It then leaves out what trained the `peers` too, so that all are scored on the same images.
    """
    behind = (pictures_behind(model.path, model.header, dataset.path) for model in models)
    trained = reduce(or_, behind, TrainedPictures())
    for path in map(find_checkpoint, peers if unseen_only else ()):
        trained |= _pictures_of(path, dataset.path, trust_code, path.exists() and path.stat().st_mtime_ns)
    leaked, copies = trained.overlap(dataset, indices)
    seen, images = {*leaked, *copies}, f"{len(indices):,} {split} images of {dataset.path}"
    who = f"{' or '.join(dict.fromkeys(str(model.path) for model in models))}, or a model that it came from"
    if (leaked or unseen_only) and len(seen) == len(indices):
        raise NothingUnseen(
            f"All {images} were used to train {'these models' if peers else who}. "
            "Score it on other images, or on its training split with --split train."
        )
    if unseen_only:
        log.info("Leaving out %d of the %s, which were used in training.", len(seen), images)
        return HeldOut(seen, {"seen_left_out": len(seen)} if seen else {})
    if leaked:
        raise ExperimentError(
            f"{len(seen):,} of the {images} were used to train {who}, so the scores would be too high. "
            f"One is {dataset.images[leaked[0]].file}. Add --unseen-only (unseen_only=True in Python) to "
            f"score the other {len(indices) - len(seen):,}."
        )
    if copies:
        log.warning(
            "The training split has a copy of %d of the %s. They are scored with the others, unless you "
            "add --unseen-only.",
            len(copies),
            images,
        )
    return HeldOut(set(), {"training_copies": len(copies)} if copies else {})


@lru_cache
def _pictures_of(path: Path, data: Path, trust_code: bool, _version: object) -> TrainedPictures:
    return pictures_behind(path, read_model(path, None, trust_code).header, data)


def check_source(init: Path, dataset: Dataset, split: str, trust_code: bool = False) -> None:
    """Refuses now what scoring would refuse once a run had used `init` as its start or its teacher."""
    source = read_model(init, None, trust_code)
    trained = pictures_behind(source.path, source.header, dataset.path) | TrainedPictures.of(dataset)
    indices = [index for index in dataset.indices(split) if dataset.images[index].captions]
    if leaked := trained.overlap(dataset, indices).leaked:
        raise ExperimentError(
            f"{len(leaked):,} of the {len(indices):,} {split} images of {dataset.path} were used to train "
            f"{init}, or a model that it came from. Add unseen_only=true to score the others."
        )
