"""`python -m benchmarks.guides`: the time and memory of a store of captions of COCO's size."""

import resource
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
import typer

from benchmarks import generated
from datamodules.vocabulary import FIRST_WORD, References, Vocabulary
from lightning_modules.guides.guide_set import GuideSet
from lightning_modules.guides.retrieval import QUERIES_AT_A_TIME, CaptionStore
from lightning_modules.guides.training_set import TrainingSet
from lightning_modules.options import DataShape

WIDTH = 768  # SigLIP 2's
SHAPE = DataShape(generated.COCO.vocabulary_size, WIDTH, WIDTH, generated.COCO.max_length)


class GeneratedTrainingSet(TrainingSet):
    def __init__(self, images: int, shape: DataShape) -> None:
        self.vocabulary = Vocabulary([f"w{token}" for token in range(FIRST_WORD, shape.vocabulary_size)])
        text = "a caption of about as many letters as those of COCO."
        self.captions = [(text,) * generated.CAPTIONS_PER_IMAGE] * images
        self.pooled = torch.randn(images, shape.pooled_width, dtype=torch.half)
        self.identities = torch.arange(images).expand(2, -1)
        self._shape, self.device = shape, torch.device("cpu")

    def tokens(self) -> References:
        return generated.references(len(self), self._shape)


class RandomTower:
    def __init__(self, train: TrainingSet, _name: Any) -> None:
        self.image_projection = torch.randn(train.pooled.size(1), WIDTH)

    def embed(self, texts: Sequence[str]) -> torch.Tensor:
        return torch.randn(len(texts), WIDTH, dtype=torch.half)


@contextmanager
def generated_knowledge() -> Iterator[None]:
    """Random text embeddings, and nothing kept in the user's cache."""
    with (
        patch("lightning_modules.guides.words.TextTower", RandomTower),
        patch("lightning_modules.guides.retrieval.TextTower", RandomTower),
        patch("lightning_modules.guides.retrieval.cached", lambda compute, *_: compute()),
    ):
        yield


def main(guide: str = "neighbours", images: int = generated.TRAINING_IMAGES, queries: int = 512) -> None:
    """Builds a whole store, and searches it for some of its images."""
    torch.set_num_threads(1)
    train, [store] = GeneratedTrainingSet(images, SHAPE), GuideSet([guide]).by_name.values()
    assert isinstance(store, CaptionStore)
    with generated_knowledge():
        store.stock(train)
    started = time.process_time()
    for part in train.pooled[:queries].split(QUERIES_AT_A_TIME):
        store.search(part)
    seconds = (time.process_time() - started) / min(queries, images)
    stored = sum(each.nbytes for each in store.state_dict().values())
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"Search: {1000 * seconds:.1f} ms for an image, or {seconds * images / 60:.1f} core-minutes for all"
    )
    print(f"In a checkpoint: {stored / 1e9:.2f} GB\nPeak memory of the process: {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    typer.run(main)
