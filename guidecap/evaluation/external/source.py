"""Where an external model's files are, and which of them make it what it is. None of this needs torch."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from datamodules.io.paths import user_path
from guidecap.errors import ExperimentError
from guidecap.runs.export_layout import EXPORT_CONFIG
from guidecap.runs.folder import RunFolder
from guidecap.runs.model_sources import HUB

CONFIG = "config.json"
SETTINGS = ("*.json", "*.txt", "*.model", "*.tiktoken", "*.jinja")  # The tokenizer's and the processor's too.
LABEL = "(training data unknown)"  # It follows an external model's name wherever that has a score.
CODE, WEIGHTS, PICKLES = "*.py", "*.safetensors", "pytorch_model*.bin"


@dataclass(frozen=True)
class ExternalOptions:
    """The options that only an external model takes."""

    prompt: str | None = None
    processor: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        try:
            json.dumps(dict(self.processor or {}), sort_keys=True)  # They are part of an evaluation's key.
        except (TypeError, ValueError) as error:
            raise ExperimentError(f"processor must hold only what JSON can: {error}.") from error

    def refuse(self) -> None:
        """For a command that names no external model."""
        if self.prompt is not None or self.processor:
            raise ExperimentError(
                "--prompt and --processor are for an external model of transformers, but none was given. "
                "Leave them out. To begin a guidecap model's captions with given words, use --prefix."
            )


def is_external(source: Path) -> bool:
    """`hf:` also names guidecap's exports. Their files tell the two apart, and the cache is tried first."""
    if folder := _local_folder(source):
        ours = (folder / EXPORT_CONFIG).is_file() or RunFolder.holds_run(folder)
        return (folder / CONFIG).is_file() and not ours
    if not str(source).startswith(HUB):
        return False

    from huggingface_hub import hf_hub_download

    repository, revision = _repository(source)
    for name, cached in ((EXPORT_CONFIG, True), (CONFIG, True), (EXPORT_CONFIG, False)):
        with suppress(Exception):  # If it is more than a missing file, the last request says so.
            hf_hub_download(repository, name, revision=revision, local_files_only=cached)
            return name == CONFIG
    with explained(source, "cannot be fetched as a guidecap export or a model of transformers"):
        hf_hub_download(repository, CONFIG, revision=revision)
    return True


def refuse_external(source: Path, **asked: object) -> None:
    """Refuses an external model if any of these commands or options, which cannot take one, is asked for."""
    for name in (name for name, value in asked.items() if value and is_external(source)):
        spelled = f"`guidecap {name}`" if asked[name] is True else f"--{name}"
        raise ExperimentError(
            f"{spelled} needs a model that guidecap trained, and {source} is an external model."
        )


class ModelFiles:
    """The settings are fetched first, so that a wrong model is refused before its weights are downloaded."""

    def __init__(self, source: Path, trust_code: bool) -> None:
        self.source, self._trust_code = source, trust_code
        self._settings = [*SETTINGS, *[CODE] * trust_code]
        self.folder = _local_folder(source) or self._download(self._settings, "*/*/*", _repository(source)[1])

    def weights(self) -> list[Path]:
        for pattern in (WEIGHTS, *[PICKLES] * self._trust_code):
            if not _local_folder(self.source):
                self._download([pattern], "*/*", self.folder.name)  # It is named after its commit.
            if files := sorted(self.folder.glob(pattern)):
                return files
        raise ExperimentError(
            f"{self.source} has no weights in safetensors or PyTorch format. Name a model that has."
            if self._trust_code
            else f"{self.source} has no weights in safetensors format. Weights in pytorch_model.bin are a "
            "pickle, which can hold code. If you trust them, add --trust-code (trust_code=True in Python)."
        )

    def digest(self) -> str:
        """Of the weights, the settings and any trusted code, wherever they are and whatever their name."""
        files = [file for name in self._settings for at in ("", "*/") for file in self.folder.glob(at + name)]
        digests = {}
        for path in (*files, *self.weights(), self.folder / "adapter_model.bin"):
            if path.is_file() and not (name := path.relative_to(self.folder).as_posix()).startswith("."):
                with path.open("rb") as file:
                    digests[name] = hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
        return xxhash.xxh3_64_hexdigest(json.dumps(digests, sort_keys=True).encode())

    def _download(self, wanted: list[str], too_deep: str, revision: str | None) -> Path:
        from huggingface_hub import snapshot_download

        with explained(self.source, "cannot be fetched"):
            return Path(
                snapshot_download(
                    _repository(self.source)[0],
                    revision=revision,
                    allow_patterns=wanted,
                    ignore_patterns=too_deep,
                )
            )


@contextmanager
def explained(source: Path, problem: str) -> Iterator[None]:
    """The hub's client and transformers raise many kinds of error. Each becomes one message."""
    try:
        yield
    except ExperimentError:
        raise
    except Exception as error:
        if "trust_remote_code" in (reason := " ".join(str(error).split())):
            raise ExperimentError(
                f"{source} would run Python code that comes with it. If you trust that code, add "
                "--trust-code (trust_code=True in Python)."
            ) from error
        raise ExperimentError(f"{source} {problem}: {reason:.400}") from error


def _local_folder(source: Path) -> Path | None:
    """With or without `hf:` before it."""
    folder = user_path(str(source).removeprefix(HUB)) if str(source).startswith(HUB) else source
    return folder if folder.is_dir() else None


def _repository(source: Path) -> tuple[str, str | None]:
    repository, _, revision = str(source).removeprefix(HUB).partition("@")
    return repository, revision or None
