from dataclasses import replace
from pathlib import Path

import pytest

from caption_metrics.scoring import score_captions
from guidecap.errors import ExperimentError
from guidecap.evaluation.compared_runs import ComparedInput, ComparedRun
from guidecap.evaluation.comparison import compare_scored
from guidecap.evaluation.grouping import system_names
from guidecap.evaluation.verdict import formatted, meaning, verdict
from guidecap.runs.folder import RunFolder, RunRecord, StageSummary
from guidecap.runs.lineage import Lineage, lineage

REFERENCES = {image: [f"a thing{'s' * image} on grass"] for image in range(12)}


def run(path, right, seed=None, settings=None, references=REFERENCES, split="test", metrics=("cider",)):
    """A run that describes its first `right` images well."""
    predictions = {image: texts[0] if image < right else "a" for image, texts in references.items()}
    scores = score_captions(predictions, references, metrics, signature={"split": split})
    return ComparedRun(ComparedInput(Path(path)), predictions, references, scores, settings, seed)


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

    assert (first.name, second.name) == ("fc", "hsg")
    assert (first.settings, second.settings) == ({}, {"weight": 1.0})
    assert first.scores["CIDEr"].value == pytest.approx((values[0] + values[2]) / 2)
    assert first.differences == {}
    gain = second.differences["CIDEr"]
    assert gain.value == pytest.approx((values[1] + values[3] - values[0] - values[2]) / 2)
    assert gain.significant
    assert gain.over_seeds is not None and gain.paired_seeds
    other_seeds = [*runs[:3], run("out/hsg/seed2", 12, 2, guided)]
    assert not compare_scored(other_seeds).systems[1].differences["CIDEr"].paired_seeds


def seeds(name, *right, **settings):
    return [
        run(f"{name}-{seed}", count, seed, {"method": name} | settings) for seed, count in enumerate(right)
    ]


def test_only_seeds_that_were_trained_apart_judge_a_method():
    good, poor, lone = seeds("good", 12, 11, 12), seeds("poor", 1, 2, 1), seeds("lone", 0)
    assert verdict(compare_scored(good + poor)).endswith(  # These have no run folders.
        "and beats poor (111.1) by more than noise. This assumes that the models of good and poor were "
        "trained independently, which an export or a results file cannot show."
    )
    assert compare_scored(good + poor).to_json()["best"]["judges_methods"]
    assert verdict(compare_scored(good[:1] + lone)) == (
        "Of these two runs, good-0 has the best CIDEr (1000.0), and leads lone-0 (0.0) "
        "by more than the choice of images explains. "
        "With one run of each, this cannot judge the methods: another seed could change the order."
    )
    mixed = verdict(compare_scored(good + poor + lone))
    assert (
        "beats poor" in mixed
        and "It leads lone-0" in mixed
        and "lone-0, this cannot judge its method" in mixed
    )

    taught = [replace(each, lineage=Lineage(taken={("teacher", "id")})) for each in good]
    found = compare_scored(taught + poor)
    assert "beats" not in verdict(found) and "The seeds of good share one teacher stage" in verdict(found)
    assert not found.to_json()["best"]["judges_methods"]
    assert all("runs that share a stage" in formatted(found, style) for style in ("csv", "markdown", "latex"))


def test_a_shared_teacher_is_traced_through_borrowers_and_by_its_seed(tmp_path):
    def made(name, seed, source=None):
        folder, ids = RunFolder(tmp_path / name), {"transformation.source": source} if source else {}
        folder.write_record(
            RunRecord(name, "", "", ["teacher", "transformation"], {"seed": seed}, source_ids=ids)
        )
        folder.write_summary("teacher", StageSummary(source=source and str(tmp_path / source)))
        return lineage(folder)

    first, apart, again = made("first", 0), made("apart", 1), made("again", 0)
    second, third = made("second", 1, "first"), made("third", 2, "second")
    assert "teacher" in first.shared_with(third) & third.shared_with(second) & again.shared_with(third)
    assert not (apart.shared_with(first) | apart.shared_with(second) | apart.shared_with(third))
    assert made("orphan", 1, "gone").shared_with(made("other", 2, "gone")) == {"teacher"}


def test_a_source_is_known_by_its_weights_and_not_by_its_path():
    def tuned(seed, path, digest):
        return run(f"tuned{seed}", seed, seed, {"init": path, "init_digest": digest})

    systems = compare_scored([tuned(0, "a", "old"), tuned(1, "a", "new"), tuned(2, "moved", "old")]).systems
    assert [[each.seed for each in system.runs] for system in systems] == [[0, 2], [1]]


def test_a_named_group_shows_the_settings_of_all_its_runs(caplog):
    runs = [run("a", 1, 0, {"rate": 1, "width": 8}), run("b", 2, 1, {"rate": 2, "width": 8})]
    named = [replace(each, source=replace(each.source, name="mine")) for each in runs]
    assert compare_scored(named).systems[0].settings == {"rate": "by run: 1, 2"}
    assert "differ in rate" in caplog.text


@pytest.mark.parametrize(
    ("groups", "names"),
    [
        (["fc-seed0 fc-seed1", "fc-hsg_s10 fc-hsg_s11"], ["fc", "fc-hsg"]),
        (["seed0/fc seed1/fc", "seed0/updown seed1/updown"], ["fc", "updown"]),
        (["words0 words1", "fc-seed=0-long fc-seed=1-long"], ["words", "fc-long"]),
        (["fc/seed-0 fc/seed-1"], ["fc"]),
        (["run0 run2", "run1 run3"], ["run0, run2", "run1, run3"]),
    ],
)
def test_seeds_are_named_by_what_their_paths_have_in_common(groups, names):
    one = run("any", 0)
    assert (
        system_names(
            [[replace(one, source=ComparedInput(Path(path))) for path in each.split()] for each in groups]
        )
        == names
    )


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
    assert ("leads" in verdict(found)) == gap.significant == enough
    assert enough or (gap.p_value == 2 / 2**images and "called significant" in " ".join(meaning(found)))


def test_only_metrics_that_all_have_are_compared():
    systems = compare_scored([run("a", 5, metrics=["rouge", "cider"]), run("b", 6)]).systems
    assert list(systems[0].scores) == ["CIDEr"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"split": "val"}, r"different splits \(test and val\)"),
        ({"references": REFERENCES | {12: ["a cow"]}}, r"different images \(12 and 13; only one has 12\)"),
        ({"references": REFERENCES | {0: ["a cow"]}}, "different references"),
        ({"metrics": ["rouge"]}, "No metric could be computed"),
    ],
)
def test_unlike_things_are_refused(changes, message):
    with pytest.raises(ExperimentError, match=message):
        compare_scored([run("a", 5), run("b", 5, **changes)])


def test_a_path_that_exists_is_never_taken_apart(tmp_path):
    path = tmp_path / "weight=0.1:last.json"
    path.touch()
    assert ComparedInput.parse(path) == ComparedInput(path)
    assert ComparedInput.parse(f"mine={path}") == ComparedInput(path, name="mine")
    assert ComparedInput.parse(f"λ=0.1={path}") == ComparedInput(path, name="λ=0.1")
