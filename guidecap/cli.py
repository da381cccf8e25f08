"""The `guidecap` command: its subcommands, its log, and how a user's mistake is reported."""

import io
import logging
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from caption_metrics.errors import ScoringError
from datamodules.errors import DataError
from datamodules.io.paths import user_path
from guidecap.errors import ExperimentError
from guidecap.runs.provenance import PACKAGES
from guidecap.streams import never_fail

COMMANDS = (
    "demo",
    "download",
    "prepare",
    "train",
    "evaluate",
    "caption",
    "score",
    "compare",
    "diagnose",
    "report",
    "export",
    "study",
    "submit",
    "info",
    "clean",
)

# Plain help, because rich's table cuts the names of options on a terminal of 80 columns.
app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"guidecap {version('guidecap')}")
        raise typer.Exit


@app.callback()
def guidecap(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Train, evaluate and compare image captioning models. Start with `guidecap demo`."""


def _expanded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_expanded, value))
    return user_path(value) if isinstance(value, Path) else value


def _expanding_paths(command: Callable[..., None]) -> Callable[..., None]:
    """A shell leaves the `~` of `--out=~/run`, and of a quoted path, as it is."""
    return wraps(command)(lambda **given: command(**{key: _expanded(each) for key, each in given.items()}))


for name in COMMANDS:
    module = import_module(f"guidecap.commands.{name}")
    function = getattr(module, name)
    app.command(
        name,
        short_help=" ".join(str(function.__doc__).partition("\n\n")[0].split()),  # Or it is cut to one line.
        context_settings=getattr(module, "CONTEXT_SETTINGS", None),
    )(_expanding_paths(function))


class _StandardError(logging.Handler):
    """Looks up sys.stderr for each line, because a live progress bar replaces it."""

    def __init__(self) -> None:
        super().__init__()
        self._warnings: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING:  # Once each, though a command may score many runs.
            if record.getMessage() in self._warnings:
                return
            self._warnings.add(record.getMessage())
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def main(arguments: list[str] | None = None) -> None:
    never_fail("stderr")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A batch job's locale may have no × or ±.
        sys.stdout.reconfigure(errors="backslashreplace")
    for package in PACKAGES:
        log = logging.getLogger(package)
        log.handlers = [_StandardError()]
        log.setLevel(logging.INFO)
        log.propagate = False
    try:
        app(arguments, prog_name="guidecap")
    except (DataError, ExperimentError, ScoringError) as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}" if error.filename else f"Error: {error}")
