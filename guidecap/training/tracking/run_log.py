"""A run's own log, and the reason for its failure."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Self

from callbacks.preemption import Interrupted
from datamodules.errors import DataError
from datamodules.io.lock import FolderLock
from guidecap.errors import ExperimentError
from guidecap.runs.folder import RunFolder
from guidecap.runs.provenance import PACKAGES
from guidecap.training.launch.devices import is_first_process, process_name


class RunLog(logging.Handler):
    """While entered, it copies what is logged. The caller's own logging shows what it always did.

    Lines wait in memory until `recording`, so a launch that is refused writes nothing.
    """

    def __init__(self) -> None:
        super().__init__()
        self._file: Path | None = None
        self._waiting: list[str] = []
        self._callers: dict[str, logging.Logger] = {}
        self._restore = ExitStack()

    def __enter__(self) -> Self:
        for package in PACKAGES:
            log = logging.getLogger(package)
            before = {"handlers": log.handlers, "propagate": log.propagate}
            self._callers[package] = logging.Logger(package, log.getEffectiveLevel())
            vars(self._callers[package]).update(before, parent=log.parent)
            self._restore.callback(vars(log).update, before)
            self._restore.callback(log.setLevel, log.level)
            log.handlers, log.propagate = [self], False
            log.setLevel(min(log.getEffectiveLevel(), logging.INFO))
        return self

    def __exit__(self, *_: object) -> None:
        self._restore.close()

    def emit(self, record: logging.LogRecord) -> None:
        callers = self._callers[record.name.partition(".")[0]]
        if record.levelno >= (logging.getLogger(record.name).level or callers.level):
            callers.callHandlers(record)
        if record.levelno >= logging.WARNING:
            self._write(f"Warning: {record.getMessage()}")
        elif record.levelno >= logging.INFO and is_first_process():
            self._write(record.getMessage())

    @contextmanager
    def recording(self, folder: RunFolder, lock: FolderLock | None) -> Iterator[None]:
        """For every rank. The first gives the `lock` that it holds."""
        self._file = folder.log
        if lock:
            self._write(f"Started as {process_name()}.")
        try:
            yield
        except Interrupted as stop:
            if lock:
                self._write(f"Stopped by {stop}, after saving.")
                folder.failure.unlink(missing_ok=True)  # All ranks agreed, so none of them wrote it.
            raise
        except Exception as error:
            self._fail(folder, lock, error)
            raise

    def _fail(self, folder: RunFolder, lock: FolderLock | None, error: Exception) -> None:
        explained = isinstance(error, ExperimentError | DataError)
        reason = str(error) if explained else f"{type(error).__name__}: {error}"
        with suppress(OSError, DataError):
            if lock:
                lock.check()  # Or the folder is now another job's.
            # The first rank to fail has the reason. The others fail because it has gone.
            if RunFolder.holds_run(folder.path):
                with folder.failure.open("x", encoding="utf-8", errors="backslashreplace") as file:
                    file.write(f"{reason}\n")
        self._write(f"Error: {reason if explained else ''.join(traceback.format_exception(error)).strip()}")

    def _write(self, message: str) -> None:
        origin = "" if is_first_process() else f"[{process_name()}] "
        self._waiting.append(f"{datetime.now().astimezone():%Y-%m-%d %H:%M:%S%z} {origin}{message}\n")
        if self._file:
            with suppress(OSError), self._file.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write("".join(self._waiting))
                self._waiting.clear()
