"""BLEU, ROUGE-L and CIDEr, from pycocoevalcap's Python code.

Every metric takes tokenized captions with their references, and returns the corpus scores and
what it knows of each image.
"""

from collections.abc import Sequence
from typing import Any

from caption_metrics.counts import BLEU_COUNTS

Captions = Sequence[str]
References = Sequence[Sequence[str]]
Measured = tuple[dict[str, float], dict[str, list[Any]]]


def bleu(captions: Captions, references: References) -> Measured:
    from pycocoevalcap.bleu.bleu_scorer import BleuScorer

    scorer = BleuScorer(n=4)
    for pair in zip(captions, references, strict=True):
        scorer += pair
    scores, _ = scorer.compute_score(option="closest")
    counts = []
    for image in scorer.ctest:
        length = image["testlen"]
        _, closest = min((abs(other - length), other) for other in image["reflen"])
        counts.append([length, closest, *image["guess"], *image["correct"]])
    return {f"Bleu_{order}": score for order, score in enumerate(scores, 1)}, {BLEU_COUNTS: counts}


def rouge(captions: Captions, references: References) -> Measured:
    from pycocoevalcap.rouge.rouge import Rouge

    return _mean_over_images("ROUGE_L", Rouge(), captions, references)


def cider(captions: Captions, references: References) -> Measured:
    from pycocoevalcap.cider.cider import Cider

    return _mean_over_images("CIDEr", Cider(), captions, references)


def _mean_over_images(key: str, scorer: Any, captions: Captions, references: References) -> Measured:
    truths = {image: list(texts) for image, texts in enumerate(references)}
    mean, scores = scorer.compute_score(truths, {image: [text] for image, text in enumerate(captions)})
    return {key: float(mean)}, {key: scores.tolist()}
