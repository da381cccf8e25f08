import io
import json
import tarfile
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from datamodules.captions.reading import read_captions
from datamodules.captions.records import CaptionedImage
from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.features.pixels import PixelExtractor
from datamodules.images import container
from datamodules.images.parquet_pictures import ParquetPictures
from datamodules.preparation.pipeline import prepare
from guidecap.errors import ExperimentError
from guidecap.evaluation.pictures import picture_opener


def png(shade):
    Image.new("RGB", (8, 8), (shade, shade, shade)).save(content := io.BytesIO(), "png")
    return content.getvalue()


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=7)


def write_tar(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
        for name, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            (member := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(member, io.BytesIO(data))


@pytest.fixture
def make(tmp_path):
    def make(name="out", **options):
        options = {"captions": [tmp_path / "in"], "images": tmp_path / "in", "backbone": "pixels"} | options
        prepare(tmp_path / name, **options)
        return Dataset(tmp_path / name)

    return make


def captions_by_shade(dataset):
    """Also checks that a metric is shown the picture that the features were made from."""
    images = [CaptionedImage(image.id, image.file, ()) for image in dataset.images]
    metric = SimpleNamespace(name="clipscore", needs_pictures=True)
    picture = picture_opener([metric], images, Path(dataset.manifest.images_folder))
    shades = [round((float(dataset.features(at).pooled[0]) + 1) * 127.5) for at in range(len(dataset))]
    assert [picture(str(image.id)).getpixel((0, 0))[0] for image in images] == shades
    return {shade: image.captions for shade, image in zip(shades, dataset.images, strict=True)}


ROWS = {
    "unnamed": lambda shade: {"image": {"bytes": png(shade), "path": None}},
    "named": lambda shade: {"image": {"bytes": png(shade), "path": f"/home/me/{shade}.png"}},
    "all of one name": lambda shade: {"image": {"bytes": png(shade), "path": "image.png"}},
    "named elsewhere": lambda shade: {"image": {"bytes": png(shade)}, "filename": f"{shade}.png"},
    "in a list": lambda shade: {"images": [{"bytes": png(shade), "path": None}], "image_id": shade},
    "plain bytes": lambda shade: {"jpg": png(shade)},
}


@pytest.mark.parametrize("layout", ROWS)
def test_parquet_rows_keep_their_own_pictures(tmp_path, make, layout):
    for split, shades in (("train", range(20)), ("validation", range(20, 22))):
        rows = [ROWS[layout](shade) | {"text": f"{word} {shade}"} for word in ("A", "B") for shade in shades]
        write_parquet(tmp_path / f"in/{split}/0000.parquet", rows)
    dataset = make()
    assert dataset.manifest.splits == {"train": 20, "val": 2}
    assert captions_by_shade(dataset) == {shade: (f"A {shade}", f"B {shade}") for shade in range(22)}
    again = make("again", images=(), backbone=None, features=[dataset.path])
    assert again.manifest.fingerprint == dataset.manifest.fingerprint
    if layout != "all of one name":  # `score --references` must know the images by the same ids.
        assert [each.id for each in read_captions([tmp_path / "in"])] == [each.id for each in dataset.images]


@pytest.mark.parametrize("layout", ROWS)
def test_pictures_keep_their_captions_when_rows_move(tmp_path, make, layout):
    def write(path, shades):
        write_parquet(
            path, [ROWS[layout](shade) | {"text": f"A {shade}", "split": "train"} for shade in shades]
        )
        return {shade: (f"A {shade}",) for shade in shades}

    whole = write(path := tmp_path / "in/a.parquet", range(4))
    old = make()
    reuse = {"backbone": None, "features": [old.path]}
    edited = write(other := tmp_path / "edited/b.parquet", [3, 1, 2])
    assert captions_by_shade(make("one", captions=[other], images=(), **reuse)) == edited
    assert captions_by_shade(make("two", captions=[other], images=other, **reuse)) == edited
    write(path, [3, 2, 1, 0])
    assert captions_by_shade(old) == whole
    write(path, [9, 1, 2, 3])
    with pytest.raises(DataError, match=r"1 problem:\n.*row 1: .* is not in"):
        make("new", images=(), **reuse)
    with pytest.raises(ExperimentError, match="cannot find 1 image"):
        captions_by_shade(old)


def test_one_picture_may_be_in_two_splits_of_a_file(tmp_path, make):
    write_parquet(
        tmp_path / "in/a.parquet", [{"jpg": png(1), "text": "A", "split": each} for each in ("train", "val")]
    )
    again = make("again", images=(), backbone=None, features=[make().path])
    assert again.manifest.splits == {"train": 1, "val": 1}


def test_a_shard_that_was_numbered_again_does_not_take_the_old_features(tmp_path, make):
    write_tar(tmp_path / "in/0.tar", {"0.png": png(0), "0.txt": "A", "1.png": png(1), "1.txt": "B"})
    old = make()
    write_tar(tmp_path / "in/0.tar", {"0.png": png(1), "0.txt": "B"})
    with pytest.raises(DataError, match=r"0\.png is not the image that"):
        make("new", images=(), backbone=None, features=[old.path])


def test_a_row_with_no_picture_is_named_and_can_be_skipped(tmp_path, make):
    rows = [{"image": {"bytes": png(1), "path": None}, "text": "A"}, {"image": None, "text": "B"}]
    write_parquet(tmp_path / "in/a.parquet", rows)
    with pytest.raises(DataError, match=r"a\.parquet, row 2: .* is not an image"):
        make()
    assert captions_by_shade(make(skip_bad=True)) == {1: ("A",)}


def test_a_cursor_reads_in_any_order_within_its_memory(tmp_path, monkeypatch):
    write_parquet(
        path := tmp_path / "a.parquet", [{"jpg": png(at), "png": png(100 + at)} for at in range(20)]
    )
    monkeypatch.setattr(container, "RECENT_BYTES", 3 * len(png(0)))
    cursor = container.Cursor(ParquetPictures(path))
    for number in [*range(40), *np.random.default_rng(0).permutation(40).tolist()]:
        assert cursor.read(number) == png(number if number < 20 else 80 + number)
        assert len(cursor._recent) <= 3


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
@pytest.mark.parametrize("sidecar", ["txt", "png.txt", "json"])
def test_shards_that_each_count_from_zero(tmp_path, make, suffix, sidecar):
    for shard in range(2):
        files = {"./._0.png": b"macOS"}
        for key in range(10):
            text = f"Café {10 * shard + key}"
            files[f"./{key}.png"] = png(10 * shard + key)
            files[f"./{key}.json"] = json.dumps({"caption": text, "score": key / 2})
            files.setdefault(f"./{key}.{sidecar}", text + "\r\n")
        write_tar(tmp_path / f"in/{shard}{suffix}", files)
    write_parquet(
        tmp_path / "in/0.parquet", [{"key": "10", "caption": "Gone", "status": "failed_to_download"}]
    )
    dataset = make(keep=["score"])
    assert captions_by_shade(dataset) == {shade: (f"Café {shade}",) for shade in range(20)}
    assert dataset.extras(13) == {"score": 1.5}


def test_a_caption_file_may_name_the_pictures_of_a_container(tmp_path, make):
    write_tar(tmp_path / "in/photos.tar", {f"photos/p{shade}.png": png(shade) for shade in range(3)})
    (tmp_path / "c.csv").write_text("image,caption\np2.png,Two\np0.png,None at all")
    dataset = make(captions=[tmp_path / "c.csv"], images=tmp_path / "in/photos.tar")
    assert captions_by_shade(dataset) == {2: ("Two",), 0: ("None at all",)}


@pytest.mark.parametrize("length", [0, 700, 1024, 1100, 2048])
def test_a_shard_that_is_cut_short_is_refused(tmp_path, make, length):
    write_tar(path := tmp_path / "in/0.tar", {"0.png": png(0), "0.txt": "A", "1.png": png(1), "1.txt": "B"})
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(DataError, match=r"0\.tar is not a complete tar file"):
        make()


def test_an_interrupted_shard_carries_on(tmp_path, make, monkeypatch):
    files = {
        f"{at}.{kind}": png(at + 1) if kind == "png" else "A" for at in range(40) for kind in ("png", "txt")
    }
    write_tar(tmp_path / "in/0.tar", files)
    encode, seen = PixelExtractor.encode, []

    def interrupted_once(self, pictures):
        seen.extend(picture for picture in pictures if picture.any())
        if len(seen) == 32 and len(pictures) > 1:
            raise KeyboardInterrupt
        return encode(self, pictures)

    monkeypatch.setattr(PixelExtractor, "encode", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        make()
    assert len(captions_by_shade(make())) == 40 and len(seen) == 32 + 24


REGIONS = np.arange(48, dtype=np.float32).reshape(2, 3, 8)
BOXES = np.full((2, 3, 4), 4.0)


def each_as(**patterns):
    arrays = {"regions": REGIONS, "boxes": BOXES, "other": REGIONS[:, :, :5]}
    return {
        name.format(key): arrays[kind][at] for kind, name in patterns.items() for at, key in enumerate((7, 9))
    }


@pytest.fixture
def imported(tmp_path, make):
    def imported(arrays):
        with h5py.File(tmp_path / "a.hdf5", "w") as file:
            file.update(arrays)
        write_tar(tmp_path / "in/0.tar", {"9.png": png(0), "9.txt": "A", "7.png": png(1), "7.txt": "B"})
        return make(features=[tmp_path / "a.hdf5"], backbone=None)

    return imported


@pytest.mark.parametrize(
    "arrays",
    [
        each_as(regions="{}_features", boxes="{}_boxes", other="{}_cls_prob"),
        each_as(regions="{}_features", boxes="{}_boxes", other="{}_grids"),
        each_as(regions="train/{}.jpg/features", boxes="train/{}.jpg/boxes", other="train/{}.jpg/scores"),
        each_as(regions="features/{}", boxes="boxes/{}", other="scores/{}"),
        each_as(regions="{}", boxes="{}_box"),
        {"image_features": REGIONS, "image_bb": BOXES, "image_ids": [7, 9]},
        {"val/features": REGIONS, "val/boxes": BOXES, "val/ids": [b"7.jpg", b"9.jpg"]},
    ],
)
def test_hdf5_layouts(imported, arrays):
    features = imported(arrays).features(0)
    np.testing.assert_array_equal(features.regions, REGIONS[1])
    np.testing.assert_array_equal(features.boxes, np.full((3, 4), 0.5))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"features": REGIONS}, "does not say which image each row"),
        ({"features": REGIONS, "ids": [7, 8, 9]}, "there are 3 image ids"),
        (each_as(regions="img{}_features"), r"name the image '9\.png', and the nearest name there is 'img9'"),
        ({"7": REGIONS[0], "9": "text"}, r"a\.hdf5, 9: it holds object values"),
    ],
)
def test_hdf5_mistakes(imported, arrays, message):
    with pytest.raises(DataError, match=message):
        imported(arrays)
