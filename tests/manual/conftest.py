import csv
import json
import shutil
import sys
import tarfile
from fnmatch import fnmatch
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from guidecap.commands import demo
from guidecap.config import recipes
from guidecap.config.keys import build_config
from guidecap.studies import running
from tests.stand_ins import public_datasets, weightless_backbones

MOST = {"*.epochs": 1, "*.batch_size": 48, "*.hidden": 16, "*.embedding": 12, "model.attention": 8}


@pytest.fixture
def readers_folder(guidecap, scenes_data, tmp_path, monkeypatch):
    """The reader's own files. There is no Java, every run is small, and the network is a stand-in."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    _save_inputs(scenes_data.parent)

    Path("bin").mkdir()
    Path("bin/sbatch").write_text("#!/bin/sh\necho 1\n")
    Path("bin/sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("WANDB_MODE", "disabled")

    def in_this_process(arguments, environment):
        outcome = guidecap(*arguments)
        assert outcome.code == 0, outcome.err
        return SimpleNamespace(poll=lambda: 0, returncode=0)

    monkeypatch.setattr(running, "_start", in_this_process)
    monkeypatch.setattr(recipes, "build_config", lambda values, given: build_config(_small(values), given))
    monkeypatch.setattr(demo, "SCENES", {"train": 16, "val": 4, "test": 4})
    weightless_backbones(monkeypatch)
    with public_datasets(scenes_data.parent, monkeypatch):
        yield
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


def _small(values):
    return values | {
        key: min(value, most)
        for key, value in values.items()
        for name, most in MOST.items()
        # A run without an encoder refuses any change to that stage.
        if fnmatch(key, name) and (values.get("encoder") or key != "end_to_end.epochs")
    }


def _save_inputs(scenes):
    """The same scenes, under each name and in each format that the manual supposes."""
    images = json.loads((scenes / "captions.json").read_text())["images"]
    for name in ("captions.json", "dataset_coco.json"):
        shutil.copy(scenes / "captions.json", name)
    for name in ("images", "photos", "test2014"):
        Path(name).symlink_to(scenes / "images")
    Image.open(scenes / "images" / images[-1]["filename"]).save("photo.jpg")

    with Path("captions.csv").open("w", newline="") as file:
        rows = [(image["filename"], each["raw"]) for image in images for each in image["sentences"]]
        csv.writer(file).writerows([("image", "caption"), *rows])
    with Path("edited.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "caption", "weight"), *((*row, 2) for row in rows)])
    Path("bottom-up").mkdir()
    for image in images:
        np.save(f"bottom-up/{image['imgid']}.npy", np.random.default_rng(image["imgid"]).random((3, 6)))

    for name, own in (("a", images[:4]), ("b", images[4:8])):  # Each numbers its pictures from 0.
        Path(name, "photos").mkdir(parents=True)
        captions = {f"{at}.png": [image["sentences"][0]["raw"]] for at, image in enumerate(own)}
        Path(f"{name}.json").write_text(json.dumps(captions))
        for file, image in zip(captions, own, strict=True):
            shutil.copy(scenes / "images" / image["filename"], Path(name, "photos", file))
    Path("shards").mkdir()
    with tarfile.open("shards/0.tar", "w") as shard:
        for at, image in enumerate(images[:4]):
            Path("shards/text").write_text(image["sentences"][0]["raw"])
            shard.add(scenes / "images" / image["filename"], f"{at}.png")
            shard.add("shards/text", f"{at}.txt")
    Path("shards/text").unlink()

    test = [image for image in images if image["split"] == "test"]
    listed = [{"id": image["imgid"], "file_name": image["filename"]} for image in test]
    Path("image_info_test2014.json").write_text(json.dumps({"images": listed}))
    for number, name in enumerate(("ours.json", "theirs.json")):
        results = [
            {"image_id": image["imgid"], "caption": image["sentences"][number]["raw"]} for image in test
        ]
        Path(name).write_text(json.dumps(results))
