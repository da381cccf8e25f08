"""95% intervals for scores and their differences, over test images and over training seeds.

A system is one or more runs that differ only in their seed, and its score is their mean.

- Over images: these runs, on other images like the test set. A paired percentile bootstrap.
- Over seeds: other runs, on these images. A t interval. For a difference it is paired if the two systems
  have the same seeds, and Welch's if not.
- Overall: other runs on other images, which is what a claim about a method needs.

That claim needs several seeds of each system, each trained apart from the first stage on. `Scope` says
whether a difference has them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri, stdtr, stdtrit

from caption_metrics.counts import BLEU_ORDERS, MUTUAL_BLEU, corpus_score

RESAMPLES = 5000
LEVEL = 0.95
# Of two equal systems, one wins all of n images 2 / 2^n of the time, which only from 6 on is under 5%.
FEWEST_IMAGES = 6
_DRAWS_AT_ONCE = 2_000_000
_SMALLEST_P = 1e-10
_HIGHEST = {  # None of these is under 0. The range of a user's score is not known.
    **dict.fromkeys([*BLEU_ORDERS, MUTUAL_BLEU, "METEOR", "ROUGE_L", "SPICE"], 1.0),
    **dict.fromkeys(["CHAIRs", "CHAIRi", "Div_1", "Div_2"], 1.0),
    **dict.fromkeys(["CIDEr", "Oracle_CIDEr"], 10.0),
    "CLIPScore": 2.5,
    "RefCLIPScore": 2 / (1 / 2.5 + 1),
}

Interval = tuple[float, float]
Seeds = Sequence[int | None]  # One for each run. None if it is not known.


class Scope(StrEnum):
    """What a difference compares. Only the first says anything of the methods."""

    METHODS = "methods"
    SINGLE_RUNS = "single runs"
    SHARED_STAGE = "runs that share a stage"


@dataclass(frozen=True)
class Resampled:
    """One system's scores on one metric."""

    scores: np.ndarray  # (seeds,)
    replicates: np.ndarray  # (seeds, resamples), on the same resampled images for every system.
    images: int = FEWEST_IMAGES  # If it is not given, they are taken to be enough.
    bounds: Interval = (-math.inf, math.inf)  # What the score can be.


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: Interval  # Overall. With single runs it is the interval over images.
    over_images: Interval
    over_seeds: Interval | None


@dataclass(frozen=True)
class Difference(Estimate):
    p_value: float  # Two-sided.
    significant: bool  # The overall interval leaves out 0, and there are enough images.
    paired_seeds: bool = False
    compares: Scope = Scope.SINGLE_RUNS
    # The smallest difference that these images and seeds could show: half of the interval, before it is cut.
    margin: float = 0.0


def resample(
    counts: Mapping[str, Sequence[np.ndarray]], resamples: int = RESAMPLES, seed: int = 0
) -> dict[str, list[Resampled]]:
    """For each score's key, each system's `image_counts` (seeds, images, counts), in one order of images."""
    images = next(iter(counts.values()))[0].shape[1]
    generator = np.random.default_rng(seed)
    parts: dict[str, list[list[np.ndarray]]] = {key: [[] for _ in systems] for key, systems in counts.items()}
    step = max(_DRAWS_AT_ONCE // images, 1)
    for start in range(0, resamples, step):
        draws = generator.integers(images, size=(min(step, resamples - start), images))
        draws += images * np.arange(len(draws))[:, None]
        times_drawn = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(float)
        for key, systems in counts.items():
            for system, replicates in zip(systems, parts[key], strict=True):
                replicates.append(corpus_score(key, times_drawn @ system))
    return {
        key: [
            Resampled(corpus_score(key, system.sum(axis=1)), np.hstack(replicates), images, _bounds(key))
            for system, replicates in zip(systems, parts[key], strict=True)
        ]
        for key, systems in counts.items()
    }


def estimate(system: Resampled) -> Estimate:
    return _within(
        _estimate(system.scores.mean(), system.replicates.mean(axis=0), [system])[0], system.bounds
    )


def difference(
    system: Resampled, baseline: Resampled, seeds: tuple[Seeds, Seeds] = ((), ()), shared_stage: bool = False
) -> Difference:
    """If both have the same `seeds`, each run is set against its twin, so that luck they share cancels.

    `shared_stage`: some seeds of either system began from the same weights, such as one teacher's.
    """
    value = system.scores.mean() - baseline.scores.mean()
    replicates = system.replicates.mean(axis=0) - baseline.replicates.mean(axis=0)
    varying = [system, baseline]
    if twins := _twins(*seeds):
        varying = [
            Resampled(system.scores - baseline.scores[twins], system.replicates - baseline.replicates[twins])
        ]
    found, p_value = _estimate(value, replicates, varying, paired=bool(twins))
    low, high = found.interval
    significant = not low <= 0 <= high
    if system.images < FEWEST_IMAGES:  # The bootstrap is sure of any lead that holds on each of them.
        p_value, significant = max(p_value, 2 / 2**system.images), False
    alone = min(len(system.scores), len(baseline.scores)) == 1
    widest = system.bounds[1] - system.bounds[0]
    return Difference(
        **vars(_within(found, (-widest, widest))),
        p_value=p_value,
        significant=significant,
        paired_seeds=bool(twins),
        compares=Scope.SINGLE_RUNS if alone else Scope.SHARED_STAGE if shared_stage else Scope.METHODS,
        margin=(high - low) / 2,
    )


def resamples_for(pairs: int) -> int:
    """No p is under 2 / resamples, and one that small must survive Holm's correction for all the pairs."""
    return max(RESAMPLES, 50 * pairs)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's (1979) correction: calling those under 0.05 real errs at all at most one time in twenty."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return corrected.clip(max=1).tolist()


def _bounds(key: str) -> Interval:
    return (0.0, _HIGHEST[key]) if key in _HIGHEST else (-math.inf, math.inf)


def _within(found: Estimate, bounds: Interval) -> Estimate:
    """The true value is within `bounds`, so an interval that is cut to them holds it just as often."""
    least, most = min(bounds[0], *found.over_images), max(bounds[1], *found.over_images)

    def cut(interval: Interval) -> Interval:
        return max(interval[0], least), min(interval[1], most)

    return replace(found, interval=cut(found.interval), over_seeds=found.over_seeds and cut(found.over_seeds))


def _twins(ours: Seeds, theirs: Seeds) -> list[int]:
    """For each of our runs, the place of theirs with its seed. Empty unless all of them pair off."""
    same = set(ours) == set(theirs) and 1 < len(set(ours)) == len(ours) == len(theirs)
    return [theirs.index(seed) for seed in ours] if same and None not in ours else []


def _estimate(
    value: float, replicates: np.ndarray, systems: Sequence[Resampled], paired: bool = False
) -> tuple[Estimate, float]:
    """Also the p value of a true value of 0."""
    value = float(value)
    low, high = np.quantile(replicates, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], method="weibull").tolist()
    beyond_zero = min(int((replicates <= 0).sum()), int((replicates >= 0).sum()))
    p_value = min(2 * (beyond_zero + 1) / (len(replicates) + 1), 1.0)
    seeded = [system for system in systems if len(system.scores) > 1]
    if not seeded:
        return Estimate(value, (low, high), (low, high), None), p_value

    seeds = np.array([len(system.scores) for system in seeded])
    # A lone run is taken to vary as much as the runs of the system that it is set against.
    shares = 1 / seeds + (len(systems) - len(seeded))
    seed_variances = shares * [system.scores.var(ddof=1) for system in seeded]
    # Each run is lucky on its own images. That luck is in the bootstrap's variance and in the spread
    # of the seeds, and must be counted once.
    luck = [(s.replicates - s.scores[:, None]).var(axis=0, ddof=1).mean() for s in seeded]
    image_variance = max(replicates.var() - shares @ luck, 0)

    over_seeds, _ = _t_test(value, seed_variances, seeds - 1, 0)
    test = _banerjee_test if paired else _t_test
    (overall_low, overall_high), overall_p = test(value, seed_variances, seeds - 1, image_variance)
    # A few seeds can agree by chance, and must not make a result look surer than its images allow.
    overall = min(overall_low, low), max(overall_high, high)
    return Estimate(value, overall, (low, high), over_seeds), max(p_value, overall_p)


def _t_test(
    value: float, variances: np.ndarray, freedoms: np.ndarray, known_variance: float
) -> tuple[Interval, float]:
    """For a sum of estimated variances and a known one, with Satterthwaite's degrees of freedom."""
    total = float(variances.sum() + known_variance)
    if total == 0:
        return (value, value), float(value == 0)
    freedom = 1 / max(((variances / total) ** 2 / freedoms).sum(), 1e-9)
    margin = float(stdtrit(freedom, (1 + LEVEL) / 2)) * math.sqrt(total)
    return (value - margin, value + margin), 2 * float(stdtr(freedom, -abs(value) / math.sqrt(total)))


def _banerjee_test(
    value: float, variances: np.ndarray, freedoms: np.ndarray, known_variance: float
) -> tuple[Interval, float]:
    """Each variance keeps its own critical value (Banerjee 1961).

    Pairing halves the degrees of freedom, and Satterthwaite's then call equal systems different too often.
    """

    def margin(p_value: float) -> float:
        over_seeds = stdtrit(freedoms, p_value / 2) ** 2 @ variances
        return math.sqrt(over_seeds + ndtri(p_value / 2) ** 2 * known_variance)

    interval = value - margin(1 - LEVEL), value + margin(1 - LEVEL)
    if margin(1) >= abs(value):
        return interval, 1.0
    if margin(_SMALLEST_P) <= abs(value):
        return interval, _SMALLEST_P
    return interval, brentq(lambda p_value: margin(p_value) - abs(value), _SMALLEST_P, 1)
