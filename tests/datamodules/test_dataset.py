import json
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.loading.staging import stage_dataset
from datamodules.preparation.summary import verify

LMDB = "features/0-of-1/data.mdb"


@pytest.fixture
def path(album):
    album.prepare()
    return album.folder / "data"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_a_dataset_that_their_parent_has_open(path, method):
    dataset, twin = Dataset(path), Dataset(path)
    expected = [dataset.features(index).to_bytes() for index in range(4)]
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert [features.to_bytes() for features in pool.map(dataset.features, range(4))] == expected
    assert twin.features(3).to_bytes() == expected[3]


def test_reading_writes_nothing_and_takes_no_lock(path):
    before = {file: file.stat().st_mtime_ns for file in path.rglob("*")}
    dataset = Dataset(path)
    verify(dataset)
    assert {file: file.stat().st_mtime_ns for file in path.rglob("*")} == before
    assert not [file for file in before if "lock" in file.name]


def test_a_dataset_made_again_at_an_open_path_is_read_afresh(album, path):
    old = Dataset(path)
    features = old.features(0)
    shutil.rmtree(path)
    album.prepare(grid=2)
    assert (len(Dataset(path).features(0).regions), len(features.regions)) == (4, 16)


@pytest.mark.parametrize(
    ("name", "harm", "message"),
    [
        (LMDB, lambda data: data[:-4096], "bytes instead of"),
        ("images.json", lambda data: data.replace(b"red", b"rod"), "images.json has changed"),
        ("index.bin", lambda data: data[::-1], "index.bin has changed"),
        ("manifest.json", lambda data: data[:50], "manifest.json cannot be read"),
        ("manifest.json", lambda data: json.dumps({"format_version": 4}).encode(), "Upgrade guidecap"),
    ],
)
def test_damage_is_refused_on_opening(path, name, harm, message):
    (path / name).write_bytes(harm((path / name).read_bytes()))
    with pytest.raises(DataError, match=message):
        Dataset(path)


def test_one_changed_bit_is_found_by_reading_and_by_verifying(path):
    data = bytearray((path / LMDB).read_bytes())
    data[data.index(Dataset(path).features(5).pooled.tobytes())] ^= 1
    (path / LMDB).write_bytes(data)
    with pytest.raises(DataError, match=r"p5\.png have changed"):
        Dataset(path).features(5)
    with pytest.raises(DataError, match=r"(?s)1 of 40 images.*p5\.png"):
        verify(Dataset(path))


def test_a_broken_tree_is_found_by_verifying(path):
    data = (path / LMDB).read_bytes()
    (path / LMDB).write_bytes(data[:8192] + b"\xff" * (len(data) - 8192))
    with pytest.raises(DataError, match="not a valid LMDB"):
        verify(Dataset(path))


def test_many_ranks_stage_one_copy_and_a_broken_copy_is_replaced(path, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        (copy,) = set(pool.map(stage_dataset, [path] * 4, [tmp_path / "local"] * 4))
    copied_at = (copy / LMDB).stat().st_mtime_ns
    assert stage_dataset(path, tmp_path / "local") == copy
    assert (copy / LMDB).stat().st_mtime_ns == copied_at
    (copy / LMDB).write_bytes(b"cut short")
    verify(Dataset(stage_dataset(path, tmp_path / "local")))
