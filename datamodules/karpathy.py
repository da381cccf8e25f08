"""The DataModule: a prepared dataset's train, val and test splits as batches."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pytorch_lightning import LightningDataModule, Trainer
from torch import from_numpy
from torch.utils.data import DataLoader

from datamodules.augmentation import Augmentation
from datamodules.batch import Batch, Images
from datamodules.collation import Collator, Example
from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.given_fields import describe_fields
from datamodules.io.paths import user_path
from datamodules.loading.loaders import batch_loader
from datamodules.loading.sampler import BatchPlan, TrainingSampler, evaluation_plans
from datamodules.loading.split import Split, captioned
from datamodules.lost_text import cut_captions, dropped_numbers, unknown_words
from datamodules.origin import Origin
from datamodules.pieces import HUB, Pieces
from datamodules.teachers_view import TeachersView
from datamodules.tokenizers import TOKENIZERS, scorers_words
from datamodules.trained_pictures import TrainedPictures
from datamodules.vocabulary import References, Vocabulary

log = logging.getLogger(__name__)


class KarpathyDataModule(LightningDataModule):
    """Serves a dataset made by `guidecap prepare`.

    It deals batches out to the ranks itself, so give the Trainer `use_distributed_sampler=False`.
    A subclass may override `extras` and `collator_class`, and passes any keywords on to this constructor.

    Args:
        path: The dataset's folder.
        batch_size: Training images in a batch, over all ranks.
        evaluation_batch_size: Validation or test images in one rank's batch.
        min_count: A word that occurs less often in training is unknown. Pieces of words are all kept.
        max_length: The most tokens in a caption, with its end.
        restval: Whether the restval images train too.
        seed: Decides the order of the training images.
        workers: Loader processes for each rank.
        max_training_batches: A count of batches for each epoch, or a share if it is a float.
        max_validation_batches: The same for validation.
        reshuffle: Whether each epoch has an order of its own.
        more_words: Tokens that follow the dataset's own in the vocabulary, such as a trained model's.
        tokenizer: "words", "letters", "hf:NAME", or a trained model's `vocabulary.pieces`.
        vocabulary: A trained model's, which takes the place of `min_count`, `more_words` and `tokenizer`.
    """

    collator_class: ClassVar[type[Collator]] = Collator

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
        tokenizer: str | Pieces = "words",
        vocabulary: Vocabulary | None = None,
    ) -> None:
        super().__init__()
        self.batch_size, self.evaluation_batch_size = batch_size, evaluation_batch_size
        self.max_training_batches, self.max_validation_batches = max_training_batches, max_validation_batches
        self.max_length, self.restval, self.seed, self.workers = max_length, restval, seed, workers
        self.min_count, self.reshuffle = min_count, reshuffle
        self.dataset = Dataset(user_path(path))
        if vocabulary is None:
            training = (self.dataset.images[index] for index in self.dataset.indices("train"))
            vocabulary = Vocabulary.from_images(training, _loaded(tokenizer), min_count, more_words)
        else:
            more_words = vocabulary.words
        self.vocabulary, self.tokenizer = vocabulary, vocabulary.tokenizer
        if not self.vocabulary.words:
            raise DataError(
                f"No word occurs {min_count} times in the training captions of {path}. "
                "Lower captions.min_count or prepare more images."
            )
        self._splits: dict[str, Split] = {}
        self._said_what_is_lost = self.scores_letters_only = False
        self.left_out: set[int] | None = None  # indices in the dataset, once `leave_out` has chosen them
        self.labels: Mapping[int, Sequence[str]] = {}
        self._teachers_view: TeachersView | None = None
        self.serve_pixels(False)
        # Not save_hyperparameters, which would also take a subclass's, and those may not be plain values.
        self.hparams.update(path=str(self.dataset.path), more_words=list(more_words), **self._options())

    def setup(self, stage: str) -> None:
        self.hparams.update(self._options())  # Each stage of a run sets its own.
        if stage == "fit" and self.trainer and self.trainer.is_global_zero and not self._said_what_is_lost:
            self._said_what_is_lost, split = True, self._split("train")
            cleaned = [self.dataset.images[i] for i in split.indices] if self.tokenizer == "letters" else []
            cut = cut_captions(split.references.caption_lengths, self.max_length)
            rare = unknown_words(split.references.words, self.vocabulary, self.min_count)
            for sentence in filter(None, (cut, rare, dropped_numbers(cleaned))):
                log.warning(sentence)

    def _options(self) -> dict[str, Any]:
        names = signature(KarpathyDataModule).parameters.keys() - {"path", "more_words", "vocabulary"}
        return {name: np.asarray(getattr(self, name)).item() for name in sorted(names)}  # No numpy scalars.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"trainer": None}  # A spawned loader worker gets a copy.

    @property
    def origin(self) -> Origin:
        """What a model that is trained on this data keeps of it."""
        manifest, pieces = self.dataset.manifest, self.vocabulary.pieces
        return Origin(
            str(self.dataset.path),
            self.min_count,
            self.vocabulary.words,
            manifest.fingerprint,
            manifest.extractor,
            TrainedPictures.of(self.dataset).to_text(),
            self.tokenizer,
            pieces.definition if pieces else None,
            describe_fields(self.extras(0), self.dataset.fields),
        )

    def extras(self, index: int) -> dict[str, Any]:
        """The extra fields of `dataset.images[index]`, which by default are those that `prepare` kept.

        Each is a number, text or a NumPy array for the image, or a list with one for each caption.
        """
        return self.dataset.extras(index)

    def examples(self, indices: Iterable[int]) -> list[Example]:
        """The images at these places in `dataset.images`, ready for the collator."""
        records = ((int(index), self.dataset.images[index]) for index in indices)
        return [
            Example(
                self.dataset.features(at),
                each.id,
                self.labels.get(at, each.captions),
                self.extras(at),
                self.dataset.pixels(at) if self._with_pixels else None,
            )
            for at, each in records
        ]

    @property
    def collator(self) -> Collator:
        return self.collator_class(self.vocabulary, self.max_length)

    def images(self, indices: Iterable[int]) -> Images:
        """The images at these places in `dataset.images`, as a model is given them."""
        return self.collator.images(self.examples(indices))

    def leaked(self, split: str, trained: TrainedPictures) -> tuple[list[int], int]:
        """Those of a held-out split's captioned images that have trained a model, and how many it has."""
        indices = captioned(self.dataset, split)
        return trained.overlap(self.dataset, indices).leaked, len(indices)

    def leave_out(self, trained: TrainedPictures | Origin) -> None:
        """Serves no validation or test image that has trained a model. Give it the module's `origin`."""
        if isinstance(trained, Origin):
            trained = TrainedPictures.recalled(trained, self.dataset.path)
        self.left_out = {index for split in ("val", "test") for index in self.leaked(split, trained)[0]}
        self._splits.clear()

    def teach(self, labels: Mapping[int, Sequence[str]], view: TeachersView | None) -> None:
        """Adds a teacher's captions, by index in the dataset, and its features to the training batches."""
        self.labels, self._teachers_view = labels, view
        self._splits.pop("train", None)

    def serve_pixels(self, wanted: bool = True, augmentation: Augmentation | None = None) -> None:
        """Says whether images come with their pixels. With an `augmentation`, training batches always do."""
        if wanted or augmentation:
            self.dataset.require_pixels()
        self._with_pixels, self._augmentation = wanted, augmentation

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
        return self.images(images.indices[positions])

    def sample_batches(self, split: str, count: int) -> list[Batch]:
        """Up to `count` images with their captions, in a fixed random order and in batches of like size."""
        images = self._split(split)
        positions = np.random.default_rng(0).permutation(len(images.indices))[:count]
        parts = np.array_split(positions, -(-len(positions) // self.evaluation_batch_size))
        counts = images.references.captions_per_image
        return [self._batch(images, BatchPlan(part, len(part), int(counts[part].sum()))) for part in parts]

    def indices(self, split: str) -> list[int]:
        """Where each of a split's positions lies in `dataset.images`."""
        return self._split(split).indices.tolist()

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
        return DataLoader(own, batch_size=None, collate_fn=self.images)

    def _batch(self, split: Split, plan: BatchPlan) -> Batch:
        examples, collator = self.examples(split.indices[plan.positions]), self.collator
        if self._augmentation and plan.step is not None:
            for row, at in enumerate(split.indices[plan.positions].tolist()):
                plain = self.dataset.pixels(at) if (own := examples[row].pixels) is None else own
                pixels = self._augmentation(plain, self.seed, plan.step, at)
                examples[row] = replace(examples[row], pixels=pixels)
        images = collator.images(examples)
        if self._teachers_view and split.name == "train":
            images = self._teachers_view.added_to(images, split.indices[plan.positions].tolist())
        captions = collator.captions(examples, split.references.select(plan.positions))
        counts = plan.image_count, plan.caption_count
        return Batch(from_numpy(plan.positions), images, captions, *counts, plan.repeated, split.name)

    @property
    def _running_trainer(self) -> Trainer | None:
        return None if self.trainer is None or self.trainer.state.stopped else self.trainer

    def _split(self, name: str) -> Split:
        if name not in self._splits:
            labels = self.labels if name == "train" else {}
            self._splits[name] = Split(self.dataset, name, self.vocabulary, self.left_out or (), labels)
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

    def _loader(self, split: Split, plans: Iterable[BatchPlan]) -> DataLoader:
        on_a_gpu = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        return batch_loader(partial(self._batch, split), plans, self.workers, pin_memory=on_a_gpu)


def _loaded(tokenizer: str | Pieces) -> str | Pieces:
    if isinstance(tokenizer, Pieces) or tokenizer in TOKENIZERS:
        return tokenizer
    if not tokenizer.startswith(HUB):
        raise DataError(f"tokenizer must be {', '.join(TOKENIZERS)} or {HUB}NAME, not {tokenizer!r}.")
    return Pieces.fetch(tokenizer)
