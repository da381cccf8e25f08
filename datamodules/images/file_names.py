"""Matching the name that one file gives an image with the name that another gives it."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path

EXTENSION = re.compile(r"\.[a-z][a-z0-9]{1,4}$")
NUMBERED = re.compile(r"(?:coco_[a-z]+\d{4}_)?0*(\d+)")
MOST_COMPARED = 20_000
AMBIGUOUS = "could be"


class NameIndex:
    """Finds names that differ in folder, case, Unicode form, a left-off extension or COCO's padding."""

    def __init__(self, names: Iterable[str]) -> None:
        # By folder too, because thousands of folders may each hold a front.jpg.
        self._ending_in: dict[str, list[str]] = defaultdict(list)
        self._whole: dict[str, list[str]] = defaultdict(list)
        for name in names:
            endings = _endings(name)
            self._whole[endings[0]].append(name)
            for ending in endings:
                self._ending_in[ending].append(name)

    def matches(self, name: str) -> list[str]:
        """The closest names; more than one means that the name is ambiguous."""
        wanted, (whole, *shorter) = _folded(name), _endings(name)
        if name in self._whole.get(whole, ()):
            return [name]
        candidates = [
            *self._ending_in.get(whole, ()),
            *(c for end in shorter for c in self._whole.get(end, ())),
        ]
        closeness = {candidate: _closeness(wanted, _folded(candidate)) for candidate in candidates}
        best = max(closeness.values(), default=0)
        return [candidate for candidate in candidates if closeness[candidate] == best > 0]


class MixedIndex:
    """The names of several places, each under its label, which a wanted name may give or leave out."""

    def __init__(self, places: Mapping[str, Sequence[str]]) -> None:
        self._indexes = {label: NameIndex(names) for label, names in places.items()}
        self.names = [under(label, name) for label, names in places.items() for name in names]

    def matches(self, name: str) -> list[str]:
        if "" in self._indexes:
            return self._indexes[""].matches(name)
        named = [label for label in self._indexes if f"/{label}/" in f"/{name}"]
        found = [
            under(label, match)
            for label in named or self._indexes
            for match in self._indexes[label].matches(name.removeprefix(f"{label}/"))
        ]
        return (len(found) > 1 and NameIndex(found).matches(name)) or found


def labelled(paths: Sequence[Path]) -> dict[str, Path]:
    """Each path under as many of its last parts as tell them all apart, so one alone has an empty label."""
    distinct = {path.resolve(): path for path in paths}
    for length in count():
        labels = {"/".join(whole.parts[1:][::-1][:length][::-1]): path for whole, path in distinct.items()}
        if len(labels) == len(distinct):
            break
    return labels


def under(label: str, name: str) -> str:
    return f"{label}/{name}" if label else name


def nearest_in_words(wanted: str, names: Sequence[str]) -> str:
    """For a user whose captions and files name the images in different ways."""
    nearest = difflib.get_close_matches(wanted, names[:MOST_COMPARED], n=1, cutoff=0)
    found = f"the nearest name there is {nearest[0]!r}" if nearest else "nothing was found there"
    return f"The captions name the image {wanted!r}, and {found}"


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/")


def _endings(name: str) -> list[str]:
    """a/b/1.jpg gives a/b/1, b/1 and 1."""
    parts = [*_folded(name).split("/")[:-1], stem_of(name)]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def stem_of(name: str) -> str:
    """val2014/COCO_val2014_000000000042.jpg gives 42."""
    stem = EXTENSION.sub("", _folded(name).rpartition("/")[2])
    number = NUMBERED.fullmatch(stem)
    return number[1] if number else stem


def _closeness(wanted: str, candidate: str) -> int:
    """0 for another image. cats/1.jpg is not dogs/1.jpg, and 1.jpg is neither 1.png nor 001.jpg."""
    bare = not (EXTENSION.search(wanted) and EXTENSION.search(candidate))
    if bare:
        wanted, candidate = EXTENSION.sub("", wanted), EXTENSION.sub("", candidate)
    shorter, longer = sorted((wanted, candidate), key=len)
    if f"/{longer}".endswith(f"/{shorter}"):
        return 1 + len(shorter) + (shorter == longer)
    return int(bare and "/" not in shorter)
