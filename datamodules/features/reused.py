"""The features of datasets that are already prepared, for other captions or splits."""

from collections.abc import Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from datamodules.captions.records import CaptionedImage
from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.features.extractors import same_features
from datamodules.features.image_folder import THREADS, file_key
from datamodules.features.source import FeatureSource, Found, key_of
from datamodules.images.file_names import AMBIGUOUS, MixedIndex, labelled, under
from datamodules.images.parquet_pictures import digest_in
from datamodules.images.pictures import open_image, picture_digest
from datamodules.images.places import ImagePlaces
from datamodules.io.progress import track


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

    def differs_from(self, path: Path, key: bytes) -> bool:
        """Whether its features are known to be those of another picture. The cheaper signs come first."""
        name = self.dataset.images[self.at].file
        if (digest := digest_in(name)) and digest == digest_in(path.as_posix()):
            return False
        try:
            if file_key(name, path) == key:
                return False
            pixels = picture_digest(open_image(path))
        except DataError:  # Reuse needs no picture.
            return False
        # Format 1 has no digests of pixels, so the features' checksum stands in.
        return self.picture not in (pixels, self.checksum)


class HeldImages:
    """The images of one or more datasets. With several, a name begins with its dataset's label."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._datasets = {label: Dataset(path) for label, path in labelled(paths).items()}
        first, *others = self._datasets.values()
        for other in others:
            _refuse_another_kind(first, other)
        self.labels, self.extractor = list(self._datasets), first.manifest.extractor
        self.by_name: dict[str, Held] = {}
        self._by_id: dict[int | str, list[str]] = {}
        self._by_digest: dict[str | None, list[str]] = {}
        for label, dataset in self._datasets.items():
            for at, record in enumerate(dataset.images):
                self.by_name[name := under(label, record.file)] = Held(dataset, at)
                self._by_id.setdefault(record.id, []).append(name)
                self._by_digest.setdefault(digest_in(name), []).append(name)
        self._index = MixedIndex(
            {label: [each.file for each in own.images] for label, own in self._datasets.items()}
        )

    def __str__(self) -> str:
        return " or ".join(str(dataset.path) for dataset in self._datasets.values())

    def copies(self, image: CaptionedImage) -> list[str]:
        """For a picture inside a Parquet file, those with the same bytes."""
        return self._by_digest.get(digest, []) if (digest := digest_in(image.file)) else []

    def namesakes(self, image: CaptionedImage) -> list[str]:
        name = image.given_name or image.file
        names = self._index.matches(name)
        if name == str(image.id):  # The caption file gives only one of the two, so it may be either.
            names = [*names, *self._by_id.get(image.id, ())]
        if digest_in(image.file):
            names = [name for name in names if not digest_in(name)]
        # Datasets that overlap hold the same picture, and then the first one's features are used.
        return list({self.by_name[name].picture: name for name in reversed(names)}.values())

    def candidates(self, images: Sequence[CaptionedImage]) -> list[list[str]]:
        """The different pictures that each image could be."""
        return list(map(self.namesakes, images))

    @property
    def image_folders(self) -> dict[str, Path]:
        """Where the datasets' pictures were, under the labels that begin their names."""
        folders = {}
        for label, dataset in self._datasets.items():
            if only := dataset.manifest.images_folder:
                for inner, folder in (dataset.manifest.image_folders or {"": only}).items():
                    folders[under(label, inner).rstrip("/")] = Path(folder)
        return folders


class ReusedFeatures(FeatureSource):
    def __init__(
        self, images: Sequence[CaptionedImage], datasets: HeldImages, places: ImagePlaces | None
    ) -> None:
        self._datasets, self.names = datasets, list(datasets.by_name)
        self.settings: dict[str, Any] = {"features": "a dataset"}
        self._problems: dict[int, str] = {}
        self.held: dict[int, Held] = {}
        self.images = named = list(self._located(images))
        pictures = {at: image.picture for at, image in enumerate(images) if image.picture}
        if places:
            located, absent = places.locate(named)
            if absent:  # The folder may know them only as the captions do.
                as_given, unknown = places.locate(images)
                for at in absent.keys() - unknown.keys():
                    located[at] = as_given[at]
                    del absent[at]
            self.images = located
            pictures |= {at: places.path(each.file) for at, each in enumerate(located) if at not in absent}
        self._leave_out_replaced({at: path for at, path in pictures.items() if at in self.held})
        self.missing = [self._problems[at] for at in sorted(self._problems)]

    def _located(self, images: Sequence[CaptionedImage]) -> Iterator[CaptionedImage]:
        """Under the names that the datasets know them by, which are those of their pictures."""
        claimed: dict[str, CaptionedImage] = {}
        for position, image in enumerate(images):
            copies = sorted(
                self._datasets.copies(image), key=lambda name: (name in claimed, name != image.file)
            )
            if len(names := copies[:1] or self._datasets.namesakes(image)) != 1:
                reason = f"{AMBIGUOUS} {' or '.join(sorted(names)[:3])}" if names else "is not"
                self._problems[position] = f"{image.place}: {image.file} {reason} in {self._datasets}"
            elif (first := claimed.setdefault(names[0], image)) is not image:
                self._problems[position] = (
                    f"{image.place}: {image.file} is the same image as {first.file} ({first.place})"
                )
            else:
                self.held[position] = self._datasets.by_name[names[0]]
            yield replace(image, file=names[0]) if position in self.held else image

    def _leave_out_replaced(self, pictures: dict[int, Path]) -> None:
        if not (pictures and self._datasets.extractor):
            return
        held = [self.held[at] for at in pictures]
        keys = [each.dataset.stored_as(each.at)[1] for each in held]  # Only this thread reads the store.
        with ThreadPoolExecutor(THREADS) as pool:
            verdicts = pool.map(Held.differs_from, held, pictures.values(), keys)
            differ = list(track(verdicts, "Comparing the images", len(pictures)))
        for at in compress(pictures, differ):
            self._problems[at] = (
                f"{self.images[at].place}: {pictures[at]} is not the image that "
                f"{self.held.pop(at).dataset.path} was made from"
            )

    def stamp(self) -> str:
        return key_of([(position, held.checksum) for position, held in self.held.items()]).hex()

    def start(self) -> dict[str, Any] | None:
        return self._datasets.extractor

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
