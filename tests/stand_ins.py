"""In place of what would come over the network: the public datasets, and the backbones' weights."""

import json
import threading
import zipfile
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import timm
import torch

from benchmarks.guides import RandomTower
from datamodules.downloads.catalogue import CATALOGUE
from datamodules.features import extractors, timm_grid
from datamodules.features.pixels import PixelExtractor


def weightless_backbones(monkeypatch):
    """Every backbone gives pixels, once its options and name have been checked. Text towers are random.

    ResNet-18 is a tiny random network instead, which can be trained as an encoder.
    """

    def tiny_resnet(_):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return timm.create_model("test_resnet", num_classes=0)

    def build(description):
        if description["backbone"] == "resnet18.a1_in1k":
            with patch.object(timm_grid, "_load_model", tiny_resnet):
                return timm_grid.TimmExtractor(description)
        if description["kind"] == "timm":
            assert timm.get_pretrained_cfg(description["backbone"], allow_unregistered=False)
        return PixelExtractor(description)

    monkeypatch.setattr(extractors, "_build", build)
    monkeypatch.setattr("lightning_modules.guides.words.TextTower", RandomTower)


@contextmanager
def public_datasets(scenes, monkeypatch):
    """Serves a folder of drawn scenes on loopback as COCO and Flickr8k, and points the catalogue there."""
    with TemporaryDirectory() as folder:
        for name, files in _archives(scenes).items():
            with zipfile.ZipFile(Path(folder, name), "w") as archive:
                for member, content in files.items():
                    archive.writestr(member, content)
        with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
            for name, dataset in CATALOGUE.items():
                archives = tuple(
                    replace(
                        each,
                        url=f"http://127.0.0.1:{server.server_port}/{each.name}",
                        checksum=None,
                        size=None,
                    )
                    for each in dataset.archives
                )
                monkeypatch.setitem(CATALOGUE, name, replace(dataset, archives=archives))
            monkeypatch.setenv("no_proxy", "127.0.0.1")
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()


def _archives(scenes):
    karpathy = (scenes / "captions.json").read_text()
    images = json.loads(karpathy)["images"]

    def names(*splits):
        return [image["filename"] for image in images if image["split"] in splits]

    def pictures(folder, *splits):
        return {f"{folder}/{name}": (scenes / "images" / name).read_bytes() for name in names(*splits)}

    tokens = [
        f"{image['filename']}#{number}\t{sentence['raw']}"
        for image in images
        for number, sentence in enumerate(image["sentences"])
    ]
    return {
        "caption_datasets.zip": {"dataset_coco.json": karpathy, "dataset_flickr8k.json": karpathy},
        "annotations_trainval2014.zip": {},
        "train2014.zip": pictures("train2014", "train"),
        "val2014.zip": pictures("val2014", "val", "test"),
        "Flickr8k_Dataset.zip": pictures("Flicker8k_Dataset", "train", "val", "test"),
        "Flickr8k_text.zip": {
            "Flickr8k.token.txt": "\n".join(tokens),
            "Flickr_8k.trainImages.txt": "\n".join(names("train")),
            "Flickr_8k.devImages.txt": "\n".join(names("val")),
            "Flickr_8k.testImages.txt": "\n".join(names("test")),
        },
    }
