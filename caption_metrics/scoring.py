"""Scores captions against references as pycocoevalcap does, and says how they were scored."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

from caption_metrics import tokenizer
from caption_metrics.caption_statistics import caption_statistics, sameness_note
from caption_metrics.catalogue import BUILT_IN, Metrics, load_metrics
from caption_metrics.errors import ScoringError, name_some
from caption_metrics.java import JavaError
from caption_metrics.metric import Corpus, Metric
from caption_metrics.scripts import is_latin

if TYPE_CHECKING:
    from PIL.Image import Image

log = logging.getLogger(__name__)

FORMAT_VERSION = 2  # Format 1 has no notes, and its tokens kept decomposed accents and Spanish opening marks.
METRICS = ("bleu", "meteor", "rouge", "cider")  # The default.
FEWEST_IMAGES_FOR_CIDER = 100
LABELS = {key: label for kind in BUILT_IN.values() for key, label in kind.labels.items()}
COMPARED = ("CIDEr", "Bleu_4", "METEOR", "ROUGE_L", "SPICE")
_ONLY_IN_JSON = ("Bleu_1", "Bleu_2", "Bleu_3")
_BESIDE_VALUES = ("statistics", "signature", "skipped", "notes")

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
    headings: dict[str, str] = field(default_factory=dict)  # Of the keys that a user's metrics give.
    lower_is_better: list[str] = field(default_factory=list)  # Keys.
    notes: list[str] = field(default_factory=list)  # What the scores hide.
    format_version: int = FORMAT_VERSION

    @property
    def labels(self) -> dict[str, str]:
        """The keys that a comparison shows, with their headings. The first decides which system is best."""
        keys = dict.fromkeys((*COMPARED, *self.values))
        return {key: self.label(key) for key in keys if key in self.values and key not in _ONLY_IN_JSON}

    def label(self, key: str) -> str:
        return self.headings.get(key) or LABELS[key]

    @property
    def complete(self) -> bool:
        """False if this version, with a working Java, could give more or other scores."""
        is_official = tokenizer.PYTHON not in str(self.signature["tokenizer"])
        return self.format_version == FORMAT_VERSION and is_official and not self.skipped

    def warn(self, source: str = "") -> None:
        for note in self.notes:
            log.warning(f"{source}: {note}" if source else note)

    def summary(self) -> dict[str, Any]:
        return self.values | {name: getattr(self, name) for name in _BESIDE_VALUES}

    @classmethod
    def from_summary(cls, summary: Mapping[str, Any], metrics: Sequence[Metric]) -> Self:
        """Enough to print, without the images' own scores."""
        labels = {key: label for metric in metrics for key, label in metric.labels.items()}
        beside = {name: summary[name] for name in _BESIDE_VALUES}
        return cls({key: summary[key] for key in labels if key in summary}, headings=labels, **beside)

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        if (found := data.get("format_version")) not in range(1, FORMAT_VERSION + 1):
            raise ScoringError(
                f"These saved scores have format {found}, and this guidecap reads formats up to "
                f"{FORMAT_VERSION}. Upgrade guidecap, or score the captions again."
            )
        return cls(**data)


def score_captions(
    predictions: Mapping[PredictionId, str | Sequence[str]],
    references: Mapping[ReferenceId, Sequence[str]],
    metrics: Metrics = METRICS,
    *,
    training_captions: Iterable[str] | None = None,
    signature: Mapping[str, object] | None = None,
    picture: Callable[[str], "Image"] | None = None,
    source: str = "",
) -> Scores:
    """Scores raw captions. Ids are compared as text, and only images with a prediction are scored.

    A prediction may be a list of candidates, the best first. `picture` opens an image by its id.
    `source` names the predictions in a warning.
    """
    chosen = load_metrics(metrics)
    for metric in chosen:
        metric.check()
    predicted, truths = _by_text_id(predictions, "predictions"), _by_text_id(references, "references")
    if not predicted:
        raise ScoringError("There are no predictions to score.")
    if truths or any(metric.needs_references for metric in chosen):
        ids = _scored_ids(predicted, truths)
    else:
        ids, truths = list(predicted), dict.fromkeys(predicted, ())
    warn_of_few_images(len(ids), chosen)
    candidates = [[each] if isinstance(each := predicted[image], str) else each for image in ids]
    corpus, tokenizers = _corpus(ids, candidates, [truths[image] for image in ids], picture or _no_picture)

    statistics = caption_statistics(corpus.raw_captions, corpus.captions, training_captions)
    scores = Scores({}, statistics=statistics)
    for metric in chosen:
        _add(metric, corpus, scores)
    scores.notes = [note for note in (sameness_note(corpus.captions), *corpus.notes) if note]
    scores.warn(source)
    scores.signature = {
        "tokenizer": tokenizers,
        "references": references_digest({image: truths[image] for image in ids}),
        "images": len(ids),
        **({"unscored_images": len(truths) - len(ids)} if len(truths) > len(ids) else {}),
        "reference_captions": sum(map(len, corpus.references)),
        **({"candidates": len(candidates[0])} if any(metric.needs_candidates for metric in chosen) else {}),
        **dict.fromkeys(("split", "beam", "reward")),
        "version": version("guidecap"),
        **(signature or {}),
    }
    for metric in chosen:
        if metric.signature:
            scores.signature.setdefault(metric.name, str(metric.signature))
    return scores


def _corpus(
    ids: list[str],
    candidates: Sequence[Sequence[str]],
    references: Sequence[Sequence[str]],
    picture: Callable[[str], "Image"],
) -> tuple[Corpus, str]:
    # The references choose the tokenizer, so that every system's captions are read alike.
    latin = [is_latin(truths or own) for truths, own in zip(references, candidates, strict=True)]
    # The first captions go on their own, because the official tokenizer looks from one into the next.
    parts = [each[:1] for each in candidates], [each[1:] for each in candidates], references
    (firsts, others, truths), names = zip(
        *(tokenizer.tokenize_images(part, latin) for part in parts), strict=True
    )
    if any(references) and not any(map(any, truths)):
        raise ScoringError("The references have no words in them. Check that they are the right ones.")
    if empty := [image for image, (caption,) in zip(ids, firsts, strict=True) if not caption]:
        log.warning(f"Some images have an empty caption, which counts in the scores: {name_some(empty)}.")
    corpus = Corpus(
        ids=ids,
        captions=[caption for (caption,) in firsts],
        references=truths,
        candidates=[first + rest for first, rest in zip(firsts, others, strict=True)],
        raw_captions=[each[0] for each in candidates],
        raw_references=references,
        picture=picture,
        latin=2 * sum(latin) >= len(latin),
    )
    return corpus, tokenizer.joint_name(set().union(*names))


def _add(metric: Metric, corpus: Corpus, scores: Scores) -> None:
    try:
        values, per_image = metric.measure(corpus)
    except JavaError as error:
        scores.skipped[metric.name] = str(error)
        log.warning(f"{metric.name.upper()} is skipped: {error}.")
        return
    scores.values |= {key: values[key] for key in metric.labels if key in values}
    scores.per_image |= {key: dict(zip(corpus.ids, rows, strict=True)) for key, rows in per_image.items()}
    scores.headings |= {key: label for key, label in metric.labels.items() if LABELS.get(key) != label}
    scores.lower_is_better += [key for key in values if key in metric.lower_is_better]


def _no_picture(image: str) -> NoReturn:
    raise ScoringError("A metric needs the image files. Give their folder with --images.")


def warn_of_few_images(count: int, metrics: Metrics) -> None:
    if count < FEWEST_IMAGES_FOR_CIDER and any(metric.name == "cider" for metric in load_metrics(metrics)):
        log.warning(
            f"CIDEr weights words by their rarity among the scored images, and {count} is too few to "
            "estimate that"
            + (
                ": with one image it is always 0."
                if count == 1
                else ". Compare this score only with others on the same images."
            )
        )


def _by_text_id(entries: Mapping[Any, Any], what: str) -> dict[str, Any]:
    if repeated := [image for image, count in Counter(map(str, entries)).items() if count > 1]:
        raise ScoringError(
            f"The {what} have an image id both as a number and as text: {name_some(repeated)}."
        )
    return {str(image): entry for image, entry in entries.items()}


def _scored_ids(predicted: Mapping[str, object], truths: Mapping[str, Sequence[str]]) -> list[str]:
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
            "The scores cover only those images."
        )
    # The references' order, because the official tokenizer looks from one caption into the next.
    return [image for image in truths if image in predicted]


def references_digest(references: Mapping[ReferenceId, Sequence[str]]) -> str:
    """The same for the same captions of the same images, in any order and with any spacing."""
    read = {
        str(image): map(tokenizer.for_treebank, texts) if is_latin(texts) else texts
        for image, texts in references.items()
    }
    ordered = sorted((image, sorted(map(tokenizer.one_line, texts))) for image, texts in read.items())
    return hashlib.sha256(json.dumps(ordered).encode()).hexdigest()[:12]
