"""What release 0.1.0 stored, printed and documented still works. `make_fixtures.py` made the fixtures.

Only the command line and documented names are used here, so that a redesign has no reason to edit this file.
"""

import json
import runpy
import shutil
from pathlib import Path

import pytest
import torch

import guidecap as package
from lightning_modules.updown import UpDownHsg
from tests.release.stored import assert_still_says, checkpoints, logged, rows

HERE = Path(__file__).parent
GOLDEN = json.loads((HERE / "golden.json").read_text())
GOLDEN_SETTINGS = [*GOLDEN.pop("settings"), "ltg.start=random"]  # With the upgrade steps of CHANGELOG.md
ARCHIVE = "0.1.0.tar.xz"


@pytest.mark.parametrize("run", ["ltg", "hsg", "borrower"])
def test_a_finished_run_stays_finished(succeed, commands, run):
    before = checkpoints(f"runs/{run}")
    succeed("train", *commands["train"][run], f"out=runs/{run}")
    succeed("train", f"runs/{run}/config.yaml")
    assert checkpoints(f"runs/{run}") == before


@pytest.mark.parametrize("run", ["ltg", "hsg"])
def test_a_run_stopped_within_an_epoch_ends_as_the_releases_whole_run_did(succeed, commands, run):
    whole, stopped = Path(f"runs/{run}"), Path(f"runs/{run}-stopped")
    earlier = logged(stopped, "train/images_per_second")[:-1]
    assert not (stopped / "cross_entropy/summary.json").exists()
    succeed("train", *commands["train"][run], f"out={stopped}")
    for name in checkpoints(whole):
        now, then = (
            torch.load(folder / name, weights_only=True)["state_dict"] for folder in (stopped, whole)
        )
        torch.testing.assert_close(
            now, then, rtol=1e-3, atol=1e-3, msg=lambda text, name=name: f"{name}: {text}"
        )
    assert logged(stopped, "val/loss") == pytest.approx(logged(whole, "val/loss"), rel=1e-4)
    # Training again from the start would end with those weights too, but not with these timings.
    assert logged(stopped, "train/images_per_second")[: len(earlier)] == earlier


def test_a_new_run_borrows_the_releases_teacher(succeed, commands):
    succeed("train", *commands["train"]["borrower"], "out=runs/new", "until=cross_entropy")
    now, then = (logged(f"runs/{run}", "val/loss", "cross_entropy") for run in ("new", "borrower"))
    assert now == pytest.approx(then, rel=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "evaluate-ltg",
        "evaluate-hsg",
        "evaluate-borrower",
        "score",
        "compare",
        "info-data",
        "info-run",
        "caption",
    ],
)
def test_a_command_prints_the_json_that_it_did(succeed, commands, name):
    saved = {path: path.read_bytes() for path in Path("runs").glob("*/evaluations/*/predictions.json")}
    predictions = json.loads(Path("predictions.json").read_text())
    now = json.loads(succeed(*commands["printed"][name], "--json"))
    assert_still_says(now, json.loads(Path(f"outputs/{name}.json").read_text()))
    assert json.loads(Path("predictions.json").read_text()) == predictions
    assert saved and all(path.read_bytes() == content for path, content in saved.items())


def test_a_module_loads_from_the_releases_checkpoint_alone():
    path = "runs/hsg/self_critical/best.ckpt"
    module = UpDownHsg.load_from_checkpoint(path)
    torch.testing.assert_close(dict(module.state_dict()), dict(torch.load(path)["state_dict"]))
    assert module.hparams.model and module.origin.words


def test_the_dataset_is_whole(succeed):
    assert json.loads(succeed("info", "data", "--verify", "--json"))["images"]["train"] == 48


@pytest.mark.parametrize("flags", [[], ["--tables-only"]])
def test_a_result_record_stands_in_for_its_run(succeed, commands, flags):
    table = rows("study/study.csv")
    for path in Path("study").glob("study.*"):
        path.unlink()
    succeed(*commands["study"], *flags)
    assert rows("study/study.csv") == table
    assert not list(Path("study").rglob("*.ckpt"))


@pytest.mark.parametrize("preset", sorted({key.split()[0] for key in GOLDEN}))
def test_each_stage_has_the_releases_seeded_losses(succeed, preset):
    succeed("train", preset, *GOLDEN_SETTINGS, "out=golden")
    for key, losses in GOLDEN.items():
        if key.startswith(f"{preset} "):
            _, stage, name = key.split()
            assert logged("golden", name, stage) == pytest.approx(losses, rel=1e-4, abs=1e-4), key


@pytest.fixture
def examples():
    """The files that the release's manual has its reader write, and the paths that they name."""
    shutil.copytree("examples", ".", dirs_exist_ok=True)
    for name, target in {"DATA": "data", "runs/fc-hsg": "runs/hsg", "runs/updown-hsg": "runs/hsg"}.items():
        Path(name).symlink_to(Path(target).resolve())
    shutil.copytree("DATA", "data/mine", ignore=shutil.ignore_patterns("mine"))
    shutil.copy("images/test-0060.png", "photo.jpg")
    return lambda name: runpy.run_path(name, {"guidecap": package})


def test_the_manuals_method_and_reward_train(succeed, examples):
    brief = ["data=DATA", "size=tiny", "trainer.max_epochs=1", "wandb.mode=disabled"]
    succeed("train", "focused.yaml", *brief, "out=RUN")
    assert "CIDEr" in succeed("evaluate", "RUN", "--metrics", "cider")
    assert logged("RUN", "train/spread")[0] > 1
    succeed("train", "fc", *brief, "out=SHORT", "self_critical.reward=rewards:short_cider")
    assert logged("SHORT", "train/sample_reward")[0] < 0  # Which CIDEr alone never is.


@pytest.mark.filterwarnings("ignore::pytorch_lightning.utilities.warnings.PossibleUserWarning")
def test_the_manuals_own_trainer_trains_every_stage(examples):
    module = examples("own_trainer.py")["module"]
    assert module.trainer.callback_metrics["train/state_policy"].isfinite()
    assert module.monitor == ("val/cider", "max")


def test_the_manuals_other_examples_run(examples):
    features = examples("data_page.py")["features"]
    assert (features.regions.shape, features.pooled.shape, features.boxes.shape) == ((4, 192), (432,), (4, 4))
    (printed,) = json.loads(Path("outputs/caption.json").read_text())
    assert examples("readme.py")["captions"] == [printed["caption"]]
    examples("report_page.py")
    assert all(Path(name).read_bytes().startswith(b"%PDF") for name in ("attention.pdf", "mine.pdf"))
