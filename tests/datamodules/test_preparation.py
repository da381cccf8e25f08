import resource
import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.features.extractors import load_extractor
from datamodules.features.pixels import PixelExtractor
from datamodules.images.pictures import open_image
from datamodules.io import progress
from datamodules.preparation.summary import verify
from datamodules.store.shards import Shard, parse_shard

RUN = """
import os, signal, sys
from datamodules.features.pixels import PixelExtractor
from datamodules.store import writer
from guidecap.cli import main

writer.BYTES_PER_COMMIT = 0
encode, calls = PixelExtractor.encode, []
def encode_or_die(self, pictures):
    calls.append(1)
    if len(calls) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
    return encode(self, pictures)
PixelExtractor.encode = encode_or_die
main(sys.argv[2:])
"""


@pytest.fixture
def encoded(monkeypatch):
    """Counts the pictures that go through the extractor, without the blank one that tries its options."""
    pictures, encode = [], PixelExtractor.encode

    def counting(self, batch):
        pictures.extend(picture for picture in batch if picture.any())
        return encode(self, batch)

    monkeypatch.setattr(PixelExtractor, "encode", counting)
    return pictures


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_each_image_gets_its_own_captions_and_features(album):
    extractor = load_extractor(album.prepare().extractor)
    dataset = Dataset(album.folder / "data")
    assert [len(dataset.indices(split)) for split in ("train", "val", "test")] == [32, 4, 4]
    assert (dataset.images[3].captions, dataset.images[3].tokenised) == (("A red blur.",), ("a red blur",))
    for index, fresh in enumerate(
        extractor.extract([open_image(album.images / i.file) for i in dataset.images])
    ):
        assert dataset.features(index).to_bytes() == fresh.to_bytes()


def test_the_same_command_does_nothing_and_another_is_refused(album):
    manifest = album.prepare()
    before = snapshot(album.folder / "data")
    moved = album.images.rename(album.folder / "moved")
    assert album.prepare(images=moved) == manifest
    with pytest.raises(DataError, match="--grid was not given, now 2"):
        album.prepare(images=moved, grid=2)
    with pytest.raises(DataError, match="captions or splits differ"):
        album.prepare(images=moved, seed=1)
    open_image(moved / "p0.png").resize((5, 5)).save(moved / "p0.png")
    with pytest.raises(DataError, match="image or feature files differ"):
        album.prepare(images=moved)
    assert snapshot(album.folder / "data") == before


def test_a_folder_of_other_files_is_left_alone(album):
    with pytest.raises(DataError, match="holds other files"):
        album.prepare("images")
    for name in ("manifest.json", "images.json", "features/train-0-of-4/a", "features/1-of-2"):
        (album.folder / "mine" / name).parent.mkdir(exist_ok=True, parents=True)
        (album.folder / "mine" / name).write_text("[]")
    with pytest.raises(DataError, match="holds other files"):
        album.prepare("mine")


@pytest.mark.parametrize(("named", "is_found"), [("train", True), ("Train-Images", True), ("test", False)])
def test_a_folder_may_be_spelt_otherwise_than_in_the_captions(album, named, is_found):
    album.images.rename(album.folder / "train_images")
    album.captions.write_text(f"image,caption\n{named}/p1.png,A blur")
    with nullcontext() if is_found else pytest.raises(DataError, match="If it is train_images/p1"):
        album.prepare(images=album.folder)
        assert Dataset(album.folder / "data").images[0].file == "train_images/p1.png"


def test_missing_and_broken_images_are_reported_together(album):
    (album.images / "p1.png").unlink()
    (album.images / "p2.png").write_text("<html>")
    (album.images / "p3.png").write_bytes((album.images / "p3.png").read_bytes()[:200])
    with pytest.raises(
        DataError, match=r"(?s)3 problems.*line 3: p1.png.*line 4: .*p2.png.*line 5: .*p3.png"
    ):
        album.prepare()
    assert not (album.folder / "data").exists()
    assert album.prepare(skip_bad=True).skipped == 3
    assert [image.file for image in Dataset(album.folder / "data").images[:2]] == ["p0.png", "p4.png"]
    assert len((album.folder / "data/skipped.txt").read_text().splitlines()) == 3


def test_a_split_that_skipping_empties_is_said_aloud(album, caplog):
    album.captions.write_text("image,split,caption\np0.png,train,a\np1.png,val,b\ngone.png,test,c")
    assert album.prepare(skip_bad=True).splits == {"train": 1, "val": 1}
    assert "Skipping left no test images" in caplog.text


def test_work_is_kept_while_an_image_and_a_caption_are_mended(album, encoded):
    whole = (album.images / "p39.png").read_bytes()
    (album.images / "p39.png").write_bytes(whole[:200])
    with pytest.raises(DataError, match="line 41"):
        album.prepare()
    with pytest.raises(DataError, match="--grid"):
        album.prepare(grid=2)
    (album.images / "p39.png").write_bytes(whole)
    album.captions.write_text(album.captions.read_text().replace("blur", "smudge"))
    encoded.clear()
    fingerprint = album.prepare().fingerprint
    assert len(encoded) == 8  # The last batch
    assert fingerprint == album.prepare("fresh").fingerprint


def test_resumes_after_kill_with_nothing_lost_or_repeated(album, encoded):
    killed = subprocess.run([sys.executable, "-c", RUN, "4", *album.arguments()], capture_output=True)
    assert killed.returncode == -signal.SIGKILL
    with pytest.raises(DataError, match="unfinished"):
        Dataset(album.folder / "data")
    fingerprint = album.prepare().fingerprint
    assert len(encoded) == 8
    assert fingerprint == album.prepare("fresh").fingerprint
    verify(Dataset(album.folder / "data"))


def test_the_time_left_after_a_resume_goes_by_the_new_pictures(album, encoded, monkeypatch, capsys):
    subprocess.run([sys.executable, "-c", RUN, "4", *album.arguments()], capture_output=True)
    a_minute_a_picture = SimpleNamespace(monotonic=lambda: 60.0 * len(encoded))
    monkeypatch.setattr(progress, "time", a_minute_a_picture)
    album.prepare()
    # The last eight are encoded together, so the first of them took eight minutes, and seven remain.
    assert "Features: 33/40, 0:56:00 left" in capsys.readouterr().err


@pytest.mark.parametrize("room", [6_000, 250_000])
def test_resumes_after_running_out_of_room(album, room):
    stopped = subprocess.run(
        [sys.executable, "-c", RUN, "0", *album.arguments()],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert (
        stopped.returncode == 1 and "free some space" in stopped.stderr and "Traceback" not in stopped.stderr
    )
    assert album.prepare().fingerprint == album.prepare("fresh").fingerprint
    verify(Dataset(album.folder / "data"))


def test_the_last_shard_finishes_the_dataset(album):
    assert [album.prepare(shard=f"{number}/4") for number in (4, 2, 2, 3)] == [None] * 4
    with pytest.raises(DataError, match="3 of 4 shards"):
        Dataset(album.folder / "data")
    with pytest.raises(DataError, match="started with 4 shards"):
        album.prepare(shard="1/2")
    shutil.copytree(album.folder / "data", album.folder / "rest")
    whole = album.prepare("whole").fingerprint
    assert album.prepare(shard="1/4").fingerprint == album.prepare("rest").fingerprint == whole
    sharded, plain = Dataset(album.folder / "data"), Dataset(album.folder / "whole")
    assert all(np.array_equal(sharded.features(at).regions, plain.features(at).regions) for at in range(40))


def test_shards_run_at_the_same_time(album):
    command = [sys.executable, "-c", RUN, "0", *album.arguments(), "--shard"]
    tasks = [subprocess.Popen([*command, f"{number}/3"]) for number in range(3)]
    assert [task.wait() for task in tasks] == [0, 0, 0]
    assert Dataset(album.folder / "data").manifest.fingerprint == album.prepare("whole").fingerprint


def test_a_shard_is_taken_from_the_job_array(monkeypatch):
    monkeypatch.delenv("SLURM_ARRAY_TASK_ID", raising=False)
    for text in ("auto", "5/4", "1/0", "2", "1/999"):
        with pytest.raises(DataError, match="--shard"):
            parse_shard(text)
    for key, value in {"ID": "14", "MIN": "10", "COUNT": "4", "STEP": "2"}.items():
        monkeypatch.setenv(f"SLURM_ARRAY_TASK_{key}", value)
    assert parse_shard("auto") == Shard(2, 4)


def as_bitmaps(album):
    """Files whose size does not depend on what they show."""
    for path in album.images.iterdir():
        open_image(path).save(path, "BMP")


def blacken(path):
    size = path.stat().st_size
    Image.new("RGB", (16, 12)).save(path, "BMP")
    assert path.stat().st_size == size


def test_another_picture_of_the_same_name_and_size_is_noticed(album):
    as_bitmaps(album)
    album.prepare("finished")
    for name in ("resumed", "sharded"):
        album.prepare(name, shard="0/2")
    blacken(album.images / "p3.png")
    with pytest.raises(DataError, match=r"files differ.*\n  p3.png"):
        album.prepare("finished")
    with pytest.raises(DataError, match="changed since shard 0"):
        album.prepare("sharded", shard="1/2")
    assert album.prepare("resumed").fingerprint == album.prepare("fresh").fingerprint
    assert np.array_equal(*(Dataset(album.folder / name).pictures for name in ("resumed", "fresh")))


@pytest.mark.parametrize("seed", range(4))
def test_a_drawn_split_keeps_copies_together(album, seed):
    with album.captions.open("a") as captions:
        for number in range(30):
            name = f"p{number} (1).{'bmp' if number % 2 else 'png'}"
            open_image(album.images / f"p{number}.png").save(album.images / name)
            captions.write(f"\n{name},A blur.")
    manifest = album.prepare(seed=seed)
    splits = [image.split for image in Dataset(album.folder / "data").images]
    assert splits[:30] == splits[40:]
    assert {manifest.splits["val"], manifest.splits["test"]} <= {7, 8}
    assert album.prepare(seed=seed) == manifest


def test_given_splits_are_kept_and_their_copies_counted(album, caplog):
    shutil.copy(album.images / "p0.png", album.images / "p2.png")
    album.captions.write_text("image,split,caption\np0.png,train,a\np1.png,val,b\np2.png,test,c")
    assert album.prepare().splits == {"train": 1, "val": 1, "test": 1}
    assert "1 test image also in train" in caplog.text
