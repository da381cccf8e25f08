"""Progress on standard error: a bar on a terminal, a plain line now and then in a log file."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Self, TypeVar

import rich.progress
from rich.console import Console

SECONDS_BETWEEN_LINES = 20

Item = TypeVar("Item")


class Progress:
    def __init__(self, description: str, total: int | None, done: int = 0) -> None:
        self.description, self.total, self.done = description, total, done
        self._done_before = done
        self._started = self._last_line = time.monotonic()
        self._bar = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeRemainingColumn(),
            rich.progress.TextColumn("{task.fields[note]}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            disable=not (sys.stderr and sys.stderr.isatty()),
        )
        self._task = self._bar.add_task(description, total=total, completed=done, note="")

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def advance(self, count: int = 1, note: str = "") -> None:
        self.done += count
        now = time.monotonic()
        if not self._bar.disable:
            self._bar.update(self._task, completed=self.done, note=note)
        elif now - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = now
            with suppress(OSError):  # A reader of the log that has gone away must not end the work.
                print(
                    f"{self.description}: {self._position(now)} {note}".rstrip(), file=sys.stderr, flush=True
                )

    def skip(self) -> None:
        """Counts an item that an earlier launch did, and so says nothing about the pace."""
        self._done_before += 1
        self.advance()

    def _position(self, now: float) -> str:
        if not self.total:
            return str(self.done)
        pace = (now - self._started) / max(self.done - self._done_before, 1)
        return f"{self.done}/{self.total}, {timedelta(seconds=round(pace * (self.total - self.done)))} left"


def track(items: Iterable[Item], description: str, total: int | None) -> Iterator[Item]:
    with Progress(description, total) as progress:
        for item in items:
            yield item
            progress.advance()
