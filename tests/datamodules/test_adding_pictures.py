import pickle
import shutil

import pytest
import timm
import torch
from PIL import Image

from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.features.extractors import load_extractor
from datamodules.images.pictures import open_image
from datamodules.io.lock import FolderLock
from datamodules.preparation import adding_pictures
from datamodules.preparation.summary import verify


@pytest.fixture
def album(make_album):
    """Prepared as `data`, with a real backbone and without its pictures."""
    album = make_album(20)
    torch.save(timm.create_model("test_resnet").state_dict(), weights := album.folder / "weights.pt")
    album.options = {"backbone": "test_resnet", "weights": weights, "image_size": 32}
    album.prepare(**album.options)
    return album


def assert_has_the_extractors_input(folder, images):
    dataset = pickle.loads(pickle.dumps(Dataset(folder)))
    extractor = load_extractor(dataset.manifest.extractor)
    for at, image in enumerate(dataset.images):
        assert (dataset.pixels(at) == extractor.resize(open_image(images / image.file))).all()


def test_adding_them_changes_nothing_else(album, guidecap):
    data = album.folder / "data"
    before = {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}
    moved = album.images.rename(album.folder / "moved")
    assert "Give their folder as --images" in guidecap("prepare", data, "--store-images").err
    assert "Give --captions" in guidecap("prepare", data, "--store-images", "--grid", "2").err
    assert guidecap("prepare", data, "--store-images", "--images", moved).code == 0
    assert all(path.read_bytes() == content for path, content in before.items())
    assert_has_the_extractors_input(data, moved)
    assert "Stored images" in guidecap("info", data, "--verify").out


def test_sharded_and_reused_features_get_them_too(album):
    for shard in ("0/2", "1/2"):
        album.prepare("sharded", **album.options, shard=shard, store_images=True)
    with FolderLock(album.folder / "data/pixels"):  # As a shard that ended at the same time holds it
        assert album.prepare(**album.options, shard="1/2", store_images=True)
    album.prepare("reused", backbone=None, images=(), features=[album.folder / "data"], store_images=True)
    for name in ("sharded", "reused"):
        assert_has_the_extractors_input(album.folder / name, album.images)


def test_a_replaced_image_is_refused_and_the_others_are_kept(album, monkeypatch):
    data, changed = album.folder / "data", album.images / "p3.png"
    original = shutil.copy(changed, album.folder)
    Image.new("RGB", (16, 12)).save(changed)
    with pytest.raises(DataError, match=r"p3\.png is not the image that the features were made from"):
        adding_pictures.add_pictures(data)
    assert not Dataset(data).stored_pixels
    shutil.copy(original, changed)
    opened = []
    monkeypatch.setattr(adding_pictures, "open_image", lambda path: opened.append(path) or open_image(path))
    adding_pictures.add_pictures(data)
    assert [path.name for path in opened] == ["p3.png"]
    assert_has_the_extractors_input(data, album.images)


@pytest.mark.parametrize("damage", [lambda old: old[:-100], lambda old: old.replace(b"WEBP", b"WEBQ")])
def test_damage_is_found_and_can_be_repaired_as_the_message_says(album, damage):
    adding_pictures.add_pictures(data := album.folder / "data")
    (file := data / "pixels/data.mdb").write_bytes(damage(file.read_bytes()))
    with pytest.raises(DataError, match=r"pixels is damaged.*Remove that folder.*--store-images"):
        verify(Dataset(data))
    shutil.rmtree(file.parent)
    adding_pictures.add_pictures(data)
    verify(Dataset(data))


def test_a_backbone_with_no_weights_is_refused_before_any_work(make_album):
    album = make_album(2)
    with pytest.raises(DataError, match="no encoder that could be trained"):
        album.prepare(store_images=True)
    assert not (album.folder / "data").exists()
