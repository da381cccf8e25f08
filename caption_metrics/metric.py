"""What a metric is, and what it is given. `--metrics module:Class` names a subclass of Metric."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar

from caption_metrics.errors import ScoringError

if TYPE_CHECKING:
    from PIL.Image import Image

Measured = tuple[dict[str, float], dict[str, list[Any]]]  # The corpus scores, and a list over the images.


@dataclass(frozen=True)
class Corpus:
    """What a metric scores. Each list has one item for each image, in the order of `ids`.

    Tokenized text is lower-case words joined by spaces, without punctuation.

    Attributes:
        ids: The images' ids, as text.
        captions: Each image's predicted caption, tokenized.
        references: Each image's reference captions, tokenized. They may be empty if the metric sets
            `needs_references = False`.
        candidates: All of each image's predicted captions, tokenized. `captions` has the first of them.
        raw_captions: The predicted captions as they were written.
        raw_references: The references as they were written.
        picture: Opens an image by its id, as a PIL image. The metric must set `needs_pictures`.
        latin: Whether most images are described in the Latin script.
        notes: A metric appends what a reader of its scores must know. Notes are logged and saved.
    """

    ids: Sequence[str]
    captions: Sequence[str]
    references: Sequence[Sequence[str]]
    candidates: Sequence[Sequence[str]]
    raw_captions: Sequence[str]
    raw_references: Sequence[Sequence[str]]
    picture: Callable[[str], "Image"]
    latin: bool = True
    notes: list[str] = field(default_factory=list)


class Metric:
    """The base of every metric. A subclass sets `labels` and defines `per_image`.

    With `--metrics module:Class=TEXT`, the constructor is given TEXT as its one argument. Keep it quick, and
    load any model in `per_image`, because a metric is also constructed just to label a table.

    Attributes:
        labels: Each score's key in JSON, and its heading in tables.
        lower_is_better: The keys of the scores for which lower is better.
        signature: Whatever else decides the scores, such as a model's name. It is recorded with them.
        needs_references: If false, images without references can be scored.
        needs_pictures: If true, the image files are found first, and `corpus.picture` opens them.
        needs_candidates: If true, several captions of each image are decoded for `corpus.candidates`.
        reads_files: If true, the scores depend on files that may change, so they are never saved.
    """

    labels: ClassVar[Mapping[str, str]]
    lower_is_better: ClassVar[Collection[str]] = ()
    signature = ""
    needs_references = True
    needs_pictures = False
    needs_candidates = False
    reads_files = False

    @property
    def name(self) -> str:
        """What messages and the signature call this metric: its class's name in lower case."""
        return type(self).__name__.lower()

    def check(self) -> None:
        """Called before any image is captioned or scored, but not for a table of recorded scores.

        Raises:
            ScoringError: If something that the metric needs, such as a package, is missing.
        """

    def per_image(self, corpus: Corpus) -> Mapping[str, Sequence[float | tuple[float, float]]]:
        """Scores every image. `compare` resamples these scores for its intervals.

        Args:
            corpus: The captions, references and pictures of all the images.

        Returns:
            For each key of `labels`, a list, array or tensor in the order of `corpus.ids`. If it holds
            numbers, their mean is reported. If it holds (part, whole) pairs, the sum of the parts is
            divided by the sum of the wholes. Tables show the result multiplied by 100.
        """
        raise ScoringError(f"The metric {self.name} needs a method per_image(self, corpus).")

    def measure(self, corpus: Corpus) -> Measured:
        """Calls `per_image`, checks its result and aggregates it. Built-in metrics such as BLEU override it.

        Args:
            corpus: As for `per_image`.

        Returns:
            The corpus score for each key, and the list of the images' scores for each key.
        """
        values, per_image = {}, dict[str, list[Any]]()
        found = self.per_image(corpus)
        if not (isinstance(found, Mapping) and found.keys() <= self.labels.keys()):
            raise ScoringError(
                f"The metric {self.name} must return a dict whose keys are in its `labels`, not "
                f"{found!r:.80}."
            )
        for key, given in found.items():
            rows = self._checked(key, given, len(corpus.ids))
            if isinstance(rows[0], list):
                per_image[f"{key}_counts"] = rows
                per_image[key] = [_share(*row) for row in rows]
                values[key] = _share(*map(sum, zip(*rows, strict=True)))
            else:
                per_image[key], values[key] = rows, fmean(rows)
        return values, per_image

    def _checked(self, key: str, given: Any, images: int) -> list[Any]:
        given = given.tolist() if hasattr(given, "tolist") else given  # An array or a tensor.
        if isinstance(given, Sequence) and len(given) == images:
            if all(map(_is_number, given)):
                return [float(row) for row in given]
            if all(
                isinstance(row, Sequence) and len(row) == 2 and all(map(_is_number, row)) for row in given
            ):
                return [[float(part), float(whole)] for part, whole in given]
        raise ScoringError(
            f"The metric {self.name} must return {key!r} as a finite number, or a pair of them, for each of "
            f"the {images:,} images. It returned {given!r:.80}."
        )


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
