"""A teacher's captions for the training images that have none."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor

from datamodules.io.atomic import write_json
from datamodules.io.progress import Progress
from datamodules.teachers_view import TeachersView
from guidecap.runs.versioned_json import read_versioned, typed_record
from lightning_modules.base import CaptioningModule
from lightning_modules.decoding.search import Search
from lightning_modules.guides.cache import cached

FORMAT_VERSION = 1
IMAGES_AT_A_TIME = 64


@dataclass
class Labels:
    made_from: dict[str, str]  # the digests of all that the captions depend on
    indices: list[int]  # in the dataset
    files: list[str]
    captions: list[list[str]]
    format_version: int = FORMAT_VERSION

    @staticmethod
    def read(path: Path) -> "Labels":
        return read_versioned(path, typed_record(Labels), FORMAT_VERSION)

    def write(self, path: Path) -> None:
        write_json(path, asdict(self))


def write_captions(
    teacher: CaptioningModule,
    view: TeachersView,
    indices: Sequence[int],
    search: Search,
    device: torch.device,
    made_from: dict[str, str],
) -> list[list[str]]:
    """Ranks, and runs with the same teacher and images, share one result."""
    assert teacher.origin
    vocabulary, size = teacher.origin.vocabulary, search.batch_size(IMAGES_AT_A_TIME)

    @torch.no_grad()
    def caption() -> dict[str, Tensor]:
        captions = []
        teacher.to(device)
        with Progress("The teacher is captioning", len(indices)) as progress:
            for start in range(0, len(indices), size):
                images = view(indices[start : start + size]).on(teacher.device)
                found = search(teacher(images), teacher.shape.max_length)
                for own, possible in zip(found.tokens, found.log_probabilities.isfinite(), strict=True):
                    captions.append(list(map(vocabulary.decode, own[possible].tolist())))
                progress.advance(len(images.pooled))
        teacher.cpu()
        return {"json": torch.frombuffer(bytearray(json.dumps(captions).encode()), dtype=torch.uint8)}

    return json.loads(cached(caption, "labels", made_from, list(indices))["json"].numpy().tobytes())
