import json

import pytest
from PIL import Image

from datamodules.preparation import prepare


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
