"""Finds what stands between an image's captions, where a file keeps them all in one piece of text."""

import logging
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from datamodules.captions.markers import sample_of
from datamodules.errors import DataError

log = logging.getLogger(__name__)

NONE = "none"
ESCAPES = {r"\n": "\n", r"\t": "\t"}
SEPARATOR = re.compile(r"&{2,}|\|{2,}|;{2,}|<sep>|\[sep\]|<\|sep\|>", re.IGNORECASE)  # Never part of prose.
POSSIBLE_SEPARATOR = re.compile(
    r"<\|\w{1,20}\|>|\\n|([#@~^$%*+=/\\:_-])\1+|[|;；｜¦§•#~^\t\n\x1e\x1f]"
    r"|(?<= )[@&*/\\](?= )|\.,|</?\w{1,20} ?/?>"
)
JOINED_SHARE, POSSIBLY_JOINED_SHARE, FEWEST_POSSIBLY_JOINED = 0.1, 0.25, 2
LONGEST_JOINED_CAPTION = 300  # Characters. Longer parts are the paragraphs of one description.


def separator_in(captions: Sequence[str], images: int, path: Path, given: str | None) -> str | None:
    """The one that the user has `given`, or else one that is beyond doubt. A doubtful one is refused."""
    if given is not None:
        return _checked(given, captions, path)
    sample = sample_of(captions)
    separator, joined = _commonest(SEPARATOR, sample)
    if joined and len(joined) >= max(JOINED_SHARE * len(sample), min(2, len(sample))):
        log.warning(
            "%s: split its captions at %s. To keep them whole, give --caption-separator=none.",
            path,
            separator,
        )
        return separator
    if len(captions) > 1.5 * images:  # The file has another way to give an image several captions.
        return None
    separator, joined = _commonest(POSSIBLE_SEPARATOR, sample)
    if len(joined) > POSSIBLY_JOINED_SHARE * len(sample) and len(joined) >= FEWEST_POSSIBLY_JOINED:
        typed = shlex.quote({text: escape for escape, text in ESCAPES.items()}.get(separator, separator))
        raise DataError(
            f"{path}: many entries look like several captions joined by {separator!r}, as in "
            f"{joined[0]!r:.160}. Split them with --caption-separator={typed}, or keep them whole with "
            "--caption-separator=none."
        )
    return None


def parts_of(caption: str, separator: str) -> list[str]:
    return [part.strip() for part in caption.split(separator) if part.strip()]


def _checked(given: str, captions: Sequence[str], path: Path) -> str | None:
    if given.lower() == NONE:
        return None
    if not given:
        raise DataError(f"--caption-separator is empty. Give the text between two captions, or {NONE}.")
    for escape, text in ESCAPES.items():
        given = given if any(given in caption for caption in captions) else given.replace(escape, text)
    if not any(given in caption for caption in captions):
        log.warning("%s: no caption has the separator %r in it.", path, given)
    return given


def _commonest(pattern: re.Pattern[str], captions: Sequence[str]) -> tuple[str, list[str]]:
    """The separator that joins the most captions, and those captions."""
    counts = Counter(each for caption in captions for each in {m[0]: 0 for m in pattern.finditer(caption)})
    test = _has_parts if pattern is SEPARATOR else _reads_as_several
    joined = {each: [text for text in captions if test(text, each)] for each, _ in counts.most_common(5)}
    return max(joined.items(), key=lambda item: len(item[1]), default=("", []))


def _has_parts(caption: str, separator: str) -> bool:
    return len(parts_of(caption, separator)) > 1


def _reads_as_several(caption: str, separator: str) -> bool:
    parts = parts_of(caption, separator)
    if len(parts) < 2 or "\n\n" in caption or not all(map(_could_be_a_caption, parts)):
        return False
    is_one_sentence = parts[0][0].isupper() and all(part[0].islower() for part in parts[1:])
    return not (is_one_sentence and separator in (";", "\n", "--", "&"))


def _could_be_a_caption(text: str) -> bool:
    words = len(text.split()) + sum(letter > "\u0e00" for letter in text) // 2  # Some scripts have no spaces.
    return words >= 3 and len(text) <= LONGEST_JOINED_CAPTION
