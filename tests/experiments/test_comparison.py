from pathlib import Path

import pytest

from caption_metrics.scoring import score_captions
from experiments.errors import ExperimentError
from experiments.evaluation.compared_runs import ComparedRun, Source
from experiments.evaluation.comparison import compare_scored
from experiments.evaluation.verdict import meaning, verdict

REFERENCES = {image: [f"a thing{'s' * image} on grass"] for image in range(12)}


def run(path, right, seed=None, settings=None, references=REFERENCES, split="test", metrics=("cider",)):
    """A run that describes its first `right` images well."""
    predictions = {image: texts[0] if image < right else "a" for image, texts in references.items()}
    scores = score_captions(predictions, references, metrics, signature={"split": split})
    return ComparedRun(Source(Path(path)), predictions, references, scores, settings, seed)


def test_seeds_of_one_configuration_are_one_system():
    plain, guided = {"method": "fc", "hidden": 8}, {"method": "fc", "hidden": 8, "weight": 1.0}
    runs = [
        run("out/fc/seed0", 2, 0, plain),
        run("out/hsg/seed0", 11, 0, guided),
        run("out/fc/seed1", 3, 1, plain),
        run("out/hsg/seed1", 12, 1, guided),
    ]
    first, second = compare_scored(runs).systems
    values = [each.scores.values["CIDEr"] for each in runs]

    assert (first.name, second.name) == ("fc/seed*", "hsg/seed*")
    assert (first.settings, second.settings) == ({}, {"weight": 1.0})
    assert first.scores["CIDEr"].value == pytest.approx((values[0] + values[2]) / 2)
    assert first.differences == {}
    gain = second.differences["CIDEr"]
    assert gain.value == pytest.approx((values[1] + values[3] - values[0] - values[2]) / 2)
    assert gain.significant
    assert gain.over_seeds is not None and gain.paired_seeds
    other_seeds = [*runs[:3], run("out/hsg/seed2", 12, 2, guided)]
    assert not compare_scored(other_seeds).systems[1].differences["CIDEr"].paired_seeds


def test_a_copy_of_a_run_is_not_another_seed(caplog):
    systems = compare_scored([run("a/run", 2, 0, {}), run("a/run", 2, 0, {})]).systems
    assert [system.name for system in systems] == ["run", "run (2)"]
    assert systems[1].differences["CIDEr"].interval == (0, 0)
    assert "repeats" in caplog.text


def test_images_are_paired_by_id_and_not_by_order():
    backwards = dict(reversed(REFERENCES.items()))
    systems = compare_scored([run("a", 5), run("b", 5, references=backwards)]).systems
    assert systems[1].differences["CIDEr"].interval == pytest.approx((0, 0))


@pytest.mark.parametrize(("images", "enough"), [(2, False), (5, False), (6, True)])
def test_winning_on_all_of_a_few_images_proves_nothing(images, enough):
    few = {image: REFERENCES[image] for image in range(images)}
    found = compare_scored([run("a", 0, references=few), run("b", images, references=few)])
    gap = found.pairs[0].differences["CIDEr"]
    assert ("beats" in verdict(found)) == gap.significant == enough
    assert enough or (gap.p_value == 2 / 2**images and "no lead can be told" in " ".join(meaning(found)))


def test_only_metrics_that_all_have_are_compared():
    systems = compare_scored([run("a", 5, metrics=["rouge", "cider"]), run("b", 6)]).systems
    assert list(systems[0].scores) == ["CIDEr"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"split": "val"}, r"different splits \(test and val\)"),
        ({"references": REFERENCES | {12: ["a cow"]}}, r"different images \(12 and 13; only one has 12\)"),
        ({"references": REFERENCES | {0: ["a cow"]}}, "different references"),
        ({"metrics": ["rouge"]}, "No metric"),
    ],
)
def test_unlike_things_are_refused(changes, message):
    with pytest.raises(ExperimentError, match=message):
        compare_scored([run("a", 5), run("b", 5, **changes)])


def test_a_path_that_exists_is_never_taken_apart(tmp_path):
    path = tmp_path / "weight=0.1:last.json"
    path.touch()
    assert Source.parse(path) == Source(path)
    assert Source.parse(f"mine={path}") == Source(path, name="mine")
    assert Source.parse(f"λ=0.1={path}") == Source(path, name="λ=0.1")
