"""Captions as the COCO metrics read them: lower-case Treebank tokens without punctuation."""

import logging
import re
import shutil
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice, pairwise

from caption_metrics.java import JavaError, JavaProcess, bundled
from caption_metrics.scripts import UNSPACED, unicode_tokens
from caption_metrics.treebank import treebank_tokens

log = logging.getLogger(__name__)

OFFICIAL, PYTHON = "ptb", "ptb-python"
WORDS, CHARACTERS = "unicode-words", "unicode-characters"
PATIENCE_SECONDS = 60.0

# pycocoevalcap also lists the brackets, but in capitals, so in its lower-cased text they stay.
_PUNCTUATION = frozenset(["''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"])
# The Treebank's rules are for English, and would make words of these opening marks.
_FOREIGN_MARKS = str.maketrans({"¿": " ", "¡": " ", "„": "“", "‚": "‘"})
_PLAIN = re.compile(r"[A-Za-z ]*")


def tokenize_images(
    images: Sequence[Sequence[str]], latin: Sequence[bool]
) -> tuple[list[list[str]], set[str]]:
    """Each image's captions, by the Treebank's rules where it is `latin`. Also the tokenizers' names."""
    pairs = list(zip(images, latin, strict=True))
    flat, name = tokenize(
        tuple(for_treebank(text) for texts, is_latin in pairs if is_latin for text in texts)
    )
    remaining, names, tokenized = iter(flat), {name} if flat else set(), []
    for texts, is_latin in pairs:
        if is_latin:
            tokenized.append(list(islice(remaining, len(texts))))
        else:
            tokenized.append([" ".join(unicode_tokens(text)) for text in texts])
            names |= {CHARACTERS if UNSPACED.search(text) else WORDS for text in tokenized[-1]}
    return tokenized, names


def for_treebank(caption: str) -> str:
    """With one spelling of each accented letter. English text is left as it is."""
    return caption if caption.isascii() else unicodedata.normalize("NFC", caption).translate(_FOREIGN_MARKS)


def joint_name(names: set[str]) -> str:
    """For the signature. Python's tokens make the whole unofficial, and any corpus has some words."""
    covered = {PYTHON: OFFICIAL, CHARACTERS: WORDS}
    return "+".join(sorted(names - {covered.get(name) for name in names}))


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
        raise JavaError(f"Java returned {len(lines)} lines for {len(captions)} captions")
    return [_without_punctuation(line.rstrip().split(" ")) for line in lines]


def one_line(caption: str) -> str:
    """Any kind of line break left in a caption would move all later captions to the wrong image."""
    return " ".join(caption.split())


def _without_punctuation(tokens: Iterable[str]) -> str:
    return " ".join(token for token in tokens if token not in _PUNCTUATION)
