"""Scores anyone's results file against references from any caption files, or from a dataset."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from caption_metrics.catalogue import Metrics, load_metrics
from caption_metrics.coco import load_results
from caption_metrics.errors import ScoringError, name_some
from caption_metrics.scoring import Scores, score_captions
from datamodules.captions import splits
from datamodules.captions.fields import Described, FieldsError
from datamodules.captions.reading import read_captions
from datamodules.captions.records import CaptionedImage, parse_split
from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.images.file_names import NameIndex
from datamodules.limits import MAX_CAPTION_CHARACTERS
from datamodules.problems import counted
from datamodules.store.manifest import INDEX, shard_folders
from guidecap.evaluation.pictures import picture_opener
from guidecap.evaluation.prediction_fields import (
    asking_for_field,
    check_no_other_field,
    repeats_references,
)
from guidecap.evaluation.predictions import Prediction, read_predictions

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ResultsLayout:
    """How references and results files are read."""

    image_field: str | None = None
    caption_field: str | None = None
    prediction_image_field: str | None = None
    prediction_field: str | None = None
    encoding: str | None = None
    caption_separator: str | None = None

    def references(self, files: Sequence[Path]) -> list[CaptionedImage]:
        options = {name: value for name, value in vars(self).items() if not name.startswith("prediction")}
        return read_references(files, **options) if files else []

    def training_captions(self, files: Sequence[Path]) -> list[str]:
        """The training split's captions, or all of them if the files have no such split."""
        images = self.references(files)
        return _training_captions(images) or [caption for image in images for caption in image.captions]

    def predictions(self, path: Path, references: Sequence[CaptionedImage] = ()) -> list[Prediction]:
        """The file may also hold the `references`, which must not be taken for its predictions."""
        given = (self.prediction_image_field, self.prediction_field), (self.image_field, self.caption_field)
        own, theirs = (Described(*fields) if any(fields) else None for fields in given)
        try:
            results = read_predictions(path, self.encoding, own, theirs)
        except FieldsError as error:
            raise asking_for_field(error, references) from error
        if references and repeats_references(found := _matched(results, references, path), references):
            if not self.prediction_field:
                check_no_other_field(path, self.encoding, found, references)
            log.warning(f"{path}: its captions repeat the references. Check that they are a model's.")
        return results


@dataclass(frozen=True)
class ScoredFile:
    predictions: dict[int | str, str]
    references: dict[int | str, list[str]]
    scores: Scores


def score_file(
    path: Path,
    images: Sequence[CaptionedImage],
    metrics: Metrics,
    split: str | None = None,
    training_captions: Sequence[str] | None = None,
    *,
    images_folder: Path | None = None,
    results: Sequence[Prediction] | None = None,
) -> ScoredFile:
    """Of several splits, the predictions' own is scored, and `train` shows which captions are copied.

    `results` is the file's content, if that has been read. Some metrics need no references in `images`.
    """
    chosen, results = load_metrics(metrics), results or ResultsLayout().predictions(path, images)
    if not images and (needy := [metric.name for metric in chosen if metric.needs_references]):
        raise ScoringError(f"{needy[0]} needs references. Give --references FILE, or other --metrics.")
    images = images or [CaptionedImage(name, str(name), (), place=str(path)) for name in dict(results)]
    predictions = _without_flagged(_matched(results, images, path), images)
    repeated = [image for image, captions in predictions.items() if len(captions) > 1]
    if repeated and not any(metric.needs_candidates for metric in chosen):
        raise ScoringError(
            f"{path} has more than one caption for an image: {name_some(repeated)}. "
            "Keep one for each, or add diversity to --metrics."
        )
    several_splits = len({image.split for image in images}) > 1
    predicted_splits = {_split(image) for image in images if image.id in predictions}
    if split:
        split = _checked_split(split, predictions, images, path)
    elif several_splits and len(predicted_splits) == 1:
        split = predicted_splits.pop()
    elif several_splits:
        found = " and ".join(sorted(name or "no split" for name in predicted_splits))
        log.warning(f"{path} has predictions for images of {found}. They are scored together.")
    if training_captions is None and several_splits and split in ("val", "test"):
        training_captions = _training_captions(images) or None

    references = {
        image.id: list(image.captions)
        for image in images
        if image.captions and split in (None, _split(image))
    }
    _check_lengths(predictions, path)
    _check_lengths({image: references.get(image, []) for image in predictions}, "The references")
    picture = picture_opener(chosen, [image for image in images if image.id in predictions], images_folder)
    try:
        scores = score_captions(
            predictions,
            references,
            chosen,
            training_captions=training_captions,
            signature={"split": split},
            picture=picture,
            source=str(path),
        )
    except ScoringError as error:
        raise ScoringError(f"{path}: {error}") from error
    return ScoredFile({image: captions[0] for image, captions in predictions.items()}, references, scores)


def read_references(files: Sequence[Path], **reading: Any) -> list[CaptionedImage]:
    """The files' images, with the splits that they or the lists beside them give. None is drawn at random."""
    if dataset := _dataset_in(files):
        place = str(files[0])
        return [
            CaptionedImage(each.id, each.file, each.captions, each.split, place) for each in dataset.images
        ]
    images = read_captions(files, **reading)
    if any(image.split for image in images) or not (lists := splits.lists_beside(files[0])):
        return images
    try:
        listed = {image.id: image.split for image in splits.split_by_lists(images, lists)}
    except DataError:
        log.info(f"The split lists beside {files[0]} do not match its images, so they are not used.")
        return images
    return [replace(image, split=listed.get(image.id)) for image in images]


def pictures_of(references: Sequence[Path]) -> Path | None:
    """If the references are a dataset, the folder that its pictures were prepared from."""
    dataset = _dataset_in(references)
    folder = dataset.manifest.images_folder if dataset else None
    return Path(folder) if folder and Path(folder).is_dir() else None


def _dataset_in(paths: Sequence[Path]) -> Dataset | None:
    """Any other folder holds caption files."""
    datasets = [path for path in paths if (path / INDEX).is_file() or shard_folders(path)]
    if datasets and len(paths) > 1:
        raise ScoringError(f"{datasets[0]} is a dataset. Give it alone, without other caption files.")
    return Dataset(datasets[0]) if datasets else None


def _check_lengths(captions: Mapping[int | str, Sequence[str]], source: Path | str) -> None:
    longest = {image: max(map(len, texts), default=0) for image, texts in captions.items()}
    if over := [image for image, length in longest.items() if length > MAX_CAPTION_CHARACTERS]:
        raise ScoringError(
            f"{source}: some images have a caption of over {MAX_CAPTION_CHARACTERS:,} characters: "
            f"{name_some(over)}. Shorten them, or check that the right field is read."
        )


def _training_captions(images: Sequence[CaptionedImage]) -> list[str]:
    return [caption for image in images if _split(image) == "train" for caption in image.captions]


def _split(image: CaptionedImage) -> str | None:
    return "train" if image.split == "restval" else image.split


def _checked_split(
    name: str, predictions: Collection[int | str], images: Sequence[CaptionedImage], path: Path
) -> str | None:
    split = parse_split(name, "--split")
    present = sorted({found for image in images if (found := _split(image))})
    if split not in present:
        others = f"only {', '.join(present)}" if present else "they have no splits"
        raise ScoringError(f"The references have no {split} split ({others}). Leave out --split.")
    if outside := [image.id for image in images if image.id in predictions and _split(image) != split]:
        raise ScoringError(
            f"{path} has images that are not in the {split} split: {name_some(outside)}. "
            "Change --split, or leave it out."
        )
    return split


def _without_flagged(
    predictions: dict[int | str, list[str]], images: Sequence[CaptionedImage]
) -> dict[int | str, list[str]]:
    """VizWiz's own tools leave out an image of which every caption is marked as unfit."""
    unfit = [image.id for image in images if image.flagged and not image.captions and image.id in predictions]
    if unfit:
        log.info(f"Left out {counted(len(unfit), 'image')} with only flagged references: {name_some(unfit)}.")
    for image in unfit:
        del predictions[image]
    return predictions


def _matched(
    results: Sequence[Prediction], images: Sequence[CaptionedImage], path: Path
) -> dict[int | str, list[str]]:
    names = [name for name, _ in results]
    ids = {image.id for image in images}
    matches = [[name] if name in ids else [] for name in names]
    if not all(matches):
        # The whole file goes one way, because a number may be one image's id and another's file name.
        files, id_of = NameIndex(image.file for image in images), {image.file: image.id for image in images}
        by_file = [[id_of[file] for file in files.matches(str(name))] for name in names]
        matches = max(matches, by_file, key=lambda found: sum(map(bool, found)))

    pairs = zip(matches, results, strict=True)
    try:
        candidates = load_results([(found[0] if found else None, text) for found, (_, text) in pairs], ids)
    except KeyError:
        unknown = [name for name, found in zip(names, matches, strict=True) if not found]
        example = f", whose first image has id {images[0].id} and file {images[0].file}" if images else ""
        raise ScoringError(
            f"{path} has images that are not in the references: {name_some(unknown)}. "
            f"Check the references{example}."
        ) from None
    if ambiguous := [name for name, found in zip(names, matches, strict=True) if len(found) > 1]:
        raise ScoringError(
            f"{path} has names that match several images: {name_some(ambiguous)}. Use their ids."
        )
    return candidates
