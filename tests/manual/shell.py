"""The commands in a block of shell, and checks for those that cannot run in a test."""

import importlib
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from unittest.mock import Mock

import typer

from guidecap.cli import app
from guidecap.runs.provenance import VERSION
from tests.manual.pages import ROOT

BASH = shutil.which("bash")
# With no PATH, bash finds no program, and hands each command's words to this. `$(…)` gets a job's number.
RECORDER = r"""
set -eu
shopt -s failglob
exec 3>&1 >/dev/null
PATH=/nowhere
command_not_found_handle() { printf '%s\0' "$@" $'\n' >&3; echo 1; }
source() { command_not_found_handle source "$@"; }
"""


def commands_in(script):
    """Each command's words, after bash has expanded the quotes, variables and globs. None of them is run."""
    done = subprocess.run([BASH, "-c", RECORDER + script], capture_output=True, text=True, env={})
    assert done.returncode == 0, done.stderr
    return [command.split("\0") for command in done.stdout.split("\0\n\0")[:-1]]


def parse(name, *arguments):
    """What guidecap's own parser makes of a command."""
    return typer.main.get_command(app).commands[name].make_context(name, list(arguments)).params


def check_without_running(words):
    match words:
        case ["guidecap", *arguments]:
            parse(*arguments)
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text(), words
        case ["pip", "install", requirement] if named := re.fullmatch(r"(\.|guidecap)\[(.+)\]", requirement):
            project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
            assert set(named[2].split(",")) <= set(project["optional-dependencies"]), words
        case ["pip", "install", wheel] if wheel.endswith(".whl"):
            assert wheel == f"guidecap-{VERSION}-py3-none-any.whl", words
        case ["pip", "install", ".", "--extra-index-url", index]:
            assert index.replace("cpu", "$(TORCH)") in (ROOT / "Makefile").read_text(), words
        case ["pip", "install", "."] | ["pip", "wheel", "--no-deps", "."]:
            pass  # tests/test_installing.py builds the wheel and installs it.
        case ["micromamba", "create" | "activate", *arguments]:
            assert "./.venv" in arguments, words  # Where make looks for it.
        case ["python", "-m", module, *arguments] if module.startswith("benchmarks"):
            _check_benchmark(module, arguments)
        case ["wandb", name, *arguments]:
            from wandb.cli.cli import cli

            cli.commands[name].make_context(name, list(arguments))
        case ["apptainer", "build", image, recipe]:
            assert (ROOT / recipe).is_file()
            Path(image).touch()  # For `submit --image`.
        case ["docker", "build", "-f", recipe, "-t", "guidecap", "."]:
            assert (ROOT / recipe).is_file()
        case ["docker", "run", *arguments]:
            parse(*arguments[arguments.index("guidecap") + 1 :])
        case ["python3", "-m", "venv", ".venv"] | ["source", ".venv/bin/activate"] | ["id", "-u" | "-g"]:
            pass  # Nothing of ours is in them.
        case _:
            raise AssertionError(f"{Path(__file__).name} has no check for {words}")


def _check_benchmark(name, arguments):
    from benchmarks.__main__ import measurements
    from guidecap.config.recipes import resolve

    importlib.import_module(name)
    program = typer.Typer()
    program.command()(sys.modules.get(f"{name}.__main__", sys.modules[name]).main)
    given = typer.main.get_command(program).make_context(name, list(arguments)).params
    assert set(given.get("only") or ()) <= set(dict(measurements(Mock(), 1, None))), arguments
    resolve("updown", given.get("settings") or ())
