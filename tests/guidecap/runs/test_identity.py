import importlib
import shutil
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from caption_metrics.overlap import Cider
from datamodules.dataset import Dataset
from datamodules.features.pixels import PixelExtractor
from datamodules.features.record import Features
from datamodules.preparation.pipeline import prepare
from guidecap.config.recipes import resolve
from guidecap.runs.folder import RunFolder
from guidecap.runs.identity import code_digest, dataset_digest, weights_digest
from guidecap.runs.ingredients import current_digests
from guidecap.training.experiment import train

FILES = {
    "id_method.py": "from id_parts.base import Base\n\nclass Mine(Base):\n    pass\n",
    "id_parts/__init__.py": "",
    "id_parts/base.py": "from lightning_modules.fc import Fc\nfrom . import sizes\n\n"
    "class Base(Fc):\n    def later(self):\n        import id_lazy, id_absent\n",
    "id_parts/sizes.py": "WIDTH = 1\n",
    "id_lazy.py": "SCALE = 1\n",
    "id_unrelated.py": "",
}


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Writes a user's method, and gives a way to add a line to one of its files, as between two commands."""

    def add(name, line):
        Path(name).parent.mkdir(exist_ok=True)
        with Path(name).open("a") as file:
            file.write(line)
        for module in [module for module in sys.modules if module.startswith("id_")]:
            del sys.modules[module]
        importlib.invalidate_caches()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    for name, text in FILES.items():
        add(name, text)
    yield add
    add(tmp_path / "id_unrelated.py", "")


def prepared(scenes_data, out, images):
    prepare(out, captions=[scenes_data.parent / "captions.json"], images=images, backbone="pixels", grid=2)
    return Dataset(out)


def test_a_dataset_is_known_by_its_pictures(scenes_data, tmp_path):
    images = shutil.copytree(scenes_data.parent / "images", tmp_path / "images")
    real = dataset_digest(Dataset(scenes_data))
    assert dataset_digest(prepared(scenes_data, tmp_path / "moved", images)) == real
    Image.new("RGB", (96, 96)).save(images / "train-0007.png")
    assert dataset_digest(prepared(scenes_data, tmp_path / "black", images)) != real


def test_a_cpu_that_rounds_differently_makes_the_same_dataset(scenes_data, tmp_path, monkeypatch):
    encode = PixelExtractor.encode

    def rounding_up(self, pictures):
        return [Features.checked(f.regions * 1.001, f.pooled, f.boxes) for f in encode(self, pictures)]

    monkeypatch.setattr(PixelExtractor, "encode", rounding_up)
    ours, theirs = Dataset(scenes_data), prepared(scenes_data, tmp_path / "d", scenes_data.parent / "images")
    assert ours.manifest.fingerprint != theirs.manifest.fingerprint
    assert dataset_digest(ours) == dataset_digest(theirs)


def test_weights_are_known_by_their_values():
    weights = {"a": torch.ones(2, 3).T, "b": torch.tensor(True), "c": torch.ones(2, dtype=torch.bfloat16)}
    assert weights_digest(weights) == weights_digest(dict(reversed(weights.items())))
    assert weights_digest(weights) != weights_digest(weights | {"b": torch.tensor(False)})


@pytest.mark.parametrize("name", ["id_method.py", "id_parts/base.py", "id_parts/sizes.py", "id_lazy.py"])
def test_code_is_known_by_all_of_the_users_files_behind_it(edit, name):
    before = code_digest("id_method:Mine")
    edit(name, "\n# A comment\n")
    edit("id_unrelated.py", "OTHER = 2\n")
    assert code_digest("id_method:Mine") == before
    edit(name, "CHANGED = 2\n")
    assert code_digest("id_method:Mine") not in (None, before)


def test_guidecap_and_its_libraries_are_not_the_users_code():
    for code in ("fc", "lightning_modules.fc:Fc", "torch.optim:RAdam", Cider()):
        assert code_digest(code) is None


def test_code_with_no_file_is_the_same_only_as_itself():
    first, second = (type("Mine", (Cider,), {"__module__": "a notebook"}) for _ in range(2))
    assert code_digest(first) == code_digest(first()) != code_digest(second)


def test_a_run_records_its_data_its_source_and_each_version_of_its_code(edit, quick, trained, scenes_data):
    settings = [*quick, "method=id_method:Mine", f"init={trained('fc')}", "out=run"]
    first = current_digests(resolve("fc", settings))
    train(resolve("fc", [*settings, "until=cross_entropy"]))
    assert RunFolder("run").record().digests == first | {"data": dataset_digest(Dataset(scenes_data))}
    assert first.keys() == {"method", "init"}
    edit("id_parts/sizes.py", "WIDTH = 2\n")
    train(resolve("fc", settings))
    assert RunFolder("run").record().digests["method"] == f"{first['method']}+{code_digest('id_method:Mine')}"


def test_saved_captions_are_not_used_once_the_method_is_edited(edit, guidecap, quick):
    def captions():
        assert (
            guidecap("evaluate", "run", "--metrics", "cider", "--sample", "--predictions", "out.json").code
            == 0
        )
        return Path("out.json").read_text()

    assert guidecap("train", "fc", *quick, "method=id_method:Mine", "out=run").code == 0
    first = captions()
    assert captions() == first and len(list(Path("run/evaluations").iterdir())) == 1
    edit(
        "id_parts/base.py",
        "\n    def preprocess(self, images, _=None):\n"
        "        return images._replace(pooled=-99 * images.pooled.float())\n",
    )
    assert captions() != first
    assert "The code of method has been edited" in guidecap("train", "run").err
