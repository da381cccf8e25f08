import json
import logging
import pickle

import numpy as np
import pytest

from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.store.extras import ExtraField
from guidecap.runs.identity import dataset_digest


@pytest.fixture
def kept(make_album):
    album = make_album(2)

    def prepare(content, *keep, name="data", **options):
        album.captions.write_text(content if isinstance(content, str) else json.dumps(content))
        album.prepare(name, keep=keep, **options)
        return Dataset(album.folder / name)

    return prepare


TABLE = """image,caption,weight,city,zip,split
p0.png,A dog,0.5,Oslo,0150,train
p1.png,A cat,3,Rome,00100,train
p0.png,...,9,Oslo,0150,train
p0.png,,8,Oslo,0150,train
p0.png,A pup && A hound,2,Oslo,0150,train
"""


def test_columns_follow_their_captions_through_cleaning(kept):
    dataset = pickle.loads(pickle.dumps(kept(TABLE, "weight", "city", "zip", caption_separator="&&")))
    assert dataset.images[0].captions == ("A dog", "A pup", "A hound")
    assert dataset.extras(0) == {"weight": [0.5, 2.0, 2.0], "city": "Oslo", "zip": "0150"}
    assert dataset.fields["weight"] == ExtraField("caption", "number", "float64")
    assert dataset.fields["city"] == ExtraField("image", "text")
    assert kept(TABLE, "city:caption", name="other").extras(1) == {"city": ["Rome"]}
    assert kept(TABLE, "weight:text", name="text").extras(1) == {"weight": ["3"]}


SENTENCES = [{"raw": "A dog", "w": 1}, {"raw": " ", "w": 7}, {"raw": "A pup", "w": 2}]


@pytest.mark.parametrize(
    "content",
    [
        {"images": [{"filename": "p0.png", "year": 1999, "sentences": SENTENCES}]},
        [{"image": "p0.png", "year": 1999, "captions": SENTENCES}],
        [{"image": "p0.png", "year": 1999, "captions": ["A dog", None, "A pup"], "w": [1, 7, 2]}],
        {
            "images": [{"id": 5, "file_name": "p0.png", "year": 1999}],
            "annotations": [{"image_id": 5, "caption": each["raw"], "w": each["w"]} for each in SENTENCES],
        },
        "image,year,caption_1,caption_2,caption_3,w_1,w_2,w_3\np0.png,1999,A dog,,A pup,1,,2\n",
    ],
)
def test_every_layout_gives_the_same_fields(kept, content):
    dataset = kept(content, "w", "year")
    assert dataset.extras(0) == {"w": [1, 2], "year": 1999} and dataset.fields["w"].dtype == "int64"


def test_folders_of_arrays(kept, tmp_path):
    arrays = {"p0": np.arange(6, dtype=np.float32).reshape(3, 2), "p1": np.ones((1, 2), np.float32)}
    (folder := tmp_path / "arrays").mkdir()
    for name, array in arrays.items():
        np.save(folder / name, array)
    dataset = kept(TABLE, f"whole={folder}", f"rows:caption={folder}", caption_separator="none")
    assert dataset.fields["whole"] == ExtraField("image", "array", "float32", (None, 2))
    np.testing.assert_array_equal(dataset.extras(0)["whole"], arrays["p0"])
    np.testing.assert_array_equal(dataset.extras(0)["rows"], arrays["p0"][[0, 2]])  # "..." is left out.
    stored = dataset.path / "arrays.bin"
    stored.write_bytes(stored.read_bytes()[:-1] + b"\1")
    with pytest.raises(DataError, match=r"arrays\.bin has changed"):
        dataset.extras(1)
    (folder / "p1.npy").unlink()
    with pytest.raises(DataError, match=r"line 3: no p1\.npy"):
        kept(TABLE, f"whole={folder}", name="other")


def test_fields_are_part_of_what_a_dataset_is(kept, caplog):
    caplog.set_level(logging.INFO)
    datasets = [
        kept(TABLE, name="plain"),
        kept(TABLE, "weight"),
        kept(TABLE.replace("0.5", "1"), "weight", name="b"),
    ]
    assert "fields of the caption files: weight, city, zip." in caplog.text and ": city, zip." in caplog.text
    assert len({each.manifest.fingerprint for each in datasets}) == len({*map(dataset_digest, datasets)}) == 3
    assert datasets[0].fields == datasets[0].extras(0) == {}
    with pytest.raises(DataError, match="the fields of --keep differ"):
        kept(TABLE)


@pytest.mark.parametrize(
    ("table", "keep", "message"),
    [
        (TABLE, "wieght", "no such field. Their other fields are: weight, city, zip"),
        (TABLE, "weight:image", "line 4: weight is '9', but at .* line 2 it is '0.5'"),
        ("image,caption,w\np0.png,A dog,1\np0.png,A pup,2", "w:image", "use --keep w:caption$"),
        (TABLE.replace(",2,", ",high,"), "weight", "line 6: weight is 'high'.*--keep weight:text"),
        (TABLE.replace(",3,", ",NA,"), "weight", "line 3: weight has no value"),
        (TABLE.replace(",3,", ",#DIV/0!,"), "weight", "line 3: weight is '#DIV/0!'.*--keep weight:text"),
        ("image;caption;weight\np0.png;A dog;1,5", "weight", "line 2: weight is '1,5'"),
        ("image,caption,w\np0.png,A dog,1\np0.png,A pup,", "w", "line 3: w has no value"),
        ("image,caption,w\np0.png,A dog,", "w", "empty for every image"),
    ],
)
def test_mistakes_are_refused(kept, table, keep, message):
    with pytest.raises(DataError, match=message):
        kept(table, keep)
