import json
from collections import Counter

import pytest

from datamodules.captions.reading import read_captions
from datamodules.captions.selection import select_images
from datamodules.errors import DataError


def select(*files, lists=None, random_split=False, seed=0, limit=None):
    bad_rows = []
    images = read_captions(files, bad_rows=bad_rows)
    chosen, problems = select_images(images, files[0], lists or {}, random_split, seed, limit)
    return chosen, bad_rows + problems


def splits_of(*files, **options):
    return {image.id: image.split for image in select(*files, **options)[0]}


@pytest.fixture
def write(tmp_path):
    def write(name, *lines):
        (tmp_path / name).write_text("\n".join(lines))
        return tmp_path / name

    return write


@pytest.fixture
def coco_files(write):
    def coco(part, ids):
        images = [{"id": number, "file_name": f"COCO_{part}_{number:012}.jpg"} for number in ids]
        annotations = [{"image_id": number, "caption": "A cat."} for number in ids]
        return write(f"captions_{part}.json", json.dumps({"images": images, "annotations": annotations}))

    return coco("train2014", [1, 2]), coco("val2014", [3, 4, 5])


def test_coco_splits_come_from_the_file_names(coco_files):
    assert splits_of(*coco_files) == {1: "train", 2: "train", 3: "val", 4: "val", 5: "val"}


def test_coco_files_and_two_lists_give_the_karpathy_split(coco_files, write):
    lists = {
        "val": write("v.txt", "image_id", "3"),
        "test": write("t.txt", "val2014/COCO_val2014_000000000005.jpg"),
    }
    assert splits_of(*coco_files, lists=lists) == {1: "train", 2: "train", 3: "val", 4: "restval", 5: "test"}
    assert splits_of(*coco_files, lists=lists, limit=1) == {1: "train", 3: "val", 5: "test"}


def test_wrong_list_entries_are_reported_together(coco_files, write):
    with pytest.raises(DataError, match=r"(?s)v.txt, line 2: 9 is not in.*t.txt, line 1: 3 is also in"):
        select(*coco_files, lists={"val": write("v.txt", "3", "9"), "test": write("t.txt", "3")})


def test_a_list_may_come_from_a_spreadsheet_but_not_be_empty(coco_files, write):
    exported = write("v.csv", "sep=;", "My list", "", "Image ID", "3.0", '"4"')
    assert list(splits_of(*coco_files, lists={"val": exported}).values())[2:] == ["val", "val", "restval"]
    with pytest.raises(DataError, match="names no images"):
        select(*coco_files, lists={"val": write("v.csv", "image_id")})


def test_images_with_no_captions_are_for_testing(write):
    path = write("image_info.json", json.dumps({"images": [{"id": 7, "file_name": "7.jpg"}]}))
    assert splits_of(path) == {7: "test"}


def test_lists_beside_a_token_file_are_found(write):
    tokens = write(
        "Flickr8k.token.txt", *(f"{name}#0\tA dog" for name in ("a.jpg", "b.jpg", "c.jpg", "a.jpg.1"))
    )
    for part, name in (("train", "a.jpg"), ("dev", "b.jpg"), ("test", "c.jpg")):
        write(f"Flickr_8k.{part}Images.txt", name)
    assert splits_of(tokens) == {"a.jpg": "train", "b.jpg": "val", "c.jpg": "test"}


def test_a_drawn_split_depends_on_the_seed_and_not_on_the_order(write, caplog):
    caplog.set_level("INFO", "datamodules")
    rows = [f"{number}.jpg,A dog" for number in range(50)]
    forward, backward = write("f.csv", "image,caption", *rows), write("b.csv", "image,caption", *rows[::-1])
    assert splits_of(forward) == splits_of(backward) != splits_of(forward, seed=1)
    assert Counter(splits_of(forward).values()) == {"train": 40, "val": 5, "test": 5}
    assert "random split with seed 0" in caplog.text


def test_a_blank_split_among_given_ones_is_refused(write):
    with pytest.raises(DataError, match=r"line 3: b\.jpg"):
        select(write("c.csv", "image,caption,split", "a.jpg,x,train", "b.jpg,y,"))


def test_captions_that_cannot_train_are_named(write, caplog):
    rows = ["a.jpg,train,A dog", "a.jpg,train,...", "b.jpg,train,?", f"c.jpg,val,{'x' * 10_001}"]
    images, problems = select(write("c.csv", "image,split,caption", *rows))
    assert [image.captions for image in images] == [("A dog",)]
    assert "line 4: b.jpg has no caption" in problems[0] and "over 10,000 characters" in problems[1]
    assert "'...'" in caplog.text


def test_flagged_captions_are_left_out_with_a_note(write, caplog):
    caplog.set_level("INFO", "datamodules")
    flags = [(1, {}), (1, {"is_rejected": True}), (2, {"is_precanned": True}), (3, {"is_rejected": False})]
    annotations = [{"image_id": number, "caption": "A cat", **flag} for number, flag in flags]
    images, problems = select(write("val.json", json.dumps({"annotations": annotations})))
    assert [(image.id, len(image.captions)) for image in images] == [(1, 1), (3, 1)] and not problems
    assert "2 captions marked is_precanned or is_rejected, and 1 image" in caplog.text


def test_real_flickr8k_has_its_official_splits(real_data):
    splits = splits_of(real_data / "flickr8k/Flickr8k.token.txt")
    assert Counter(splits.values()) == {"train": 6000, "val": 1000, "test": 1000}
