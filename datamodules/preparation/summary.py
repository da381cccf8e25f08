"""What a dataset holds, and whether all of it is whole."""

from collections import Counter
from pathlib import Path
from typing import Any

import lmdb.verify
import numpy as np

from datamodules.captions.records import SPLITS
from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.io.progress import track
from datamodules.preparation.copies import copies_across_splits
from datamodules.problems import listed
from datamodules.store.manifest import damaged
from datamodules.vocabulary import Vocabulary

MIN_COUNT = 5


def summarise(dataset: Dataset) -> dict[str, Any]:
    manifest = dataset.manifest
    captions: dict[str, list[str]] = {split: [] for split in SPLITS if split in manifest.splits}
    for image in dataset.images:
        captions[image.split] += image.words("words")
    vocabulary = Vocabulary.from_captions(captions.get("train", []) + captions.get("restval", []), MIN_COUNT)
    lengths = [len(caption.split()) for split in captions.values() for caption in split]
    picture_bytes = dataset.stored_pixels.size if dataset.stored_pixels else 0
    return {
        "format_version": manifest.format_version,
        "fingerprint": manifest.fingerprint,
        "images": {split: manifest.splits[split] for split in captions},
        "captions": {split: len(captions[split]) for split in captions},
        "uncaptioned": dict(Counter(image.split for image in dataset.images if not image.captions)),
        "vocabulary": {"size": len(vocabulary), "min_count": MIN_COUNT},
        "unk_rate": {split: _unknown_rate(captions[split], vocabulary) for split in captions},
        "caption_length": _spread(lengths) if lengths else None,
        "fields": manifest.fields,
        "copies": copies_across_splits(dataset),
        "max_regions": manifest.max_regions,
        "region_width": manifest.region_width,
        "pooled_width": manifest.pooled_width,
        "extractor": manifest.extractor,
        "images_folder": manifest.images_folder,
        "skipped": manifest.skipped,
        "picture_bytes": picture_bytes,
        "bytes": sum(manifest.sizes.values()) + picture_bytes,
    }


def _unknown_rate(captions: list[str], vocabulary: Vocabulary) -> float | None:
    counts = Counter(word for caption in captions for word in caption.split())
    unknown = sum(count for word, count in counts.items() if word not in vocabulary)
    return unknown / counts.total() if counts else None


def _spread(lengths: list[int]) -> dict[str, float]:
    least, median, high, most = np.percentile(lengths, [0, 50, 99, 100], method="nearest").tolist()
    return {"mean": float(np.mean(lengths)), "min": least, "median": median, "p99": high, "max": most}


def verify(dataset: Dataset) -> None:
    """Reads every byte that training would. Raises DataError naming what is damaged."""
    for name in dataset.manifest.shards:  # First, because LMDB itself may crash on a broken tree.
        if faults := _faults(dataset.path / name):
            raise damaged(dataset.path, f"{name} is not a valid LMDB file ({faults[0]})")
    if (pixels := dataset.stored_pixels) and (faults := _faults(pixels.path)):
        raise pixels.damaged(f"{pixels.path.name} is not a valid LMDB file ({faults[0]})")
    changed = []
    for index in track(range(len(dataset)), "Verifying", len(dataset)):
        try:
            dataset.features(index)
        except DataError:
            changed.append(dataset.images[index].file)
        dataset.extras(index)
        if pixels:
            dataset.pixels(index)
    if changed:
        verdict = damaged(
            dataset.path, f"the features of {len(changed):,} of {len(dataset):,} images have changed"
        )
        raise DataError(f"{verdict}\n{listed(changed)}")


def _faults(path: Path) -> list[str]:
    try:
        return lmdb.verify.verify(str(path), subdir=False)
    except lmdb.verify.VerifyError as error:
        return [str(error)]
