"""Scores captions against references as pycocoevalcap does, and says how they were scored."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from importlib.metadata import version
from itertools import islice
from typing import Any, Self, TypeVar

from caption_metrics import tokenizer
from caption_metrics.caption_statistics import caption_statistics
from caption_metrics.errors import ScoringError
from caption_metrics.java import JavaError
from caption_metrics.meteor import meteor
from caption_metrics.overlap import bleu, cider, rouge
from caption_metrics.spice import spice

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
METRICS = ("bleu", "meteor", "rouge", "cider")  # The default; "spice" is opt-in.
FEWEST_IMAGES_FOR_CIDER = 100
_SCORERS = {"bleu": bleu, "meteor": meteor, "rouge": rouge, "cider": cider, "spice": spice}

# Mappings are invariant in their keys, so `int | str` would refuse a dict[int, str].
PredictionId = TypeVar("PredictionId", bound=int | str)
ReferenceId = TypeVar("ReferenceId", bound=int | str)


@dataclass
class Scores:
    values: dict[str, float]  # pycocoevalcap's keys and scale.
    skipped: dict[str, str] = field(default_factory=dict)  # "meteor" -> why.
    per_image: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)  # "CIDEr" -> id -> score.
    statistics: dict[str, float] = field(default_factory=dict)
    signature: dict[str, object] = field(default_factory=dict)

    @property
    def complete(self) -> bool:
        """False if a working Java would give more, or slightly other, scores."""
        return not self.skipped and self.signature["tokenizer"] == tokenizer.OFFICIAL

    def summary(self) -> dict[str, Any]:
        notes = {"statistics": self.statistics, "signature": self.signature, "skipped": self.skipped}
        return {**self.values, **notes}

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **vars(self)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        fields = dict(data)
        if (found := fields.pop("format_version", None)) != FORMAT_VERSION:
            raise ScoringError(f"These scores have format {found}, not {FORMAT_VERSION}. Score them again.")
        return cls(**fields)


def parse_metrics(text: str) -> tuple[str, ...]:
    """Reads a list such as "bleu,cider"."""
    return _known_metrics(text.lower().replace(",", " ").split())


def score_captions(
    predictions: Mapping[PredictionId, str],
    references: Mapping[ReferenceId, Sequence[str]],
    metrics: Sequence[str] = METRICS,
    *,
    training_captions: Iterable[str] | None = None,
    signature: Mapping[str, object] | None = None,
) -> Scores:
    """Scores raw captions. Ids are compared as text, and only images with a prediction are scored."""
    metrics = _known_metrics(metrics)
    predicted, truths = _by_text_id(predictions, "predictions"), _by_text_id(references, "references")
    ids = _scored_ids(predicted, truths)
    warn_of_few_images(len(ids), metrics)

    raw_captions = tuple(predicted[image] for image in ids)
    captions, caption_tokenizer = tokenizer.tokenize(raw_captions)
    flat, reference_tokenizer = tokenizer.tokenize(tuple(text for image in ids for text in truths[image]))
    if not any(flat):
        raise ScoringError("The references have no words in them. Check that they are the right ones.")
    if empty := [image for image, caption in zip(ids, captions, strict=True) if not caption]:
        log.warning(f"Empty captions are scored as they are. Images with one: {name_some(empty)}.")
    remaining = iter(flat)
    grouped = [list(islice(remaining, len(truths[image]))) for image in ids]

    scores = Scores({}, statistics=caption_statistics(raw_captions, captions, training_captions))
    for metric in metrics:
        try:
            values, per_image = _SCORERS[metric](captions, grouped)
        except JavaError as error:
            scores.skipped[metric] = str(error)
            log.warning(f"{metric.upper()} is skipped: {error}.")
        else:
            scores.values |= values
            scores.per_image |= {key: dict(zip(ids, rows, strict=True)) for key, rows in per_image.items()}

    official = caption_tokenizer == reference_tokenizer == tokenizer.OFFICIAL
    scores.signature = {
        "tokenizer": tokenizer.OFFICIAL if official else tokenizer.PYTHON,
        "references": _digest({image: truths[image] for image in ids}),
        "images": len(ids),
        **({"unscored_images": len(truths) - len(ids)} if len(truths) > len(ids) else {}),
        "reference_captions": len(flat),
        **dict.fromkeys(("split", "beam", "reward")),
        "version": version("guidecap"),
        **(signature or {}),
    }
    return scores


def warn_of_few_images(count: int, metrics: Sequence[str]) -> None:
    if "cider" in metrics and count < FEWEST_IMAGES_FOR_CIDER:
        log.warning(
            f"CIDEr weighs words by their rarity among the scored images, and {count} is too few for that"
            + (": with one image it is always 0." if count == 1 else ". Compare it only on these images.")
        )


def name_some(ids: Sequence[object]) -> str:
    """A list of ids that is short enough for a message."""
    return ", ".join(map(str, ids[:5])) + (f" and {len(ids) - 5:,} more" if len(ids) > 5 else "")


def _known_metrics(names: Sequence[str]) -> tuple[str, ...]:
    choices = ",".join(_SCORERS)
    if not names:
        raise ScoringError(f"No metric is named. Choose from {choices}.")
    for name in names:
        if name not in _SCORERS:
            hint = "".join(f" Did you mean {near}?" for near in get_close_matches(name, _SCORERS, n=1))
            raise ScoringError(f"There is no metric {name!r}.{hint} Choose from {choices}.")
    return tuple(name for name in _SCORERS if name in names)


def _by_text_id(entries: Mapping[Any, Any], what: str) -> dict[str, Any]:
    if repeated := [image for image, count in Counter(map(str, entries)).items() if count > 1]:
        raise ScoringError(
            f"The {what} have an image id both as a number and as text: {name_some(repeated)}."
        )
    return {str(image): entry for image, entry in entries.items()}


def _scored_ids(predicted: Mapping[str, str], truths: Mapping[str, Sequence[str]]) -> list[str]:
    if not predicted:
        raise ScoringError("There are no predictions to score.")
    if any(isinstance(captions, str) for captions in truths.values()):
        raise ScoringError("An image's references must be a list of captions, not one string.")
    if unknown := [image for image in predicted if not truths.get(image)]:
        raise ScoringError(
            f"Some predicted images have no references: {name_some(unknown)}. "
            "Check that the references are those of the same dataset and split."
        )
    if len(predicted) < len(truths):
        log.warning(
            f"Only {len(predicted):,} of the {len(truths):,} images in the references have a prediction. "
            "The scores cover those alone."
        )
    # The references' order, because the official tokenizer looks from one caption into the next.
    return [image for image in truths if image in predicted]


def _digest(references: Mapping[str, Sequence[str]]) -> str:
    """The same for the same captions of the same images, in any order and with any spacing."""
    ordered = sorted((image, sorted(map(tokenizer.one_line, texts))) for image, texts in references.items())
    return hashlib.sha256(json.dumps(ordered).encode()).hexdigest()[:12]
