"""The DataModule: a prepared dataset's train, val and test splits as batches."""

import logging
from collections.abc import Callable, Container, Iterable, Sequence
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader

from datamodules.batch import Batch, Captions, Images
from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.io.paths import user_path
from datamodules.loading.sampler import BatchPlan, TrainingSampler, evaluation_plans
from datamodules.loading.worker_signals import LeaveSignalsToParent, start_method
from datamodules.lost_text import cut_captions, dropped_numbers, unknown_words
from datamodules.origin import Origin
from datamodules.tokenizers import TOKENIZERS, scorers_words
from datamodules.trained_pictures import TrainedPictures
from datamodules.vocabulary import UNKNOWN, References, Vocabulary

log = logging.getLogger(__name__)


class _Split(torch.utils.data.Dataset[Batch]):
    """The captioned images of one split. An item is a whole batch."""

    def __init__(
        self,
        dataset: Dataset,
        name: str,
        vocabulary: Vocabulary,
        tokenizer: str,
        max_length: int,
        left_out: Container[int] = (),
    ) -> None:
        self.name = name
        self.dataset, self.vocabulary_size, self.max_length = dataset, len(vocabulary), max_length
        self.indices = np.array([i for i in _captioned(dataset, name) if i not in left_out], np.int64)
        if not len(self.indices):
            raise DataError(f"{dataset.path} has no captioned images in its {name} split, which is needed.")
        self.references = vocabulary.encode([dataset.images[i].words(tokenizer) for i in self.indices])
        self.ended = self.references.with_end()
        self.first_caption = np.cumsum(self.ended.captions_per_image) - self.ended.captions_per_image
        self.first_word = np.cumsum(self.ended.caption_lengths) - self.ended.caption_lengths

    def __getitem__(self, plan: BatchPlan) -> Batch:
        images, captions = self.images(plan.positions), self._captions(plan.positions)
        positions = torch.from_numpy(plan.positions)
        return Batch(
            positions, images, captions, plan.image_count, plan.caption_count, plan.repeated, self.name
        )

    def images(self, positions: np.ndarray) -> Images:
        return Images.stack([self.dataset.features(int(index)) for index in self.indices[positions]])

    def _captions(self, positions: np.ndarray) -> Captions:
        counts = self.ended.captions_per_image[positions, None]
        present = np.arange(counts.max()) < counts  # (images, per_image)
        caption = self.first_caption[positions, None] + np.arange(counts.max()) * present
        # A caption that is cut off loses its end token, so the model is not taught to stop there.
        lengths = np.minimum(self.ended.caption_lengths[caption], self.max_length) * present
        tokens = self.ended.words.take(self.first_word[caption, None] + np.arange(lengths.max()), mode="clip")
        tokens[tokens >= self.vocabulary_size] = UNKNOWN
        return Captions.pack(torch.from_numpy(tokens), torch.from_numpy(lengths))


class KarpathyDataModule(LightningDataModule):
    """Serves a dataset made by `guidecap prepare`.

    `batch_size` counts images over all ranks. The DataModule deals them out itself, so give the Trainer
    `use_distributed_sampler=False`. `more_words`, such as a trained model's, follow the dataset's own.
    """

    def __init__(
        self,
        path: str | Path,
        *,
        batch_size: int = 32,
        evaluation_batch_size: int = 64,
        min_count: int = 5,
        max_length: int = 20,
        restval: bool = True,
        seed: int = 0,
        workers: int = 0,
        max_training_batches: float | None = None,
        max_validation_batches: float | None = None,
        reshuffle: bool = True,
        more_words: Sequence[str] = (),
        tokenizer: str = "words",
    ) -> None:
        super().__init__()
        if tokenizer not in TOKENIZERS:
            raise DataError(f"tokenizer must be {' or '.join(TOKENIZERS)}, not {tokenizer!r}.")
        self.batch_size, self.evaluation_batch_size = batch_size, evaluation_batch_size
        self.max_training_batches, self.max_validation_batches = max_training_batches, max_validation_batches
        self.max_length, self.restval, self.seed, self.workers = max_length, restval, seed, workers
        self.min_count, self.reshuffle, self.tokenizer = min_count, reshuffle, tokenizer
        self.dataset = Dataset(user_path(path))
        training = (self.dataset.images[index] for index in self.dataset.indices("train"))
        own = Vocabulary.from_captions(
            (caption for image in training for caption in image.words(tokenizer)), min_count
        )
        self.vocabulary = Vocabulary(
            [*own.words, *(word for word in more_words if word not in own)], tokenizer
        )
        if not self.vocabulary.words:
            raise DataError(
                f"No word occurs {min_count} times in the training captions of {path}. "
                "Lower captions.min_count or prepare more images."
            )
        self._splits: dict[str, _Split] = {}
        self._said_what_is_lost = self.scores_letters_only = False
        self.left_out: set[int] | None = None  # indices in the dataset, once `leave_out` has chosen them
        # Not save_hyperparameters, which would also take a subclass's, and those may not be plain values.
        self.hparams.update(path=str(self.dataset.path), more_words=list(more_words), **self._options())

    def setup(self, stage: str) -> None:
        self.hparams.update(self._options())  # Each stage of a run sets its own.
        if stage == "fit" and self.trainer and self.trainer.is_global_zero and not self._said_what_is_lost:
            self._said_what_is_lost, split = True, self._split("train")
            cleaned = [self.dataset.images[i] for i in split.indices] if self.tokenizer == "letters" else []
            cut = cut_captions(split.references.caption_lengths, self.max_length)
            rare = unknown_words(split.references.words, len(self.vocabulary), self.min_count)
            for sentence in filter(None, (cut, rare, dropped_numbers(cleaned))):
                log.warning(sentence)

    def _options(self) -> dict[str, Any]:
        names = signature(KarpathyDataModule).parameters.keys() - {"path", "more_words"}
        return {name: np.asarray(getattr(self, name)).item() for name in sorted(names)}  # No numpy scalars.

    @property
    def origin(self) -> Origin:
        manifest, words = self.dataset.manifest, self.vocabulary.words
        path, pictures = str(self.dataset.path), TrainedPictures.of(self.dataset).to_text()
        features = manifest.fingerprint, manifest.extractor
        return Origin(path, self.min_count, words, *features, pictures, self.tokenizer)

    def leaked(self, split: str, trained: TrainedPictures) -> tuple[list[int], int]:
        """Those of a held-out split's captioned images that have trained a model, and how many it has."""
        indices = _captioned(self.dataset, split)
        return trained.overlap(self.dataset, indices).leaked, len(indices)

    def leave_out(self, trained: TrainedPictures | Origin) -> None:
        """Serves no validation or test image that has trained a model. Give it the module's `origin`."""
        if isinstance(trained, Origin):
            trained = TrainedPictures.recalled(trained, self.dataset.path)
        self.left_out = {index for split in ("val", "test") for index in self.leaked(split, trained)[0]}
        self._splits.clear()

    def references(self, split: str) -> References:
        """Whole captions, in the order of `Batch.positions`."""
        return self._split(split).references

    def scored_references(self, split: str) -> list[list[str]]:
        """The same captions in the scorer's words, which need not be the model's."""
        images = (self.dataset.images[index] for index in self._split(split).indices)
        return [
            scorers_words(each.tokenised if self.scores_letters_only else each.captions) for each in images
        ]

    def sample_images(self, split: str, count: int) -> Images:
        """Up to `count` images, evenly spaced through a split."""
        images = self._split(split)
        positions = np.linspace(0, len(images.indices) - 1, min(count, len(images.indices)), dtype=np.int64)
        return images.images(positions)

    def sample_batches(self, split: str, count: int) -> list[Batch]:
        """Up to `count` images with their captions, in a fixed random order and in batches of like size."""
        images = self._split(split)
        positions = np.random.default_rng(0).permutation(len(images.indices))[:count]
        parts = np.array_split(positions, -(-len(positions) // self.evaluation_batch_size))
        counts = images.references.captions_per_image
        return [images[BatchPlan(part, len(part), int(counts[part].sum()))] for part in parts]

    def indices(self, split: str) -> list[int]:
        """Where each of a split's positions lies in `dataset.images`."""
        return self._split(split).indices.tolist()

    def validation_indices(self) -> np.ndarray:
        """Where each validation position lies in `dataset.images`."""
        return self._split("val").indices

    def check(self, ranks: int, accumulate: int) -> None:
        """Raises now what training on so many ranks would raise later."""
        self._split("val")
        self._sampler(None, accumulate, ranks=ranks)

    def train_dataloader(self) -> DataLoader:
        split, trainer = self._split("train"), self._running_trainer
        if not trainer:
            return self._loader(split, self._sampler(None, 1))
        sampler = self._sampler(lambda: trainer.global_step, trainer.accumulate_grad_batches, **self._place())
        # To overfit, Lightning would put a sampler of its own in the place of any but a list's.
        return self._loader(split, list(sampler) if trainer.overfit_batches else sampler)  # type: ignore[attr-defined]

    def val_dataloader(self) -> DataLoader:
        return self._evaluation_loader("val", self.max_validation_batches)

    def test_dataloader(self) -> DataLoader:
        return self._evaluation_loader("test", None)

    def predict_dataloader(self) -> DataLoader:
        """The test images in order, also those with no captions. Ranks take batches in turn."""
        indices, size, place = self.dataset.indices("test"), self.evaluation_batch_size, self._place()
        batches = [indices[start : start + size] for start in range(0, len(indices), size)]
        own: Any = batches[place.get("rank", 0) :: place.get("ranks", 1)]
        return DataLoader(own, batch_size=None, collate_fn=self._images)

    def _images(self, indices: list[int]) -> Images:
        return Images.stack([self.dataset.features(index) for index in indices])

    @property
    def _running_trainer(self) -> Trainer | None:
        return None if self.trainer is None or self.trainer.state.stopped else self.trainer

    def _split(self, name: str) -> _Split:
        if name not in self._splits:
            self._splits[name] = _Split(
                self.dataset, name, self.vocabulary, self.tokenizer, self.max_length, self.left_out or ()
            )
        return self._splits[name]

    def _sampler(
        self, steps_taken: Callable[[], int] | None, accumulate: int, rank: int = 0, ranks: int = 1
    ) -> TrainingSampler:
        split = self._split("train")
        used = [self.restval or self.dataset.images[index].split == "train" for index in split.indices]
        return TrainingSampler(
            np.flatnonzero(used),
            split.references.captions_per_image,
            self.batch_size,
            self.seed,
            steps_taken,
            rank,
            ranks,
            accumulate,
            self.max_training_batches,
            self.reshuffle,
        )

    def _place(self) -> dict[str, int]:
        return {"rank": self.trainer.global_rank, "ranks": self.trainer.world_size} if self.trainer else {}

    def _evaluation_loader(self, name: str, max_batches: float | None) -> DataLoader:
        split = self._split(name)
        counts = split.references.captions_per_image
        plans = evaluation_plans(counts, self.evaluation_batch_size, max_batches=max_batches, **self._place())
        return self._loader(split, plans)

    def _loader(self, split: _Split, plans: Iterable[BatchPlan]) -> DataLoader:
        listed: Any = plans if isinstance(plans, list) else None
        collate: Any = _unchanged if listed is None else split.__getitem__
        return DataLoader(
            split if listed is None else listed,
            sampler=plans if listed is None else None,
            batch_size=None,
            collate_fn=collate,
            multiprocessing_context=start_method() if self.workers else None,
            num_workers=self.workers,
            persistent_workers=self.workers > 0,
            worker_init_fn=LeaveSignalsToParent() if self.workers else None,
            pin_memory=self.trainer is not None and self.trainer.strategy.root_device.type == "cuda",
            generator=torch.Generator(),  # Otherwise starting an epoch draws from the global generator.
        )


def _captioned(dataset: Dataset, split: str) -> list[int]:
    return [index for index in dataset.indices(split) if dataset.images[index].tokenised]


def _unchanged(batch: Any) -> Any:
    return batch
