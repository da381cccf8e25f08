import functools
import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from caption_metrics.cache import cache_folder
from guidecap import cli

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # The tests run in parallel processes.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """The tests neither read nor fill the user's cache, but they use SPICE's jars if those are in it."""
    os.environ.setdefault("GUIDECAP_SPICE", str(cache_folder("spice")))
    os.environ["GUIDECAP_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("GUIDECAP_TEST_DATA")
    if not folder:
        pytest.skip("GUIDECAP_TEST_DATA does not name a folder of real data")
    return Path(folder)


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def guidecap(capfd):
    """Runs a command line in this process, which saves importing torch again."""

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            cli.main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        code = stop.value.code
        return Outcome(1, out, err + code) if isinstance(code, str) else Outcome(code or 0, out, err)

    yield run
    for package in cli.PACKAGES:  # Give the log back to caplog.
        log = logging.getLogger(package)
        log.handlers, log.propagate = [], True


@pytest.fixture(scope="session")
def installed():
    """Runs the installed command in a process of its own."""

    def run(*arguments, **options):
        command = [Path(sys.executable).with_name("guidecap"), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
        return Outcome(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture(scope="session")
def scenes_data(tmp_path_factory):
    """A real dataset of 48 training, 10 validation and 10 test scenes. Its images are in ../images."""
    from datamodules.preparation.pipeline import prepare
    from guidecap.scenes import draw_scenes

    folder = tmp_path_factory.mktemp("scenes")
    captions = draw_scenes(folder, train=48, val=10, test=10)
    prepare(folder / "data", captions=[captions], images=folder / "images", backbone="pixels", grid=2)
    return folder / "data"


@pytest.fixture(scope="session")
def quick(scenes_data):
    """Settings under which any preset takes three steps in each stage."""
    widths = ["model.hidden=16", "model.embedding=12", "model.attention=8", "hsg.embedding=8"]
    return [f"data={scenes_data}", "size=tiny", "trainer.max_epochs=1", "wandb.mode=disabled", *widths]


@pytest.fixture(scope="session")
def trained(quick, tmp_path_factory):
    """Gives the folder of a finished run, made once for each set of arguments. Copy it before changing it."""
    from guidecap.config.recipes import resolve
    from guidecap.training.experiment import train

    @functools.cache
    def run(preset, *settings):
        out = tmp_path_factory.mktemp("run") / preset
        return train(resolve(preset, [*quick, f"out={out}", *settings])).path

    return run


def pytest_collection_modifyitems(items):
    # The demo is the longest test, and would otherwise run last and alone.
    items.sort(key=lambda item: item.path.name != "test_installing.py")
