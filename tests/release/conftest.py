"""Each test runs in a fresh copy of what a release left, which its module names as ARCHIVE."""

import json
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

MADE_IN = "/tmp/guidecap-release"


@pytest.fixture(scope="module")
def unpacked(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(Path(__file__).with_name(request.module.ARCHIVE)) as archive:
        archive.extractall(folder, filter="data")
    for path in folder.rglob("*"):  # As though the release had run here.
        if path.name in ("run.json", "config.yaml", "manifest.json") or path.parent.name == "outputs":
            path.write_text(path.read_text().replace(MADE_IN, str(folder / "in-use")))
    return folder


@pytest.fixture(autouse=True)
def commands(unpacked, monkeypatch):
    """Moves into a fresh copy of what the release left, and gives the commands that made it."""
    folder = unpacked / "in-use"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(unpacked, folder, ignore=shutil.ignore_patterns(folder.name))
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield json.loads(Path("commands.json").read_text())
    for name in ("focused", "rewards", "distilled"):
        sys.modules.pop(name, None)


@pytest.fixture
def succeed(guidecap):
    def run(*arguments):
        outcome = guidecap(*arguments)
        assert outcome.code == 0, outcome.err
        return outcome.out

    return run
