"""Runs pycocoevalcap's Java programs, so that one that is missing, hangs or dies cannot stop the rest."""

import queue
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Self

# The programs read and print text and numbers in the default locale.
_LOCALE = ("-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US")


class JavaError(RuntimeError):
    """Why a Java program gave no result, in words for the user."""


def bundled(name: str) -> Path:
    """A file that is installed with pycocoevalcap."""
    return Path(str(files("pycocoevalcap") / name))


class JavaProcess:
    """A program that answers lines with lines. It is killed when the `with` block ends."""

    def __init__(self, arguments: Sequence[str | Path], patience: float) -> None:
        """`patience` is the longest silence, in seconds, that does not count as a hang."""
        if not shutil.which("java"):
            raise JavaError("Java is not installed (no `java` on the PATH)")
        self._patience = patience
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                ["java", *_LOCALE, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
            )
        except OSError as error:
            self._errors.close()
            raise JavaError(f"Java did not start ({error.strerror})") from error
        self._answers: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._errors.close()

    def send(self, lines: Sequence[str], last: bool = False) -> None:
        # From a thread, because writing to a program that has hung would block for ever.
        text = "".join(f"{line}\n" for line in lines).encode(errors="replace")
        threading.Thread(target=self._speak, args=(text, last), daemon=True).start()

    def read_line(self) -> str:
        line = self._next_answer()
        if line is None:
            raise self._death()
        return line

    def read_to_end(self) -> list[str]:
        lines = list(iter(self._next_answer, None))
        if self._exit_status():
            raise self._death()
        return lines

    def error_output(self) -> str:
        self._errors.seek(0)
        return self._errors.read().decode(errors="replace")

    def _next_answer(self) -> str | None:
        try:
            return self._answers.get(timeout=self._patience)
        except queue.Empty:
            raise self._hang() from None

    def _exit_status(self) -> int:
        try:
            return self._process.wait(self._patience)
        except subprocess.TimeoutExpired:
            raise self._hang() from None

    def _hang(self) -> JavaError:
        return JavaError(f"Java hung (no answer for {self._patience:g} s)")

    def _death(self) -> JavaError:
        status = self._exit_status()
        lines = self.error_output().splitlines()
        # The last line that is not part of a stack trace names the cause.
        causes = [line for line in lines if line and not line[0].isspace()]
        if status == -9:
            causes.append("it was killed, perhaps for lack of memory")
        return JavaError(f"Java died with status {status}" + (f" ({causes[-1][:200]})" if causes else ""))

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            for line in output:
                self._answers.put(line.decode(errors="replace").rstrip("\r\n"))
        self._answers.put(None)

    def _speak(self, text: bytes, last: bool) -> None:
        assert self._process.stdin
        with suppress(OSError):  # A dead program is reported by whoever waits for its answer.
            self._process.stdin.write(text)
            self._process.stdin.flush()
            if last:
                self._process.stdin.close()
