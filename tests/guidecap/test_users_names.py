"""Our packages' names do not take a user's, and a user's do not break us in silence."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from caption_metrics import working_folder
from caption_metrics.importing import import_named
from guidecap.runs.identity import code_digest

CALLBACK = """
from pathlib import Path
from pytorch_lightning import Callback

class Mine(Callback):
    def on_train_start(self, trainer, module):
        Path(f"{type(module).__name__}-{module.stage}-{trainer.global_rank}").touch()
"""
METHOD = "from lightning_modules.fc import Fc\nclass Own(Fc): pass"
OWN = ("method=experiments.mine:Own", "trainer.callbacks=[callbacks:Mine]")


def save(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


def forget():
    for name in [*sys.modules]:
        if name.startswith((f"{working_folder.__name__}.", "experiments")):
            del sys.modules[name]


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, **options)


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    forget()


@pytest.mark.parametrize(
    ("file", "module"),
    [
        ("callbacks.py", "callbacks"),
        ("callbacks/__init__.py", "callbacks"),
        ("callbacks/schedule.py", "callbacks.schedule"),
        ("datamodules/mine.py", "datamodules.mine"),
        ("experiments/mine.py", "experiments.mine"),
        ("statistics.py", "statistics"),
    ],
)
def test_the_working_folder_comes_first_and_its_code_is_what_is_digested(file, module):
    save(file, "class Mine: size = 1")
    assert import_named(f"{module}:Mine", "key").size == 1
    before = code_digest(f"{module}:Mine")
    forget()
    save(file, "class Mine: size = 200")
    assert before is not None and before != code_digest(f"{module}:Mine")
    assert import_named("callbacks.preemption:Preemption", "key").__module__ == "callbacks.preemption"


def test_a_hidden_package_imports_its_own_modules_and_is_unpickled_in_a_new_process():
    save("callbacks/__init__.py", "from .sizes import SIZE\nclass Mine: size = SIZE")
    save("callbacks/sizes.py", "SIZE = 7")
    pickled = pickle.dumps(import_named("callbacks:Mine", "key")())
    done = python("-P", "-c", "import pickle, sys; print(pickle.load(sys.stdin.buffer).size)", input=pickled)
    assert done.stdout == b"7\n", done.stderr


def test_an_import_statement_that_finds_ours_instead_is_explained():
    save("callbacks.py", "class Mine: pass")
    save("imports_callbacks.py", "from callbacks import Mine")
    with pytest.raises(ValueError, match="`callbacks` has the same name as an installed package"):
        import_named("imports_callbacks:Mine", "key")


def test_a_run_trains_with_the_users_callbacks_and_experiments(guidecap, quick):
    save("callbacks.py", CALLBACK)
    save("experiments/mine.py", METHOD)
    outcome = guidecap("train", "fc", *quick, *OWN, "out=run")
    assert outcome.code == 0 and Path("Own-self_critical-0").exists(), outcome.err


@pytest.mark.slow
def test_so_does_each_rank_of_a_studys_run(installed, quick):
    save("callbacks.py", CALLBACK)
    save("datamodules/__init__.py", "")
    save("experiments/mine.py", METHOD)
    ranks = ("trainer.accelerator=cpu", "trainer.devices=2", "loader.workers=1")
    outcome = installed("study", "fc", *quick, *OWN, *ranks, "metrics=cider", "out=study")
    assert outcome.code == 0 and Path("Own-self_critical-1").exists(), outcome.err


@pytest.mark.parametrize(("file", "code"), [("datamodules/__init__.py", 1), ("callbacks.py", 0)])
def test_a_script_is_told_which_file_hides_a_package_and_the_command_is_not_troubled(file, code):
    save(file, "")
    save("script.py", "import guidecap.model")  # With all that captioning needs.
    done, name = python("script.py", text=True), file.removesuffix("/__init__.py")
    assert done.returncode == code and f"{Path(name).resolve()} hides guidecap's own" in done.stderr
    for module in ("guidecap", "guidecap.__main__"):  # Lightning starts a rank as the second.
        done = python("-m", module, "--version", text=True)
        assert (done.returncode, done.stderr) == (0, "")
