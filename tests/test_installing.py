"""The package as users get it: from a wheel or a git URL, away from the checkout."""

import json
import random
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from guidecap.commands.demo import METHODS
from guidecap.runs.provenance import VERSION

pytestmark = pytest.mark.slow
CHECKOUT = Path(__file__).parents[1]


def install(source, folder):
    """Gives the `guidecap` command. It borrows the dependencies, but not the link to the checkout."""
    venv.create(folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", source], check=True)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin" / "guidecap"


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_demo_runs_from_a_wheel_and_its_captions_follow_the_pictures(guidecap, tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, CHECKOUT, cwd=tmp_path)
    command = install(next(tmp_path.glob("*.whl")), tmp_path / "environment")
    assert run(command, "--version", cwd=tmp_path) == f"guidecap {VERSION}\n"
    printed = run(command, "demo", cwd=tmp_path)
    demo, captions = tmp_path / "guidecap-demo", tmp_path / "captions.json"
    assert "synthetic" in printed and "METEOR" not in printed and (demo / "report.html").is_file()
    cider = ("--metrics=cider", "--json")
    for method in METHODS:
        assert method in printed
        own = json.loads(guidecap("evaluate", demo / method, "--predictions", captions, *cider).out)
        results = json.loads(captions.read_text())
        texts = random.Random(0).sample([result["caption"] for result in results], len(results))
        (mixed := tmp_path / "mixed.json").write_text(
            json.dumps([row | {"caption": text} for row, text in zip(results, texts, strict=True)])
        )
        shuffled = guidecap("score", mixed, "--references", *(demo / "scenes").glob("*.json"), *cider)
        assert own["CIDEr"] > 3 * json.loads(shuffled.out)["CIDEr"]


def test_a_git_url_installs_every_file_and_a_command_that_trains(quick, tmp_path):
    """pip builds a wheel from the URL, so the demo, which the test above runs from one, is not run again."""
    if not (CHECKOUT / ".git").exists():
        pytest.skip("This is not a git checkout")
    command = install(f"git+{CHECKOUT.as_uri()}", tmp_path / "environment")
    [packages] = tmp_path.glob("environment/lib/*/site-packages")
    folders = [path.name for path in packages.iterdir() if (path / "__init__.py").exists()]
    committed = run("git", "ls-tree", "-r", "--name-only", "HEAD", *folders, cwd=CHECKOUT).splitlines()
    assert len(folders) == 5 and all((packages / name).is_file() for name in committed)
    recipes = run("git", "ls-tree", "-r", "--name-only", "HEAD", "experiments", cwd=CHECKOUT).splitlines()
    assert recipes and all((packages / "guidecap" / name).is_file() for name in recipes)
    (tmp_path / "experiments").mkdir()
    (tmp_path / "experiments" / "__init__.py").write_text(
        "raise RuntimeError('A folder of the user hid ours.')"
    )
    run(command, "train", "fc", *quick, "out=run", cwd=tmp_path)
    assert (tmp_path / "run" / "self_critical" / "summary.json").is_file()
