"""Captions as the COCO metrics read them: lower-case Treebank tokens without punctuation."""

import logging
import re
import shutil
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise

from caption_metrics.java import JavaError, JavaProcess, bundled
from caption_metrics.treebank import treebank_tokens

log = logging.getLogger(__name__)

OFFICIAL, PYTHON = "ptb", "ptb-python"
PATIENCE_SECONDS = 60.0

# pycocoevalcap also lists the brackets, but in capitals, so in its lower-cased text they stay.
_PUNCTUATION = frozenset(["''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"])
_PLAIN = re.compile(r"[A-Za-z ]*")


def tokenize(captions: tuple[str, ...]) -> tuple[tuple[str, ...], str]:
    """The tokenized captions, and OFFICIAL or PYTHON for whose tokens they are."""
    return _tokenize(captions, shutil.which("java"))


@lru_cache(maxsize=4)  # The same references come again and again.
def _tokenize(captions: tuple[str, ...], java_for_the_cache_key: str | None) -> tuple[tuple[str, ...], str]:
    if all(_PLAIN.fullmatch(caption) for caption in captions):
        # The two agree on bare words, which is what models write, and Java is slow to start.
        return tuple(tokenize_in_python(captions)), OFFICIAL
    try:
        return tuple(tokenize_in_java(captions)), OFFICIAL
    except JavaError as error:
        log.info(f"Using the Python tokenizer: {error}.")
        return tuple(tokenize_in_python(captions)), PYTHON


def tokenize_in_python(captions: Sequence[str]) -> list[str]:
    lines = [*map(one_line, captions), ""]
    return [_without_punctuation(treebank_tokens(line, following)) for line, following in pairwise(lines)]


def tokenize_in_java(captions: Sequence[str]) -> list[str]:
    """pycocoevalcap's jar with its options, but through pipes: its wrapper writes inside the package."""
    jar = bundled("tokenizer/stanford-corenlp-3.4.1.jar")
    arguments = ["-cp", str(jar), "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    with JavaProcess(["-XX:TieredStopAtLevel=1", *arguments], PATIENCE_SECONDS) as java:
        java.send([one_line(caption) for caption in captions], last=True)
        lines = java.read_to_end()
    if len(lines) != len(captions):
        raise JavaError(f"Java answered {len(captions)} captions with {len(lines)} lines")
    return [_without_punctuation(line.rstrip().split(" ")) for line in lines]


def one_line(caption: str) -> str:
    """Any kind of line break left in a caption would move all later captions to the wrong image."""
    return " ".join(caption.split())


def _without_punctuation(tokens: Iterable[str]) -> str:
    return " ".join(token for token in tokens if token not in _PUNCTUATION)
