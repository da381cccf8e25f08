import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.images.pictures import open_image, picture_digest
from datamodules.preparation.pipeline import prepare
from datamodules.preparation.summary import verify
from datamodules.trained_pictures import TrainedPictures


@pytest.fixture
def make(tmp_path):
    def make(name, rows, **options):
        (path := tmp_path / f"{name}.csv").write_text("\n".join(["image,caption,split", *rows]))
        prepare(tmp_path / name, captions=[path], **options)
        return Dataset(tmp_path / name)

    return make


@pytest.fixture
def photos(tmp_path):
    """Two collections. Both have a same.png, and they are different pictures."""
    for seed, name in enumerate(("a/images/x", "a/images/same", "b/images/y", "b/images/same")):
        (path := tmp_path / f"{name}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)).save(path)
    return [tmp_path / "a/images", tmp_path / "b/images"]


def leads_to_its_pictures(dataset):
    paths = [Path(dataset.manifest.images_folder, image.file) for image in dataset.images]
    return [picture_digest(open_image(path)) for path in paths] == dataset.pictures.tolist()


def refuse_links(*_):
    raise OSError(errno.EXDEV, "Invalid cross-device link")


@pytest.mark.parametrize("can_link", [True, False])
def test_reused_features_outlive_their_dataset(album, make, monkeypatch, can_link):
    for shard in ("0/2", "1/2"):
        album.prepare(shard=shard)
    old = Dataset(album.folder / "data")
    trained = old.indices("train")[0]
    expected = [old.features(at).to_bytes() for at in (trained, 17, 39)]
    if not can_link:
        monkeypatch.setattr(Path, "hardlink_to", refuse_links)
    rows = [f"p{trained}.png,New words,test", "P17,Other words,train", "p39.png,,train"]
    new = make("new", rows, features=[old.path])
    assert {(new.path / name).stat().st_nlink for name in new.manifest.shards} == {1 + can_link}
    assert make("new", rows, features=[old.path]).manifest == new.manifest
    assert new.manifest.extractor == old.manifest.extractor and leads_to_its_pictures(new)
    assert TrainedPictures.of(old).among(new, [0]) == [0]
    assert TrainedPictures.of(new).among(new, [0, 1, 2]) == [1]
    shutil.rmtree(old.path)
    verify(new := Dataset(new.path))
    assert [new.features(at).to_bytes() for at in range(3)] == expected


def test_preparing_the_old_dataset_again_leaves_the_new_one_whole(album, make):
    album.prepare()
    new = make("new", ["p1.png,A dog,train"], features=[album.folder / "data"])
    shared = (new.path / new.manifest.shards[0]).read_bytes()
    (album.folder / "data/manifest.json").unlink()
    Image.new("RGB", (5, 5), "red").save(album.images / "p1.png")
    album.prepare()
    assert (new.path / new.manifest.shards[0]).read_bytes() == shared


ROWS = ["x.png,One,train", "y.png,Two,train", "{a}/same.png,Three,val", "{b}/same.png,Four,test"]


def test_folders_mix(make, photos):
    rows = [row.format(a="a/images", b="b/images") for row in ROWS]
    mixed = make("mixed", rows, images=photos, backbone="pixels")
    assert leads_to_its_pictures(mixed) and len(set(mixed.pictures)) == 4
    again = make("again", rows, features=[mixed.path])
    shutil.rmtree(mixed.path)
    assert leads_to_its_pictures(again)
    with pytest.raises(DataError, match=r"same\.png could be a/images/same\.png or b/images/same\.png"):
        make("unclear", ["x.png,One,train", "same.png,Two,val"], images=photos, backbone="pixels")
    with pytest.raises(DataError, match=r"b/images/x\.png is not in"):
        make("wrong", ["b/images/x.png,One,train"], images=photos, backbone="pixels")


def test_datasets_mix_if_their_features_are_alike(make, photos):
    def part(name, at, **options):
        rows = [f"{'xy'[at]}.png,Old,train", "same.png,Old,train"]
        return make(name, rows, images=photos[at], backbone="pixels", **options).path

    parts = [part("one", 0), part("two", 1)]
    mixed = make("mixed", [row.format(a="one", b="two") for row in ROWS], features=parts)
    assert leads_to_its_pictures(mixed) and len(set(mixed.checksums)) == 4
    with pytest.raises(DataError, match=r"could be one/same\.png or two/same\.png"):
        make("unclear", ["same.png,Two,val"], features=parts)
    with pytest.raises(DataError, match="grid is 4 in the first and 2 in the second"):
        make("unlike", ROWS[:2], features=[parts[0], part("coarse", 1, grid=2)])


def test_a_replaced_picture_does_not_take_the_old_features(album, make):
    album.prepare()
    Image.new("RGB", (5, 5), "red").save(album.images / "p1.png")
    open_image(album.images / "p2.png").save(album.images / "p2.png", compress_level=0)
    rows = [f"p{number}.png,A blur,train" for number in range(3)]
    with pytest.raises(DataError, match=r"1 problem:\n.*p1\.png is not the image.*\n.*nothing is extracted"):
        make("new", rows, features=[album.folder / "data"], images=album.images)


@pytest.mark.parametrize("option", ["images", "features"])
@pytest.mark.parametrize("record", [{}, {"id": 1}])
def test_an_ambiguous_name_belongs_to_the_source_in_its_position(tmp_path, make, photos, option, record):
    files = [tmp_path / "a/c.json", tmp_path / "b/c.json"]
    for file in files:
        file.write_text(json.dumps([record | {"image": "same.png", "caption": file.parent.name}]))
    sources, options = photos, {"backbone": "pixels"}
    if option == "features":
        sources = [
            make(f"{each.parent.name}/data", ["same.png,Old,train"], images=each, **options).path
            for each in photos
        ]
        options = {}
    prepare(tmp_path / "both", captions=files, **{option: sources}, **options)
    both = Dataset(tmp_path / "both")
    assert [image.captions for image in both.images] == [("a",), ("b",)]
    assert both.pictures.tolist() == [picture_digest(open_image(each / "same.png")) for each in photos]
    assert len({image.id for image in both.images}) == 2 and leads_to_its_pictures(both)
    with pytest.raises(DataError, match=r"could be .*\n.*in the same order\.$"):
        prepare(tmp_path / "crossed", captions=files[::-1], **{option: sources}, **options)


def test_collections_may_each_number_their_images_from_one(tmp_path, photos):
    for name in "xy":
        (tmp_path / f"{name}.json").write_text(
            json.dumps([{"id": 1, "image": f"{name}.png", "caption": name}])
        )
    prepare(tmp_path / "data", captions=sorted(tmp_path.glob("*.json")), images=photos, backbone="pixels")
    assert [image.id for image in Dataset(tmp_path / "data").images] == [1, "y.png"]


def test_images_with_no_captions_are_never_drawn_for_scoring(album, caplog):
    rows = [f"p{number}.png,{'A blur' * (number < 20)}" for number in range(40)]
    album.captions.write_text("\n".join(["image,caption", *rows]))
    for number in range(20, 30):
        shutil.copy(album.images / f"p{number - 20}.png", album.images / f"p{number}.png")
    assert album.prepare().splits == {"train": 36, "val": 2, "test": 2}
    assert {image.split for image in Dataset(album.folder / "data").images if not image.captions} == {"train"}
    assert "20 training images with no caption" in caplog.text


def test_the_nearest_name_is_shown_when_every_image_is_missing(album, make):
    album.prepare()
    for source in ({"images": album.images}, {"features": [album.folder / "data"]}):
        with pytest.raises(
            DataError, match=r"name the image 'img_p17\.png', and the nearest name there is 'p17\.png'"
        ):
            make("new", ["img_p17.png,A dog,train"], **source)
