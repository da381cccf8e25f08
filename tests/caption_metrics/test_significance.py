import numpy as np
import pytest
from scipy import stats

from caption_metrics.significance import Scope, difference, estimate, holm, resample, resamples_for

IMAGES, TRIALS = 150, 600


def resampled(*systems, resamples=399, seed=0):
    """Systems are per-image scores, (seeds, images)."""
    counts = [np.stack([scores, np.ones_like(scores)], axis=-1) for scores in systems]
    return resample({"CIDEr": counts}, resamples, seed)["CIDEr"]


def simulated_differences(seeds, seed_spread, gain=0.0, trials=TRIALS, shared_spread=None):
    """Skewed scores like CIDEr's: images differ in ease, and methods and single runs in which suit them.

    With a `shared_spread` the systems have the same seeds, and that is the spread of the luck they share.
    """
    generator = np.random.default_rng(0)
    for trial in range(trials):
        ease = generator.gamma(1.5, 0.3, IMAGES)
        first, second = (
            ease * generator.gamma(8, 1 / 8, IMAGES) * generator.gamma(4, 1 / 4, (runs, IMAGES))
            + generator.normal(0, seed_spread, (runs, 1))
            for runs in seeds
        )
        if shared_spread is None:
            yield difference(*resampled(first + gain, second, seed=trial))
        else:
            luck, same = generator.normal(0, shared_spread, (len(first), 1)), range(len(first))
            yield difference(*resampled(first + luck + gain, second + luck, seed=trial), (same, same))


def share(outcomes):
    return np.mean(list(outcomes))


@pytest.mark.parametrize(
    ("seeds", "seed_spread"), [((1, 1), 0), ((3, 3), 0.04), ((5, 5), 0.02), ((1, 4), 0.04)]
)
def test_equal_systems_are_called_different_about_one_time_in_twenty(seeds, seed_spread):
    three_standard_errors = 3 * np.sqrt(0.05 * 0.95 / TRIALS)
    rate = share(found.significant for found in simulated_differences(seeds, seed_spread))
    assert rate == pytest.approx(0.05, abs=three_standard_errors)


def test_images_alone_mistake_lucky_seeds_for_a_better_method():
    intervals = [found.over_images for found in simulated_differences((3, 3), 0.04, trials=100)]
    assert share(not low <= 0 <= high for low, high in intervals) > 0.15


def equal_methods(seeds, shared_teacher, trials, images=IMAGES):
    """Seeds differ by 2 points and teachers by 3. One method has a teacher, for each seed or for all."""
    generator, same = np.random.default_rng(0), range(seeds)
    for trial in range(trials):
        ease = generator.gamma(1.5, 0.3, images)
        first, second = ease * generator.gamma(16, 1 / 16, (2, seeds, images)) + generator.normal(
            0, 0.02, (2, seeds, 1)
        )
        teachers = generator.normal(0, 0.03, (1 if shared_teacher else seeds, 1))
        yield difference(
            *resampled(first + teachers, second, resamples=199, seed=trial), (same, same), shared_teacher
        )


@pytest.mark.parametrize(
    ("seeds", "shared_teacher", "scope"),
    [
        (1, False, Scope.SINGLE_RUNS),
        (5, True, Scope.SHARED_STAGE),
        (3, False, Scope.METHODS),
        (5, False, Scope.METHODS),
    ],
)
def test_only_a_test_that_keeps_its_level_speaks_of_methods(seeds, shared_teacher, scope):
    found = list(equal_methods(seeds, shared_teacher, trials=300))
    assert {each.compares for each in found} == {scope}
    rate = share(each.significant for each in found)
    assert rate < 0.075 if scope is Scope.METHODS else rate > 0.15


def test_an_interval_is_cut_to_what_the_score_can_be_and_the_margin_is_not():
    scores = np.random.default_rng(6).uniform(0.5, 1.5, IMAGES) * np.array([[0.4], [0.6]])
    counts = [np.stack([each, np.ones_like(each)], axis=-1) for each in (scores, scores[::-1])]
    found = resample({"ROUGE_L": counts, "Own": counts}, 399)
    assert estimate(found["ROUGE_L"][0]).interval == estimate(found["ROUGE_L"][0]).over_seeds == (0, 1)
    assert estimate(found["Own"][0]).interval[0] < 0
    cut, whole = (difference(*each, ([0, 1], [0, 1])) for each in found.values())
    assert cut.interval == (-1, 1) and cut.margin == whole.margin == pytest.approx(whole.interval[1])
    assert cut.p_value == whole.p_value


def test_a_real_gain_is_found_and_covered():
    found = list(simulated_differences((3, 3), 0.02, gain=0.15, trials=100))
    assert share(each.significant for each in found) > 0.9
    assert share(each.interval[0] <= 0.15 <= each.interval[1] for each in found) > 0.88
    assert all(each.significant == (each.p_value < 0.05) for each in found)


def test_the_intervals_agree_with_scipy():
    generator = np.random.default_rng(1)
    first, second = generator.gamma(2, 0.3, (3, 400)), generator.gamma(2, 0.3, (4, 400))
    ours, theirs = resampled(first, second, resamples=4000)
    found = difference(ours, theirs)

    welch = stats.ttest_ind(first.mean(1), second.mean(1), equal_var=False).confidence_interval()
    assert found.over_seeds == pytest.approx(tuple(welch))
    assert estimate(ours).over_seeds == pytest.approx(
        tuple(stats.ttest_1samp(first.mean(1), 0).confidence_interval())
    )
    gaps = first.mean(0) - second.mean(0)
    paired = stats.bootstrap([gaps], np.mean, n_resamples=4000, method="percentile", random_state=2)
    assert found.over_images == pytest.approx(tuple(paired.confidence_interval), abs=0.003)


def test_pairing_finds_a_small_steady_gain():
    scores = np.random.default_rng(2).gamma(2, 0.3, (1, IMAGES))
    better, plain = resampled(scores + 0.001, scores)
    assert difference(better, plain).significant
    assert estimate(better).interval[0] < estimate(plain).value
    assert estimate(plain).over_seeds is None


@pytest.mark.parametrize("seeds", [1, 2])
def test_a_system_does_not_differ_from_itself(seeds):
    scores = np.tile(np.random.default_rng(3).random(IMAGES), (seeds, 1))
    found = difference(*resampled(scores, scores))
    assert (found.value, found.interval, found.p_value, found.significant) == (0, (0, 0), 1, False)


@pytest.mark.parametrize(
    ("seeds", "seed_spread", "shared_spread"), [(2, 0.1, 0), (3, 0.1, 0), (5, 0.04, 0), (5, 0.01, 0.06)]
)
def test_paired_seeds_keep_the_coverage_whether_or_not_they_share_luck(seeds, seed_spread, shared_spread):
    found = list(simulated_differences((seeds, seeds), seed_spread, shared_spread=shared_spread))
    assert 0.01 < share(each.significant for each in found) < 0.065
    assert all(each.paired_seeds and each.significant == (each.p_value <= 0.05) for each in found)


def test_runs_are_paired_by_their_seeds_and_not_by_their_order():
    generator = np.random.default_rng(4)
    first = generator.gamma(2, 0.3, IMAGES) + np.array([[0.0], [0.2], [0.4]])
    second = first - 0.05 + generator.normal(0, 0.02, first.shape)
    systems = resampled(first, second[[2, 0, 1]])

    found = difference(*systems, ([7, 8, 9], [9, 7, 8]))

    twins = stats.ttest_rel(first.mean(1), second.mean(1)).confidence_interval()
    assert found.over_seeds == pytest.approx(tuple(twins))
    assert found.significant and not difference(*systems).significant
    for seeds in [([7, 8, 9], [7, 8, 1]), ([7, 7, 9], [7, 9, 9]), ([None, 8, 9], [None, 8, 9])]:
        assert difference(*systems, seeds) == difference(*systems)


def test_holms_correction_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.005]) == pytest.approx([0.06, 0.03, 0.06, 0.02])
    assert holm([0.6, 0.7]) == [1, 1]
    assert holm([]) == []


@pytest.mark.parametrize("pairs", [1, 100, 300])
def test_a_plain_gap_survives_the_correction_for_any_number_of_pairs(pairs):
    scores = np.random.default_rng(5).gamma(2, 0.3, (1, IMAGES))
    found = difference(*resampled(2 * scores, scores, resamples=resamples_for(pairs)))
    assert holm([found.p_value] * pairs)[0] < 0.05
