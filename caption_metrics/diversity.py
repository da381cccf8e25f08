"""How an image's candidates differ (Shetty et al. 2017), and how good the best of them is."""

from collections.abc import Sequence
from statistics import fmean

from caption_metrics.counts import BLEU_COUNTS, MUTUAL_BLEU
from caption_metrics.errors import ScoringError
from caption_metrics.metric import Corpus, Measured, Metric
from caption_metrics.overlap import bleu, cider


class Diversity(Metric):
    labels = {"Div_1": "Div-1", "Div_2": "Div-2", MUTUAL_BLEU: "mBLEU", "Oracle_CIDEr": "Oracle CIDEr"}
    lower_is_better = (MUTUAL_BLEU,)
    needs_references = False
    needs_candidates = True

    def per_image(self, corpus: Corpus) -> dict[str, list[float]]:
        scores = {f"Div_{n}": [_distinct_share(each, n) for each in corpus.candidates] for n in (1, 2)}
        if all(corpus.references):
            ranks = [
                cider(rank, corpus.references)[1]["CIDEr"] for rank in zip(*corpus.candidates, strict=True)
            ]
            scores["Oracle_CIDEr"] = [max(image) for image in zip(*ranks, strict=True)]
        return scores

    def measure(self, corpus: Corpus) -> Measured:
        """mBLEU is the corpus BLEU-4 of the images' kth candidates against their others, averaged over k."""
        sizes = sorted({len(each) for each in corpus.candidates})
        if len(sizes) > 1 or sizes[0] < 2:
            raise ScoringError(
                "The diversity metric needs the same number of captions, two or more, for every image. "
                f"These images have {' or '.join(map(str, sizes))}."
            )
        values, per_image = super().measure(corpus)
        ranks = [
            bleu(
                [each[k] for each in corpus.candidates],
                [[*each[:k], *each[k + 1 :]] for each in corpus.candidates],
            )
            for k in range(sizes[0])
        ]
        values[MUTUAL_BLEU] = fmean(scores["Bleu_4"] for scores, _ in ranks)
        by_image = zip(*(counts[BLEU_COUNTS] for _, counts in ranks), strict=True)
        per_image[f"{MUTUAL_BLEU}_counts"] = [
            [count for rank in image for count in rank] for image in by_image
        ]
        return values, per_image


def _distinct_share(captions: Sequence[str], n: int) -> float:
    """Distinct n-grams for each word, and not for each n-gram, as the paper has it."""
    words = [caption.split() for caption in captions]
    ngrams = {tuple(each[at : at + n]) for each in words for at in range(len(each) - n + 1)}
    return len(ngrams) / max(sum(map(len, words)), 1)
