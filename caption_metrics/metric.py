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
    """Each list has one item for each image. Tokenized text is lower-case words joined by spaces."""

    ids: Sequence[str]
    captions: Sequence[str]  # Tokenized, as are the next two.
    references: Sequence[Sequence[str]]
    candidates: Sequence[Sequence[str]]  # All of an image's captions, of which `captions` has the first.
    raw_captions: Sequence[str]
    raw_references: Sequence[Sequence[str]]
    picture: Callable[[str], "Image"]  # By id.
    latin: bool = True  # Whether most images are described in the Latin script.
    notes: list[str] = field(default_factory=list)  # A metric adds what a reader of its scores must know.


class Metric:
    """Give it `labels` and `per_image`. The text after `=` in `--metrics` goes to its constructor."""

    labels: ClassVar[Mapping[str, str]]  # Each score's key in JSON, and its heading in tables.
    lower_is_better: ClassVar[Collection[str]] = ()
    signature = ""  # Whatever else decides its scores, such as a model's name.
    needs_references = True
    needs_pictures = False
    needs_candidates = False
    reads_files = False  # They may change, so its scores are never saved.

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def check(self) -> None:
        """Raises before any work if it could not score. A table of recorded scores does not ask."""

    def per_image(self, corpus: Corpus) -> Mapping[str, Sequence[float | tuple[float, float]]]:
        """For each key, every image's score, of which the mean is reported.

        For a share of the whole corpus, give (part, whole) for each image: the sums are divided.
        """
        raise ScoringError(f"The metric {self.name} needs a method per_image(self, corpus).")

    def measure(self, corpus: Corpus) -> Measured:
        values, per_image = {}, dict[str, list[Any]]()
        found = self.per_image(corpus)
        if not (isinstance(found, Mapping) and found.keys() <= self.labels.keys()):
            raise ScoringError(
                f"The metric {self.name} must give a dict of keys among its `labels`, not {found!r:.80}."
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
            f"The metric {self.name} must give {key!r} as a finite number, or a pair of them, "
            f"for each of the {images:,} images. It gave {given!r:.80}."
        )


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
