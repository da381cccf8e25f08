import json
import shutil
from importlib.metadata import version

import pytest
from PIL import Image

from datamodules.preparation.pipeline import prepare


@pytest.fixture
def data(tmp_path):
    rows = ["a.png,train,A dog."] * 5 + ["b.png,restval,A rare cat", "c.png,val,A cat", "d.png,test,"]
    (tmp_path / "c.csv").write_text("\n".join(["image,split,caption", *rows]))
    for name in "abcd":
        Image.new("RGB", (8, 8)).save(tmp_path / f"{name}.png")
    prepare(tmp_path / "data", captions=[tmp_path / "c.csv"], images=tmp_path, backbone="pixels")
    return tmp_path / "data"


def test_counts_as_json(guidecap, data):
    facts = json.loads(guidecap("info", data, "--json").out)
    assert facts["images"] == {"train": 1, "restval": 1, "val": 1, "test": 1}
    assert facts["captions"] == {"train": 5, "restval": 1, "val": 1, "test": 0}
    assert facts["vocabulary"]["size"] == 4
    assert facts["unk_rate"] == {"train": 0, "restval": 2 / 3, "val": 0.5, "test": None}
    assert (facts["caption_length"]["median"], facts["caption_length"]["max"]) == (2, 3)


def test_text(guidecap, data):
    out = guidecap("info", data, "--verify").out
    assert all(part in out for part in ("50.00%", "pixels, grid 4", "16 regions × 192", "kB", "Verified"))


def test_verify_finds_damage_that_keeps_the_size(guidecap, data):
    path = next(data.rglob("data.mdb"))
    path.write_bytes(path.read_bytes().replace(b"\x00\xbc" * 8, b"\x00\x3c" * 8, 1))
    assert guidecap("info", data).code == 0
    done = guidecap("info", data, "--verify")
    assert done.code == 1 and "is damaged" in done.err


def test_a_folder_that_is_no_dataset(guidecap, tmp_path):
    done = guidecap("info", tmp_path)
    assert done.code == 1 and "guidecap prepare" in done.err


def test_a_finished_run(guidecap, trained):
    run = trained("fc")
    facts = json.loads(guidecap("info", run, "--json").out)
    stage = facts["stages"]["cross_entropy"]
    assert (facts["finished"], facts["method"]) == (True, "fc")
    assert (stage["state"], stage["epochs"], stage["planned_epochs"], stage["steps"]) == ("finished", 1, 1, 3)
    out = guidecap("info", run).out
    assert f"val/cider {stage['best']:.4f}, epoch 1" in out
    assert f"torch {version('torch')}" in out
    assert "--verify works only on a single dataset" in guidecap("info", run, "--verify").err


def test_a_run_that_was_cut_off_shows_its_best_so_far(guidecap, trained, tmp_path):
    run = shutil.copytree(trained("fc"), tmp_path / "run")
    shutil.rmtree(run / "self_critical")
    (run / "cross_entropy/summary.json").unlink()
    rows = ["1,3,3,0.5,3.0", "2,6,6,0.7,2.9", "3,9,9,0.6,2.8", "4,10,10,,", "4,11"]
    header = "stage,epoch,step,stage_step,val/cider,val/loss"
    (run / "metrics.csv").write_text("\ncross_entropy,".join([header, *rows]))
    facts = json.loads(guidecap("info", run, "--json").out)
    begun, waiting = facts["stages"].values()
    assert (facts["finished"], begun["state"], waiting["state"]) == (False, "unfinished", "not begun")
    assert (begun["epochs"], begun["steps"], begun["best"], begun["best_epoch"]) == (3, 10, 0.7, 2)
    assert "resumes it" in guidecap("info", run).out


def test_a_borrowed_stage_names_its_source(guidecap, trained):
    source = trained("fc")
    assert f"taken from {source}" in guidecap("info", trained("fc", f"cross_entropy.source={source}")).out


def test_a_run_that_until_stopped_is_not_called_unfinished(guidecap, trained):
    run = trained("fc", "until=cross_entropy")
    facts = json.loads(guidecap("info", run, "--json").out)
    assert (facts["finished"], facts["stopped_at"]) == (False, "cross_entropy")
    assert "finished as far as until=cross_entropy" in guidecap("info", run).out
    scored = guidecap("evaluate", run, "--metrics", "cider")
    assert scored.code == 0 and "unfinished" not in scored.err
    assert "with until=null" in guidecap("evaluate", run, "--stage", "self_critical").err


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("cross_entropy/summary.json", "epochs", "many"),
        ("cross_entropy/summary.json", "best", []),
        ("run.json", "stages", 2),
    ],
)
def test_a_field_of_the_wrong_type_is_named(guidecap, trained, tmp_path, name, field, value):
    path = shutil.copytree(trained("fc"), tmp_path / "run") / name
    path.write_text(json.dumps(json.loads(path.read_text()) | {field: value}))
    assert f"{path} is damaged ({field} cannot be {value!r})" in guidecap("info", tmp_path / "run").err
