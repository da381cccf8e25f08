import hashlib
import io
import json
import shlex
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from PIL import Image

from caption_metrics.scoring import score_captions
from datamodules.downloads import fetching
from datamodules.downloads.catalogue import CATALOGUE
from datamodules.downloads.unpacking import unpack
from datamodules.errors import DataError

PADDING = np.random.default_rng(0).bytes(300_000)


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name, wanted = self.path[1:], self.headers.get("Range")
        self.server.requests.append((name, wanted))
        if name not in self.server.files:
            return self.send_error(404)
        start = int(wanted[6:-1]) if wanted and self.server.serves_ranges else 0
        body = self.server.files[name][start:]
        self.send_response(206 if start else 200)
        if self.server.tells_lengths:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        dropped = self.server.drop_once == name and not wanted
        self.wfile.write(body[: len(body) // 2] if dropped else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """Serves a small Flickr8k on loopback, and points the catalogue at it."""
    picture = io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(picture, "JPEG")
    record = {"filename": "a.jpg", "imgid": 0, "split": "train", "sentences": [{"raw": "Red."}]}
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
    server.drop_once, server.serves_ranges, server.tells_lengths = None, True, True
    server.files = {
        "caption_datasets.zip": zipped({"dataset_flickr8k.json": json.dumps({"images": [record]})}),
        "Flickr8k_text.zip": zipped({"Flickr8k.token.txt": "a.jpg#0\tRed."}),
        "Flickr8k_Dataset.zip": zipped(
            {"Flicker8k_Dataset/a.jpg": picture.getvalue(), "__MACOSX/x": PADDING}
        ),
    }
    archives = tuple(
        replace(
            archive,
            url=f"{server.url}/{archive.name}",
            checksum=f"sha256:{hashlib.sha256(server.files[archive.name]).hexdigest()}",
            size=archive.size and len(server.files[archive.name]),
        )
        for archive in CATALOGUE["flickr8k"].archives
    )
    monkeypatch.setitem(CATALOGUE, "flickr8k", replace(CATALOGUE["flickr8k"], archives=archives))
    monkeypatch.setattr(fetching, "RETRIES", 1)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_the_printed_command_prepares_the_download(guidecap, server, tmp_path):
    done = guidecap("download", "flickr8k", tmp_path / "my data")
    assert guidecap(*shlex.split(done.out.splitlines()[-1])[1:], "--backbone", "pixels").code == 0
    assert not list(tmp_path.rglob("*.zip")) and not list(tmp_path.rglob("__MACOSX"))
    assert guidecap("download", "flickr8k", tmp_path / "my data").code == 0
    assert len(server.requests) == 3


@pytest.mark.parametrize("serves_ranges", [True, False])
def test_a_dropped_connection_is_resumed(guidecap, server, tmp_path, serves_ranges):
    server.drop_once, server.serves_ranges = "Flickr8k_Dataset.zip", serves_ranges
    assert guidecap("download", "flickr8k", tmp_path).code == 0
    assert server.requests[-1][1].startswith("bytes=")
    assert (tmp_path / "images/Flicker8k_Dataset/a.jpg").exists()


def test_every_archive_is_pinned():
    assert all(archive.checksum for dataset in CATALOGUE.values() for archive in dataset.archives)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<html>Log in</html>", "not a complete zip file"),
        (zipped({"fine": "x", "../../escaped": "x"}), "outside its folder"),
    ],
    ids=["page", "escape"],
)
def test_a_bad_archive_is_not_unpacked(tmp_path, content, message):
    (tmp_path / "a.zip").write_bytes(content)
    with pytest.raises(DataError, match=message):
        unpack(tmp_path / "a.zip", tmp_path / "deep/data")
    assert [path.name for path in tmp_path.rglob("*")] == ["a.zip"]


@pytest.mark.parametrize(
    ("name", "content", "tells_lengths", "message"),
    [
        ("Flickr8k_text.zip", zipped({"other": "x"}), True, "does not have the checksum"),
        ("caption_datasets.zip", b"<html>Log in</html>", True, "it has 19 bytes, and the published file has"),
        ("caption_datasets.zip", zipped({"other": PADDING[:999]}), False, "longer than the published file"),
        ("caption_datasets.zip", zipped({"other": "x"}), False, "does not have the checksum sha256"),
    ],
    ids=["checksum", "size", "too long", "too short"],
)
def test_a_wrong_download_is_not_kept(guidecap, server, tmp_path, name, content, tells_lengths, message):
    right, server.files[name], server.tells_lengths = server.files[name], content, tells_lengths
    done = guidecap("download", "flickr8k", tmp_path / "data")
    assert done.code == 1 and message in done.err
    assert not {"other", name, f"{name}.part"} & {path.name for path in tmp_path.rglob("*")}
    server.files[name] = right
    assert guidecap("download", "flickr8k", tmp_path / "data").code == 0


def test_a_users_own_file_is_not_overwritten(guidecap, server, tmp_path):
    (tmp_path / "text").mkdir()
    (tmp_path / "text/Flickr8k.token.txt").write_text("mine")
    assert "differs from the file in the archive" in guidecap("download", "flickr8k", tmp_path).err
    assert (tmp_path / "text/Flickr8k.token.txt").read_text() == "mine"


def test_a_users_own_archive_is_neither_replaced_nor_removed(guidecap, server, tmp_path):
    own = tmp_path / "archives/Flickr8k_text.zip"
    own.parent.mkdir()
    own.write_text("mine")
    assert "Move it away" in guidecap("download", "flickr8k", tmp_path).err and own.read_text() == "mine"
    own.write_bytes(server.files.pop(own.name))
    assert guidecap("download", "flickr8k", tmp_path).code == 0 and list(tmp_path.rglob("*.zip")) == [own]


def test_a_mirror_replaces_the_addresses(guidecap, server, tmp_path):
    done = guidecap("download", "chair", tmp_path, "--mirror", server.url)
    assert done.code == 1 and "404" in done.err
    assert "36,745,453" in guidecap("download", "coco", tmp_path, "--mirror", server.url).err
    assert [name for name, _ in server.requests] == ["annotations_trainval2014.zip", "caption_datasets.zip"]


def test_chairs_files_are_fetched_and_a_users_own_list_is_kept(guidecap, server, tmp_path, monkeypatch):
    instances = {"images": [{"id": 1}], "categories": [], "annotations": []}
    server.files["annotations_trainval2014.zip"] = zipped(
        {"annotations/instances_val2014.json": json.dumps(instances)}
    )
    server.files["synonyms.txt"] = b"dog, puppy\n"
    archives = tuple(
        replace(each, url=f"{server.url}/{each.name}", checksum=None) for each in CATALOGUE["chair"].archives
    )
    monkeypatch.setitem(CATALOGUE, "chair", replace(CATALOGUE["chair"], archives=archives))
    metrics = shlex.split(guidecap("download", "chair", tmp_path / "my coco").out.splitlines()[-1])[-1]
    assert score_captions({1: "a puppy"}, {1: ["a lawn"]}, metrics).values["CHAIRs"] == 1

    own = tmp_path / "other/annotations/synonyms.txt"
    own.parent.mkdir(parents=True)
    own.write_text("cat\n")
    assert "differs from the downloaded file" in guidecap("download", "chair", tmp_path / "other").err
    assert own.read_text() == "cat\n"
