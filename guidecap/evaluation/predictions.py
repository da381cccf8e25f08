"""Files of predicted captions: reading anyone's, and writing ours as COCO results JSON."""

import filecmp
import json
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from caption_metrics.errors import ScoringError
from datamodules.captions.columns import listed_captions
from datamodules.captions.fields import Described, FieldsError
from datamodules.captions.json_files import parse_json
from datamodules.captions.markers import marker_remover
from datamodules.captions.reading import read_captions
from datamodules.captions.records import parse_id
from datamodules.captions.separators import NONE
from datamodules.errors import DataError
from datamodules.io.text_files import read_text
from guidecap.evaluation.prediction_fields import OUTPUT_NAME
from guidecap.outputs import check_replaceable
from guidecap.runs.folder import RunFolder

log = logging.getLogger(__name__)

ID_KEYS = ("image_id", "file", "file_name")  # `guidecap caption --json` writes "file".
_EXPECTED = 'A results file is JSON like [{"image_id": 42, "caption": "a dog runs"}, …].'
_NOT_TEXT = (".parquet", ".xlsx", ".xls", ".ods")
_SPACE = re.compile(r"\s*")

Prediction = tuple[int | str, str]  # An image's id or file name, and one caption.


def check_predictions_file(path: Path, run: Path) -> None:
    """Nothing is lost with a file of which the run keeps a copy, whichever release wrote it."""
    copies = RunFolder(run).evaluations.glob("*/predictions.json") if path.is_file() else ()
    if not any(filecmp.cmp(path, copy, shallow=False) for copy in copies):
        check_replaceable(path, "--predictions")


def read_predictions(
    path: Path,
    encoding: str | None = None,
    fields: Described | None = None,
    references_fields: Described | None = None,
) -> list[Prediction]:
    """A COCO results file, or any other caption file. It may have the fields that the references have.

    Raises FieldsError if it cannot tell which field to score.
    """
    if not fields and path.is_file() and path.suffix.lower() not in _NOT_TEXT:
        entries = _entries(read_text(path, encoding), path)
        if entries == []:
            raise ScoringError(f"{path} has no predictions. {_EXPECTED}")
        if entries and _id_key(entries[0]):
            # Some tools write the reference as "caption", beside their own, which would score perfectly.
            for key in filter(OUTPUT_NAME.search, entries[0]):
                log.warning(f'{path}: "caption" is scored. For "{key}", give --prediction-field {key}.')
            numbered = enumerate(entries, 1)
            found = [each for at, entry in numbered for each in _from_entry(entry, f"{path}, entry {at}")]
            bare = marker_remover([caption for _, caption in found], path) or str
            return [(image, bare(caption)) for image, caption in found]
    try:
        return _from_caption_file(path, encoding, fields or Described())
    except DataError as error:
        if references_fields and not fields:
            with suppress(DataError):
                return _from_caption_file(path, encoding, references_fields)
        if isinstance(error, FieldsError):
            raise
        raise ScoringError(str(error)) from error


def as_results(candidates: Mapping[int | str, Sequence[str]]) -> list[dict[str, Any]]:
    """An image that has several captions has an entry for each, with its rank."""
    return [
        {"image_id": image, "caption": caption} | ({"rank": rank} if len(captions) > 1 else {})
        for image, captions in candidates.items()
        for rank, caption in enumerate(captions, 1)
    ]


def _entries(text: str, path: Path) -> list[Any] | None:
    """The items of JSON values that follow one another, as shards joined by `cat` do. None if not JSON."""
    if text.strip() and not re.match(r'\s*(\{|\[\s*([\[\]{"]|$))', text):
        return None
    decoder, values, position = json.JSONDecoder(strict=False), [], 0
    try:
        while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            value, position = decoder.raw_decode(text, position)
            values.append(value)
    except (ValueError, RecursionError):
        parse_json(text[position:], path, first_line=text.count("\n", 0, position) + 1)  # It says why.
        raise
    if len(values) == 1 and isinstance(values[0], dict):
        values = [values[0].get("annotations", values[0])]
    return [entry for value in values for entry in (value if isinstance(value, list) else [value])]


def _id_key(entry: Any) -> str | None:
    """None unless it is an entry of a results file."""
    has_caption = isinstance(entry, dict) and "caption" in entry
    return next((key for key in ID_KEYS if has_caption and key in entry), None)


def _from_entry(entry: Any, place: str) -> list[Prediction]:
    if not (key := _id_key(entry)):
        raise ScoringError(f'{place} needs "image_id" and "caption", but is {entry!r:.80}. {_EXPECTED}')
    image, given = parse_id(entry[key], place), listed_captions(entry["caption"])
    captions = given if isinstance(given, list) and given else [given]
    if not all(isinstance(caption, str) for caption in captions):
        raise ScoringError(
            f"{place}: the caption of image {image} should be one string, but is {given!r:.60}."
        )
    return [(image, caption) for caption in captions]


def _from_caption_file(path: Path, encoding: str | None, fields: Described) -> list[Prediction]:
    images = read_captions(
        [path],
        image_field=fields.image,
        caption_field=fields.caption,
        caption_separator=NONE,
        encoding=encoding,
    )
    return [(image.id, caption) for image in images for caption in image.captions or [""]]
