"""A run says only what shaped it, and a value is what the user wrote."""

import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from guidecap.config.keys import as_overrides, as_yaml, flat_config
from guidecap.config.recipes import resolve
from guidecap.errors import ExperimentError
from guidecap.runs.folder import RunFolder


@pytest.fixture
def borrow(guidecap, trained, quick, tmp_path):
    def run(source, stage, *more):
        source = f"{stage}.source={trained('fc-hsg', *source)}"
        return guidecap("train", "fc-hsg", *quick, source, f"out={tmp_path}/run", *more)

    return run


def test_a_setting_that_a_borrowed_stage_was_not_trained_with_is_refused(borrow, tmp_path):
    outcome = borrow([], "cross_entropy", "hsg.cross_entropy_weight=5")
    assert (
        outcome.code == 1 and "hsg.cross_entropy_weight: " in outcome.err and "there, 5.0 here" in outcome.err
    )
    assert not list(tmp_path.iterdir())


def test_a_borrowed_stage_carries_the_settings_that_trained_it(borrow, guidecap, tmp_path):
    theirs = ["hsg.cross_entropy_weight=0.5", "teacher.learning_rate=0.002", "until=cross_entropy"]
    assert borrow(theirs, "cross_entropy", "hsg.self_critical_weight=5").code == 0
    run = RunFolder(tmp_path / "run")
    recorded, config = run.record().trained_with, resolve(str(run.path))
    assert recorded["hsg.cross_entropy_weight"] == config.hsg.cross_entropy_weight == 0.5
    assert recorded["teacher.learning_rate"] == config.teacher.learning_rate == 0.002
    assert recorded["hsg.self_critical_weight"] == 5
    assert "nothing to do" in guidecap("train", run.path).err


def test_a_setting_of_several_stages_is_recorded_for_each(borrow, tmp_path):
    assert borrow([], "transformation", "model.dropout=0.45", "until=cross_entropy").code == 0
    recorded = RunFolder(tmp_path / "run").record().trained_with
    assert recorded["model.dropout"] == 0.45 != recorded["teacher.model.dropout"]


def test_a_users_options_are_borrowed_like_any_setting(guidecap, quick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("scaled.py").write_text(
        "from lightning_modules.fc import Fc\n"
        "class Scaled(Fc):\n    def __init__(self, shape, model, scale=1.0): super().__init__(shape, model)"
    )
    command = ["train", "fc", "method=scaled:Scaled", *quick]
    assert guidecap(*command, "out=first", "options.scale=2", "until=cross_entropy").code == 0
    command += ["out=second", "cross_entropy.source=first"]
    assert "options.scale: 2 there, 3 here" in guidecap(*command, "options.scale=3").err
    assert guidecap(*command).code == 0
    assert RunFolder("second").settings()["options.scale"] == 2


def test_only_a_stage_that_has_not_begun_may_change(guidecap, trained, tmp_path):
    run = shutil.copytree(trained("fc", "until=cross_entropy"), tmp_path / "run")
    assert "cross_entropy.learning_rate" in guidecap("train", run, "cross_entropy.learning_rate=0.1").err
    assert guidecap("train", run, "until=null", "self_critical.learning_rate=0.1").code == 0
    assert RunFolder(run).settings()["self_critical.learning_rate"] == 0.1
    assert "0.1 there, 0.2 here" in guidecap("train", run, "self_critical.learning_rate=0.2").err


@pytest.mark.parametrize("name", ["1:30", "1.10", "0042", "no", "2026-01-02", "1e3", "1_000", "${x}"])
def test_a_value_is_read_by_its_keys_type(tmp_path, name):
    (tmp_path / "mine.yaml").write_text(
        f"preset: fc\nseed: 0042\nwandb:\n  name: {name}\n  tags:\n    - {name}\nmodel: {{dropout: 1e-1}}"
    )
    given = ["seed=0042", f"wandb.name={name}", f"--wandb.tags={name}", "--model.dropout=1e-1"]
    for config in (resolve(str(tmp_path / "mine.yaml")), resolve("fc", given)):
        assert (config.seed, config.model.dropout) == (42, 0.1)
        assert (config.wandb.name, config.wandb.tags) == (name, [name])


@pytest.mark.parametrize(("text", "number"), [("1", 1), ("1.10", 1.1), ("1e2", 100), ("no", False)])
def test_a_quoted_argument_stays_text(tmp_path, text, number):
    callbacks, file = f"[{{'builtins:dict': {{a: '{text}', b: [{text}], c: null}}}}]", tmp_path / "mine.yaml"
    meant = [{"builtins:dict": {"a": text, "b": [number], "c": None}}]
    config = resolve("fc", [f"trainer.callbacks={callbacks}"])
    assert config.trainer.callbacks == meant
    for content in (f"preset: fc\ntrainer:\n  callbacks: {callbacks}", as_yaml(config)):
        file.write_text(content)
        assert resolve(str(file)) == config
    assert resolve("fc", {"trainer.callbacks": meant}) == config
    assert resolve("fc", as_overrides(flat_config(config))) == config


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("cross_entropy.lr", "cross_entropy.learning_rate"),
        ("cross_entropy.optimizer", "cross_entropy.optimiser"),
        ("num_workers", "loader.workers"),
        ("beam_size", "search.beam"),
        ("lr", ".*cross_entropy.learning_rate.*"),
    ],
)
def test_other_tools_names_are_answered_with_ours(key, meant):
    with pytest.raises(ExperimentError, match=rf"Did you mean {meant}\?"):
        resolve("fc", [f"{key}=1"])


def test_a_path_may_begin_at_home(guidecap, quick, scenes_data, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    Path("data").symlink_to(scenes_data)
    Path("mine.yaml").write_text("preset: fc\nuntil: cross_entropy")
    assert guidecap("train", "~/mine.yaml", *quick, "data=~/data", "out=~/one").code == 0
    assert guidecap("train", "~/mine.yaml", *quick, "out=~/two", "cross_entropy.source=~/one").code == 0
    assert (
        guidecap("evaluate", "~/two", "--metrics=cider", "--data=~/data", "--predictions=~/out.json").code
        == 0
    )
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"data", "mine.yaml", "one", "two", "out.json"}


@pytest.mark.parametrize("key", ["loader.local_folder", "out", "data", "cross_entropy.source"])
def test_an_unset_variable_is_an_error(guidecap, quick, tmp_path, monkeypatch, key):
    monkeypatch.delenv("SLURM_TMPDIR", raising=False)
    monkeypatch.chdir(tmp_path)
    outcome = guidecap("train", "fc", *quick, "out=run", f"{key}=$SLURM_TMPDIR/x")
    assert outcome.code == 1 and "$SLURM_TMPDIR is not set" in outcome.err
    assert not list(tmp_path.iterdir())


def test_a_dry_run_prints_the_plan_and_writes_nothing(guidecap, quick, tmp_path):
    outcome = guidecap("train", "fc-hsg", "--dry-run", *quick, f"out={tmp_path}/run", "--seed=7")
    assert yaml.safe_load(outcome.out)["seed"] == 7
    assert "# transformation" in outcome.out and "parameters in all" in outcome.out
    assert not list(tmp_path.iterdir())


def test_the_version(guidecap):
    assert guidecap("--version").out == f"guidecap {version('guidecap')}\n"


@pytest.mark.parametrize("mistake", ["train fc sede=1", "train fc data=nowhere out=run", "caption nowhere ."])
def test_a_wrong_key_or_path_is_refused_without_torch(mistake, tmp_path):
    code = "import sys; sys.modules['torch'] = None; from guidecap.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, *mistake.split()], cwd=tmp_path, capture_output=True)
    assert done.stderr.startswith(b"Error: "), done.stderr


TYPED = """
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Optional
from lightning_modules.fc import Fc

@dataclass
class Options:
    name: Optional[str] = None
    vectors: Optional[Path] = None
    mode: Literal["soft", "hard"] = "soft"
    weight: float = 1.0

class Typed(Fc):
    def __init__(self, shape, model, options: Options):
        super().__init__(shape, model)
"""


def test_a_users_options_are_read_exported_and_inherited(guidecap, quick, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("typed_options.py").write_text(TYPED)
    command = ["train", "fc", "method=typed_options:Typed", *quick, "until=cross_entropy"]
    assert "must be soft or hard" in guidecap(*command, "out=first", "options.mode=firm").err
    assert guidecap(*command, "out=first", "options.name=1.10", "options.vectors=~/glove.txt").code == 0
    settings = RunFolder("first").settings()
    assert (settings["options.name"], settings["options.vectors"]) == ("1.10", f"{tmp_path}/glove.txt")
    assert guidecap("export", "first", "shared", "--metrics", "cider").code == 0
    assert '"options.vectors": "glove.txt"' in Path("shared/guidecap.json").read_text()
    plan = guidecap(*command, "init=first", "options.weight=0.5", "--dry-run").out
    assert "weight: 0.5" in plan and "name: '1.10'" in plan


def test_an_agents_none_unsets_a_path_too():
    assert resolve("fc", ["--init=None"]).init is None


def test_a_placeholder_that_would_not_be_filled_is_refused(guidecap, quick, tmp_path):
    assert "Did you mean seed?" in guidecap("train", "fc", *quick, f"out={tmp_path}/{{seed:03d}}").err
    assert "plain folder" in guidecap("study", "fc", *quick, f"out={tmp_path}/{{method}}").err
    assert not list(tmp_path.iterdir())
