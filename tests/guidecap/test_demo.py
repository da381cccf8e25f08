import shlex
import signal

import pytest
from PIL import Image

from datamodules.dataset import Dataset
from guidecap.commands import demo
from lightning_modules.base import CaptioningModule
from tests.stand_ins import public_datasets, weightless_backbones


@pytest.mark.slow
def test_the_demo_ends_with_a_report_and_can_be_given_again(guidecap, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "SCENES", {"train": 16, "val": 4, "test": 6})
    monkeypatch.setenv("WANDB_MODE", "disabled")
    out = tmp_path / "my demo"

    done = guidecap("demo", "--out", out)

    assert done.code == 0, done.err
    page = (out / "report.html").read_text(encoding="utf-8")
    assert page.count("data:image/webp") == 6 and all(method in page for method in demo.METHODS)
    assert f"Open {out / 'report.html'}" in done.out
    again = guidecap("demo", "--out", out)
    assert again.out == done.out and again.err.count("nothing to do") == len(demo.METHODS)


@pytest.mark.slow
def test_the_photo_demo_resumes_and_prints_a_command_that_captions(
    guidecap, scenes_data, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")
    weightless_backbones(monkeypatch)
    command = ("demo", "--photos", "--out", "my demo")

    with public_datasets(scenes_data.parent, monkeypatch), monkeypatch.context() as ctrl_c:
        ctrl_c.setattr(CaptioningModule, "on_train_start", lambda _: signal.raise_signal(signal.SIGINT))
        stopped = guidecap(*command)
    assert stopped.code == 130 and "guidecap caption" not in stopped.out
    assert "GET /Flickr8k_text.zip" in stopped.err and "caption_datasets" not in stopped.err

    done = guidecap(*command)  # With the server gone.
    assert done.code == 0, done.err
    assert "already prepared" in done.err and "resuming from step" in done.err
    extractor = Dataset("my demo/photos").manifest.extractor
    assert (extractor["grid"], extractor["bf16"]) == (4, True) and extractor["backbone"] in demo.BACKBONE
    Image.open(scenes_data.parent / "images/test-0060.png").save("photo.jpg")
    said = guidecap(*shlex.split(done.out.splitlines()[-1])[1:])
    assert said.code == 0 and said.out.split("\t")[1].strip()
    assert "nothing to do" in guidecap(*command).err


def test_the_demo_leaves_a_folder_of_other_files_alone(guidecap, tmp_path):
    (tmp_path / "notes.txt").touch()
    done = guidecap("demo", "--out", tmp_path)
    assert done.code == 1 and "already holds other files" in done.err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
