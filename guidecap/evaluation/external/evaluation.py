"""Captioning a split with an external model. It has no run folder, so all is saved in the user's cache."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import xxhash
from PIL.Image import Image

from caption_metrics.cache import cache_folder
from datamodules.dataset import ImageRecord
from datamodules.images.pictures import picture_digest
from datamodules.io.progress import Progress, track
from guidecap.errors import ExperimentError
from guidecap.evaluation.external.captioner import MAX_NEW_TOKENS, ExternalCaptioner
from guidecap.evaluation.external.source import is_external
from guidecap.evaluation.held_out import HeldOut
from guidecap.evaluation.store import EvaluationStore, key_of
from lightning_modules.decoding.search import Search

log = logging.getLogger(__name__)

FORMAT_VERSION = 1  # Raise it also when a change to captioner.py changes the captions.
UNKNOWN_TRAINING_DATA = (
    "An external model's training data is unknown. If it included these images, the scores are too high."
)


def check_external(runs: Sequence[Path], data: Path | None, unseen_only: bool) -> Path:
    """Gives the dataset. `unseen_only` is whether that option has no other model to go by."""
    source = next(filter(is_external, runs))
    if len(runs) > 1:
        raise ExperimentError(
            f"{source} is an external model, which cannot be part of an ensemble. Evaluate it alone, or "
            "use `guidecap compare`."
        )
    if unseen_only:
        raise ExperimentError(
            f"--unseen-only does not apply to {source}, because its training data is unknown. Leave it out."
        )
    if data is None:
        raise ExperimentError(
            f"{source} is an external model, which has no dataset of its own. Give one with --data."
        )
    return data


class ExternalEvaluation:
    """Each caption is saved under its image's pixels, where another launch, split or dataset finds it."""

    def __init__(
        self,
        model: ExternalCaptioner,
        images: Sequence[ImageRecord],
        picture: Callable[[str], Image],
        split: str,
        search: Search,
        seed: int,
        held: HeldOut,
    ) -> None:
        self._model, self._picture, self._search, self._seed = model, picture, search, seed
        ids = [str(image.id) for image in images]
        self._digests = [
            f"{picture_digest(picture(id)):016x}" for id in track(ids, "Reading images", len(ids))
        ]
        self._ids = dict(zip(self._digests, ids, strict=True))
        for_captions = {
            "format_version": FORMAT_VERSION,
            "transformers": version("transformers"),
            "model": model.files.digest(),
            "prompt": model.prompt,
            "processor": model.processor_options,
            "max_new_tokens": MAX_NEW_TOKENS,
            "search": asdict(search) | ({"seed": seed} if search.sample else {}),
        }
        inputs = for_captions | {
            "version": version("guidecap"),
            "split": split,
            "images": key_of([self._digests, [(image.id, image.captions) for image in images]]),
            "seen": held.signature,
        }
        folder = cache_folder("evaluations") / key_of(for_captions)
        self._batches = EvaluationStore(folder / "captions", for_captions)
        self.saved_in = EvaluationStore(folder / f"{split}-{key_of(inputs)}", inputs)
        self.signature: dict[str, object] = {
            "training_data": "unknown",
            "model": for_captions["model"],
            "processor": json.dumps(model.processor_options) if model.processor_options else None,
            "prompt": model.prompt or None,
        }

    def caption_all(self) -> list[list[str]]:
        """Each batch is saved in a file of its own, so jobs need no lock, and a kill loses only one."""
        captions: dict[str, Any] = {}
        for path in sorted(self._batches.folder.glob("*.json")) if self._batches.folder else ():
            captions |= saved if isinstance(saved := self._batches.read(path.name), dict) else {}
        new = [digest for digest in self._ids if digest not in captions]
        if done := len(self._ids) - len(new):
            log.info(f"{done:,} of the {len(self._ids):,} images already have a saved caption.")
        # A sample must not depend on which images share its batch.
        size = 1 if self._search.sample else self._model.batch_size(self._search)
        with torch.random.fork_rng(), Progress("Captioning", len(self._ids), done) as progress:
            for batch in (new[start : start + size] for start in range(0, len(new), size)):
                self._model.load()  # Before the seed, as loading may draw random numbers.
                torch.manual_seed(xxhash.xxh3_64_intdigest(f"{self._seed} {batch[0]}".encode()))
                pictures = [self._picture(self._ids[digest]) for digest in batch]
                found = dict(zip(batch, self._model.describe(pictures, self._search), strict=True))
                self._batches.write(f"{batch[0]}.json", found)
                captions |= found
                progress.advance(len(batch))
        return [captions[digest] for digest in self._digests]
