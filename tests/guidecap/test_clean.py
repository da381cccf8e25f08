import json
import shutil

import pytest

from datamodules.io.lock import FolderLock
from guidecap.runs.folder import RunFolder


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def copy(trained, tmp_path):
    return lambda name, *settings: RunFolder(shutil.copytree(trained("fc", *settings), tmp_path / name))


def test_it_lists_and_then_deletes_only_what_is_spare(guidecap, copy, tmp_path):
    run = copy("run")
    spare = ["cross_entropy/previous.ckpt", "cross_entropy/.last.ckpt.0123abcd.partial"]
    spare += ["wandb/offline-run-1/run-a.wandb", "wandb/offline-run-1/run-a.wandb.synced"]
    kept = ["wandb/offline-run-2/run-a.wandb", "wandb/data/artifacts/staging/a", "wandb/ledger.json"]
    kept += [
        "evaluations/a/predictions.json",
        "cross_entropy/mine.ckpt",
        "checkpoints/last.ckpt",
        "init.ckpt",
    ]
    for name in (*spare, *kept):
        (run.path / name).parent.mkdir(parents=True, exist_ok=True)
        (run.path / name).write_text("content")
    before = files(run.path)
    spare += [name for name in before if name.endswith(("entropy/last.ckpt", "critical/last.ckpt"))]
    size = sum((run.path / name).stat().st_size for name in spare)
    assert json.loads(guidecap("clean", tmp_path, "--json").out)["bytes"] == size
    assert "Add --yes" in guidecap("clean", tmp_path).out and files(run.path) == before
    assert guidecap("clean", tmp_path, "--yes").code == 0
    assert len(spare) == 6 and files(run.path) == before - set(spare)
    assert "nothing to delete" in guidecap("clean", tmp_path).out


def test_it_leaves_alone_what_may_still_be_needed(guidecap, copy, tmp_path):
    running, stopped, damaged = (copy(f"runs/{name}") for name in ("running", "stopped", "damaged"))
    copy("runs/early", "until=cross_entropy")
    (tmp_path / "runs/link").symlink_to(copy("elsewhere").path)
    (stopped.path / "self_critical/summary.json").unlink()
    best = damaged.best("self_critical")
    best.write_bytes(best.read_bytes()[:9000] + b"x" * 64 + best.read_bytes()[9064:])
    before = files(tmp_path)
    with FolderLock(running.path):
        done = guidecap("clean", tmp_path / "runs", "--yes")
    assert files(tmp_path) == before and done.out.count("is left alone") == 3
    assert done.code == 1 and f"{best} is damaged" in done.err


def test_a_checkpoint_that_another_run_starts_from_stays(guidecap, copy, quick, tmp_path):
    source = copy("source")
    start = source.last("cross_entropy")
    assert (
        guidecap("train", "fc", *quick, f"init={start}", f"out={tmp_path}/next", "until=cross_entropy").code
        == 0
    )
    guidecap("clean", tmp_path, "--yes")
    assert start.exists() and not source.last("self_critical").exists()


def test_a_cleaned_run_does_everything_but_train_longer(guidecap, copy, quick, tmp_path):
    run, early = copy("run"), copy("early", "until=cross_entropy")
    borrowing = ("train", "fc", *quick, f"cross_entropy.source={early.path}")
    assert guidecap(*borrowing, f"out={tmp_path}/first").code == 0
    assert guidecap("clean", tmp_path, "--yes").code == 0 and not list(tmp_path.rglob("last.ckpt"))
    before = files(run.path)
    refusal = guidecap("train", run.path, "trainer.max_epochs=2")
    assert refusal.code == 1 and "guidecap clean" in refusal.err and files(run.path) == before
    assert "nothing to do" in guidecap("train", run.path).err
    for command in (
        ("evaluate", run.path, "--metrics", "cider"),
        ("export", run.path, tmp_path / "export", "--metrics", "cider"),
        (*borrowing, f"out={tmp_path}/second"),
        ("train", early.path, "until=null"),
    ):
        assert guidecap(*command).code == 0, command
    assert early.summary("self_critical").best == run.summary("self_critical").best
