"""The features of datasets that are already prepared, for other captions or splits."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from datamodules.captions.records import CaptionedImage
from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.features.extractors import same_features
from datamodules.features.source import FeatureSource, Found, key_of
from datamodules.images.file_names import MixedIndex, labelled, under


class Held(NamedTuple):
    """One image of a dataset."""

    dataset: Dataset
    at: int

    @property
    def checksum(self) -> int:
        return int(self.dataset.checksums[self.at])

    @property
    def picture(self) -> int:
        return int(self.dataset.pictures[self.at])


class ReusedFeatures(FeatureSource):
    def __init__(self, images: Sequence[CaptionedImage], paths: Sequence[Path]) -> None:
        self._datasets = {label: Dataset(path) for label, path in labelled(paths).items()}
        first, *others = self._datasets.values()
        for other in others:
            _refuse_another_kind(first, other)
        self._extractor = first.manifest.extractor
        self.settings: dict[str, Any] = {"features": "a dataset"}
        self.missing: list[str] = []
        self.held: dict[int, Held] = {}
        self.images = list(self._located(images))

    def _located(self, images: Sequence[CaptionedImage]) -> Iterator[CaptionedImage]:
        """Under the names that the datasets know them by, which are those of their pictures."""
        by_name: dict[str, Held] = {}
        by_id: dict[int | str, list[str]] = {}
        for label, dataset in self._datasets.items():
            for at, record in enumerate(dataset.images):
                by_name[under(label, record.file)] = Held(dataset, at)
                by_id.setdefault(record.id, []).append(under(label, record.file))
        index = MixedIndex(
            {label: [each.file for each in own.images] for label, own in self._datasets.items()}
        )
        self.names = index.names
        where = " or ".join(str(dataset.path) for dataset in self._datasets.values())
        claimed: dict[str, CaptionedImage] = {}
        for position, image in enumerate(images):
            names = index.matches(image.file)
            if image.file == str(
                image.id
            ):  # The caption file gives only one of the two, so it may be either.
                names = [*names, *by_id.get(image.id, ())]
            # Datasets that overlap hold the same picture, and then the first one's features are used.
            names = list({by_name[name].picture: name for name in reversed(names)}.values())
            if len(names) != 1:
                reason = f"could be {' or '.join(sorted(names)[:3])}" if names else "is not"
                self.missing.append(f"{image.place}: {image.file} {reason} in {where}")
            elif (first := claimed.setdefault(names[0], image)) is not image:
                self.missing.append(
                    f"{image.place}: {image.file} is the same image as {first.file} ({first.place})"
                )
            else:
                self.held[position] = by_name[names[0]]
            yield replace(image, file=names[0]) if position in self.held else image

    @property
    def image_folders(self) -> dict[str, Path]:
        """Where the datasets' pictures were, under the labels that begin their names."""
        folders = {}
        for label, dataset in self._datasets.items():
            if only := dataset.manifest.images_folder:
                for inner, folder in (dataset.manifest.image_folders or {"": only}).items():
                    folders[under(label, inner).rstrip("/")] = Path(folder)
        return folders

    def stamp(self) -> str:
        return key_of([(position, held.checksum) for position, held in self.held.items()]).hex()

    def start(self) -> dict[str, Any] | None:
        return self._extractor

    def other_problems(self) -> list[str]:
        return []

    def read(self, positions: Sequence[int], stored: Container[bytes]) -> Iterator[Found | str]:
        for position in positions:
            if held := self.held.get(position):
                key = key_of(held.checksum, held.picture)
                features = None if key in stored else held.dataset.features(held.at)
                yield Found(position, key, features, self.images[position].place, held.picture)


def _refuse_another_kind(first: Dataset, other: Dataset) -> None:
    ours, theirs = first.manifest, other.manifest
    widths = [f"{each.region_width:,} and {each.pooled_width:,}" for each in (ours, theirs)]
    if not same_features(ours.extractor, theirs.extractor):
        one, another = (each.extractor or {"backbone": "none (imported)"} for each in (ours, theirs))
        key = next(key for key in ("backbone", *one, *another) if one.get(key) != another.get(key))
        difference = f"{key} is {one.get(key)} in the first and {another.get(key)} in the second"
    elif widths[0] != widths[1]:
        difference = (
            f"the region and global widths are {widths[0]} in the first and {widths[1]} in the second"
        )
    else:
        return
    raise DataError(
        f"{first.path} and {other.path} hold different kinds of features: {difference}. "
        "Prepare both in the same way to mix them."
    )
