"""METEOR 1.5, from pycocoevalcap's jar. Its own wrapper would wait for ever on a jar that hangs."""

import logging

from caption_metrics.counts import METEOR_COUNTS
from caption_metrics.java import JavaError, JavaProcess, bundled
from caption_metrics.metric import Corpus, Measured, Metric
from caption_metrics.overlap import Captions, References

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 300.0  # It is silent while it loads its paraphrase table.
_SEPARATOR = " ||| "


class Meteor(Metric):
    labels = {"METEOR": "METEOR"}

    def measure(self, corpus: Corpus) -> Measured:
        if not corpus.latin:
            log.warning(
                "METEOR has stems and synonyms only for English, so it counts only exact matches in these "
                "captions."
            )
        return meteor(corpus.captions, corpus.references, normalise=corpus.latin)


def meteor(captions: Captions, references: References, normalise: bool = True) -> Measured:
    """Normalising would cut the words of most other scripts into letters."""
    jar = bundled("meteor/meteor-1.5.jar")
    arguments = ["-Xmx2G", "-jar", str(jar), "-", "-", "-stdio", "-l", "en", *["-norm"] * normalise]
    with JavaProcess(arguments, PATIENCE_SECONDS) as java:
        log.info("Computing METEOR, which takes a while to start.")
        pairs = zip(captions, references, strict=True)
        java.send([_request("SCORE", *truths, caption) for caption, truths in pairs])
        counts = [_numbers(java.read_line(), 23) for _ in captions]
        java.send([_request("EVAL", *(" ".join(map(str, image)) for image in counts))])
        scores = [_numbers(java.read_line(), 1)[0] for _ in range(len(captions) + 1)]
    return {"METEOR": scores[-1]}, {METEOR_COUNTS: counts, "METEOR": scores[:-1]}


def _request(*fields: str) -> str:
    # A separator inside a caption would split it in two; the tokenizer spaces the bars like this too.
    return _SEPARATOR.join(field.replace("|", " | ") for field in fields)


def _numbers(line: str, count: int) -> list[float]:
    try:
        numbers = [float(field) for field in line.split()]
    except ValueError:
        numbers = []
    if len(numbers) != count:
        raise JavaError(f"Java gave an unexpected answer ({line[:200]!r})")
    return numbers
