import base64
import json

import lmdb
import numpy as np
import pytest
from PIL import Image

from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.features.extractors import load_extractor
from datamodules.preparation.pipeline import prepare

IDS = (11, 22, 33, 44)


def regions_of(image_id):
    return np.random.default_rng(image_id).random((image_id // 11 + 1, 6), np.float32)


def boxes_of(image_id):
    return np.tile(np.float32([10, 10, 50, 40]), (len(regions_of(image_id)), 1))


def row(image_id, regions=None):
    regions = regions_of(image_id) if regions is None else regions
    encoded = [base64.b64encode(array.tobytes()).decode() for array in (boxes_of(image_id), regions)]
    return "\t".join(map(str, [image_id, 100, 50, len(regions), *encoded]))


@pytest.fixture
def load(tmp_path):
    records = [
        {
            "filename": f"{at}.png",
            "imgid": at,
            "cocoid": image_id,
            "split": "train",
            "sentences": [{"raw": "A"}],
        }
        for at, image_id in enumerate(IDS)
    ]
    (tmp_path / "captions.json").write_text(json.dumps({"images": records}))

    def load(*features, out="data", **options):
        paths = [tmp_path / name for name in features]
        finished = prepare(tmp_path / out, captions=[tmp_path / "captions.json"], features=paths, **options)
        return finished and Dataset(tmp_path / out)

    return load


@pytest.fixture
def folders(tmp_path):
    for part in ("att", "fc", "box"):
        (tmp_path / f"bu_{part}").mkdir()
    for image_id in IDS:
        np.savez_compressed(tmp_path / f"bu_att/{image_id}.npz", feat=regions_of(image_id))
        np.save(tmp_path / f"bu_fc/{image_id}.npy", np.full(3, image_id))
        np.save(tmp_path / f"bu_box/{image_id}.npy", boxes_of(image_id))


def test_tsv_rows_find_their_images_in_any_order(load, tmp_path):
    (tmp_path / "a.tsv").write_text("\r\n".join([row(44), row(99), row(11), row(44)]), "utf-8-sig")
    (tmp_path / "b.tsv.0").write_text(f"{row(33)}\n\n22.0{row(22)[2:]}\n")
    dataset = load("a.tsv", "b.tsv.0")
    for index, image_id in enumerate(IDS):
        features = dataset.features(index)
        np.testing.assert_array_equal(features.regions, regions_of(image_id).astype(np.float16))
        np.testing.assert_allclose(features.pooled, regions_of(image_id).mean(0), atol=1e-3)
        np.testing.assert_allclose(features.boxes[0], [0.1, 0.2, 0.5, 0.8])
    assert dataset.manifest.max_regions == 5
    assert load(".", out="sharded", shard="0/2") is None
    assert load(".", out="sharded", shard="1/2").manifest.fingerprint == dataset.manifest.fingerprint
    with pytest.raises(DataError, match="imported"):
        load_extractor(dataset.manifest.extractor)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (row(22)[:-3], "not valid base64"),
        (row(22)[:30], "5 columns"),
        (row(22, regions_of(22) * np.nan), "NaN"),
        (row(22, regions_of(22) * 1e9), "beyond half precision"),
        (row(22, regions_of(22)[:, :4]), "widths"),
        (row(22).replace("\t3\t", "\t999999999\t"), "limits"),
        (row(11, regions_of(11) + 1), "already has other features at .*line 1"),
    ],
    ids=range(7),
)
def test_bad_and_missing_rows_are_reported_together_or_skipped(load, tmp_path, bad, message):
    (tmp_path / "a.tsv").write_text("\n".join([row(11), bad, row(33)]))
    with pytest.raises(DataError, match=f"a.tsv, line 2: .*{message}") as error:
        load("a.tsv")
    assert "no row of features has the id 44" in str(error.value)
    assert [image.id for image in load("a.tsv", skip_bad=True).images] == [11, 33]


@pytest.mark.parametrize("order", [1, -1])
def test_a_broken_copy_of_a_row_gives_way_to_the_whole_one(load, tmp_path, caplog, order):
    (tmp_path / "a.tsv").write_text("\n".join([row(22)[:-3], *map(row, IDS)][::order]))
    np.testing.assert_array_equal(load("a.tsv").features(1).regions, regions_of(22).astype(np.float16))
    assert "image 22: its features are not valid base64" in caplog.text


@pytest.mark.parametrize("subdir", [True, False])
def test_an_lmdb_gives_what_its_folder_gives(load, folders, tmp_path, subdir):
    (tmp_path / "packed").mkdir()
    for name in ("bu_att", "bu_fc"):
        with (
            lmdb.open(f"{tmp_path}/packed/{name}.lmdb", subdir=subdir) as packed,
            packed.begin(write=True) as txn,
        ):
            txn.put(b"__len__", b"4")
            for path in (tmp_path / name).iterdir():
                txn.put(path.stem.encode(), path.read_bytes())
    fingerprint = load("bu", out="plain").manifest.fingerprint
    assert (
        load("packed/bu_att.lmdb").manifest.fingerprint == load("packed").manifest.fingerprint == fingerprint
    )
    whole = (tmp_path / "packed/bu_att.lmdb" / ("data.mdb" if subdir else "")).read_bytes()
    (tmp_path / "cut.lmdb").write_bytes(whole[:-4096])
    with pytest.raises(DataError, match="lmdb is not a complete LMDB"):
        load("cut.lmdb", out="cut")


def test_an_image_whose_id_is_no_number_goes_by_its_file(load, folders, tmp_path):
    records = [{"image": f"COCO_val2014_{n:012}.jpg", "image_id": f"coco_{n}", "caption": "A"} for n in IDS]
    (tmp_path / "captions.json").write_text(json.dumps(records))
    assert load("bu").features(2).pooled.tolist() == [33] * 3


@pytest.mark.parametrize("names", [["bu"], ["bu_att"], ["."], ["bu_fc", "bu_att"]])
def test_array_folders_are_found_by_any_of_their_names(load, folders, names):
    features = load(*names).features(1)
    np.testing.assert_array_equal(features.regions, regions_of(22).astype(np.float16))
    assert features.pooled.tolist() == [22] * 3 and features.boxes is None


def test_boxes_in_pixels_are_scaled_by_the_image(load, folders, tmp_path):
    Image.new("RGB", (100, 50)).save(tmp_path / "1.png")
    np.testing.assert_allclose(load("bu", images=tmp_path).features(1).boxes[0], [0.1, 0.2, 0.5, 0.8])


def test_grids_are_read_row_major_in_either_layout(load, tmp_path):
    grid = np.arange(2 * 3 * 8, dtype=np.float32).reshape(2, 3, 8)
    (tmp_path / "grids").mkdir()
    for image_id, array in zip(
        IDS, [grid, grid[None], grid.transpose(2, 0, 1), np.asfortranarray(grid)], strict=True
    ):
        np.savez(tmp_path / f"grids/{image_id}.npz", z=array)
    dataset = load("grids")
    for index in range(4):
        np.testing.assert_array_equal(dataset.features(index).regions, grid.reshape(6, 8))
    np.testing.assert_allclose(dataset.features(0).boxes[1], [1 / 3, 0, 2 / 3, 0.5])


def test_bad_arrays_are_reported_together_and_never_unpickled(load, folders, tmp_path):
    np.savez(tmp_path / "bu_att/11.npz", feat=np.array([{"a": 1}], dtype=object))
    with (tmp_path / "bu_fc/22.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
        )
    (tmp_path / "bu_att/33.npz").write_bytes(b"PK cut short")
    (tmp_path / "bu_att/44.npz").unlink()
    with pytest.raises(
        DataError, match=r"(?s)4 problems.*44.npz.*never unpickled.*past the limit.*33.npz: not"
    ):
        load("bu")


def test_a_file_of_another_kind_is_refused(load):
    with pytest.raises(DataError, match="not a bottom-up TSV"):
        load("captions.json")
    with pytest.raises(DataError, match="no such file"):
        load("absent")
