import json
import shutil

import pytest

from datamodules.preparation.pipeline import prepare
from guidecap.runs.metrics_file import read_metrics
from guidecap.scenes import draw_scenes


def test_a_diagnosis_repeats_what_training_logged(guidecap, trained):
    run = trained("updown-ltg-hsg")
    found = json.loads(guidecap("diagnose", run, "--stage", "cross_entropy", "--json").out)
    rows = [row for row in read_metrics(run / "metrics.csv") if "val/cider" in row]
    [logged] = [row for row in rows if row["stage"] == "cross_entropy"]
    assert (found["format"], found["stage"]) == (1, "cross_entropy")
    assert found["decoder"]["nll"] == pytest.approx(logged["val/loss"], rel=1e-4)
    assert found["decoder"]["greedy_cider"] == pytest.approx(logged["val/cider"], rel=1e-4)
    for name in ("teacher_nll", "student_nll", "state_loss"):
        assert found["hsg"][name] == pytest.approx(logged[f"val/{name}"], rel=1e-4)
    for name in ("guide_precision", "attribute_precision"):
        assert found["ltg"][name]["val"] == pytest.approx(logged[f"val/{name}"], rel=1e-4)


def test_it_speaks_in_sentences_and_says_the_same_each_time(guidecap, trained):
    first, second = (guidecap("diagnose", trained("fc-hsg"), "--images", 3) for _ in range(2))
    assert first.code == 0 and first.out == second.out
    assert "fc-hsg after the self_critical stage" in first.out and "The word reward" in first.out
    assert "no guide, guiding vector or teacher to check" in guidecap("diagnose", trained("fc")).out


def test_the_dataset_may_move_but_not_be_another(guidecap, trained, scenes_data, tmp_path):
    run = trained("fc-hsg")
    moved = shutil.copytree(scenes_data, tmp_path / "moved")
    assert guidecap("diagnose", run, "--data", moved).out == guidecap("diagnose", run).out
    captions = draw_scenes(tmp_path, train=4, val=2, test=2)
    prepare(tmp_path / "other", captions=[captions], images=tmp_path / "images", backbone="pixels", grid=2)
    refused = guidecap("diagnose", run, "--data", tmp_path / "other")
    assert refused.code == 1 and "differ from those that" in refused.err


def test_training_warns_of_a_useless_teacher_before_the_student_is_trained(guidecap, quick, tmp_path):
    settings = [*quick, f"out={tmp_path}", "teacher.learning_rate=0", "until=transformation"]
    assert (
        "After the transformation stage, the teacher predicts captions no better"
        in guidecap("train", "fc-hsg", *settings).err
    )
