"""Removes the tokens that other programs put around a caption, such as <start> and <end>."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from datamodules.errors import DataError

log = logging.getLogger(__name__)

_NAMES = r"s|[bes]o[sct]|cls|sep|pad|go|stop|(?:begin|start|end)(?:[_ ]?of[_ ]?[a-z]{1,12}|_?seq)?"
MARKER = (
    rf"</?(?:{_NAMES})>|\[/?(?:{_NAMES})\]|<[|｜][^<>\s]{{1,40}}[|｜]>"
    r"|\b(?:(?:start|end)_?(?:of)?seq|[se]ostok)\b"
)
# These may be text, so they count as markers only when most captions have the same one.
POSSIBLE_MARKER = (
    r"(?!.(?:unk|person)\b)(?:</?[\w-]{1,30}>|\[/?[\w-]{1,30}\])"
    r"|(?<!\S)[_#*]{0,2}(?:start|begin|end|[bes]os|ssss|eeee)[_#*]{0,2}(?![^\s.])"
)
# A decoder that is not stopped at its end marker goes on writing.
FROM_THE_END = re.compile(
    r"(?<=[^\s>])\s*(?:</s>|<(?:end|eos|stop)>|<\|(?:endoftext|im_end)\|>|\bendseq\b).*", re.I | re.S
)
# What a language model's raw output has beside the caption: a role, reasoning, or pieces of words.
NOT_DECODED = re.compile(
    r"\b(?:USER|ASSISTANT):|(?:^|[>\n])assistant\n|\[/INST\]|</think>|(?:^| )▁\w+ ?▁| Ġ\w+ Ġ"
)
MARKED_SHARE, POSSIBLY_MARKED_SHARE, FEWEST_POSSIBLY_MARKED = 0.05, 0.75, 5
SAMPLE = 1000


def sample_of(captions: Sequence[str]) -> Sequence[str]:
    return captions[:: len(captions) // SAMPLE + 1]


def marker_remover(captions: Sequence[str], path: Path) -> Callable[[str], str] | None:
    """None unless the file's captions are marked. One that only mentions a key labelled <end> stays whole."""
    sample = list(dict.fromkeys(sample_of(captions)))
    known = _Ends([MARKER])
    many = max(MARKED_SHARE * len(sample), 1 + (len(sample) > 1))
    if len(raw := [text for text in sample if NOT_DECODED.search(text)]) >= max(many, len(sample) / 2):
        raise DataError(
            f"{path}: its captions hold a model's prompt, reasoning or subword tokens, as in "
            f"{raw[0]!r:.160}. Save only the decoded answers."
        )
    patterns = [MARKER] if sum(bool(known.markers(caption)) for caption in sample) >= many else []
    running_on = [text for text in sample if FROM_THE_END.search(known.stripped(text))]
    if cuts := len(running_on) >= many:
        log.warning("%s: cut each caption at its first end-of-text token, as in %.160r.", path, running_on[0])
        sample = [FROM_THE_END.sub("", text) for text in sample]
    if len(inside := [text for text in sample if re.search(MARKER, known.stripped(text), re.I)]) >= many:
        log.warning(
            "%s: special tokens inside its captions are read as words, as in %.160r.", path, inside[0]
        )
    patterns += _possible_markers([known.stripped(caption) for caption in sample])
    if not (patterns or cuts):
        return None
    ends = _Ends(patterns or [MARKER])
    if names := dict.fromkeys(token for caption in sample for token in ends.markers(caption)):
        log.warning("%s: removed the special tokens around its captions: %s", path, " ".join(names))
    return lambda caption: ends.stripped(FROM_THE_END.sub("", caption) if cuts else caption)


def _possible_markers(captions: Sequence[str]) -> list[str]:
    """Once one is common enough, its partner needs less: a caption that was cut off has no end marker."""
    possible = _Ends([POSSIBLE_MARKER])
    counts = Counter(token for caption in captions for token in possible.markers(caption))
    if max(counts.values(), default=0) < max(POSSIBLY_MARKED_SHARE * len(captions), FEWEST_POSSIBLY_MARKED):
        return []
    return [_whole_word(token) for token, count in counts.items() if count >= max(len(captions) / 4, 2)]


def without_any_marker(text: str) -> str:
    """For comparing texts. It may also remove a caption's own first or last word."""
    return _Ends([MARKER, POSSIBLE_MARKER]).stripped(text)


def _whole_word(token: str) -> str:
    return re.escape(token) if token[0] in "<[" else rf"(?<!\S){re.escape(token)}(?![^\s.])"


class _Ends:
    """The runs of markers with which a caption begins and ends."""

    def __init__(self, patterns: Iterable[str]) -> None:
        marker = "|".join(patterns)
        self._marker = re.compile(marker, re.IGNORECASE)
        self._runs = re.compile(rf"(?:(?:{marker})\s*)++(?:\.\s*$)?", re.IGNORECASE)

    def markers(self, caption: str) -> list[str]:
        runs = (run[0] for run in self._runs.finditer(caption.strip()) if _is_at_an_end(run))
        return list(dict.fromkeys(token for run in runs for token in self._marker.findall(run)))

    def stripped(self, caption: str) -> str:
        return self._runs.sub(lambda run: "" if _is_at_an_end(run) else run[0], caption.strip()).strip()


def _is_at_an_end(run: re.Match[str]) -> bool:
    return run.start() == 0 or run.end() == len(run.string)
