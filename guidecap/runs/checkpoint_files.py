"""Checkpoint files: Lightning's, plus a header that makes each self-contained."""

import io
import pickle
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.plugins import CheckpointIO

from datamodules.io.atomic import atomic_file
from guidecap.errors import ExperimentError
from guidecap.runs.folder import RunFolder, is_whole
from lightning_modules.checkpointing import FORMAT_VERSION, HEADER, Header


class DamagedCheckpoint(ExperimentError):
    pass


def write_checkpoint(
    path: Path, content: dict[str, Any], header: Header, keep_old_as: Path | None = None
) -> None:
    # Through memory, because torch.save reports a full disk as an unrelated RuntimeError.
    buffer = io.BytesIO()
    torch.save(content | {HEADER: asdict(header)}, buffer)
    buffer.seek(0)
    if foreign := torch.serialization.get_unsafe_globals_in_checkpoint(buffer):
        raise ExperimentError(
            f"{path} cannot be saved, because it would hold {', '.join(foreign)}, which is not safe to "
            "load. Limit the state of callbacks and optimisers to tensors, numbers, strings, lists and "
            "dicts."
        )
    with atomic_file(path, keep_old_as) as file:
        file.write(buffer.getbuffer())


def read_checkpoint(path: Path) -> tuple[Header, dict[str, Any]]:
    with path.open("rb") as file:
        try:
            if not is_whole(file):
                raise ValueError("a checksum does not match")
            file.seek(0)
            content = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise ExperimentError(
                f"{path} holds Python objects, which are not safe to load. Save it with weights_only=True."
            ) from error
        except (RuntimeError, ValueError, EOFError) as error:
            run = RunFolder(path.parent.parent)
            is_best = run.holds_run(run.path) and path.name == "best.ckpt"
            advice = run.how_to_fix(path.parent.name) if is_best else ""
            raise DamagedCheckpoint(
                f"{path} is damaged, or is not a checkpoint. {advice}".rstrip()
            ) from error
    if not isinstance(content, dict) or HEADER not in content:
        raise ExperimentError(f"{path} is not a checkpoint of a guidecap module.")
    if (version := content[HEADER]["format_version"]) > FORMAT_VERSION:
        raise ExperimentError(
            f"{path} has format {version}, from a newer guidecap. Upgrade guidecap to read it."
        )
    return Header(**content[HEADER]), content


class DurableCheckpointIO(CheckpointIO):
    """Writes atomically on the run's own filesystem, and keeps the `last` that it replaces as `previous`."""

    def __init__(self, header: Header, last: Path, previous: Path, check_lock: Callable[[], None]) -> None:
        super().__init__()
        self.header, self.last, self.previous, self.check_lock = header, last, previous, check_lock

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        """`storage_options` are further entries for the file."""
        self.check_lock()
        previous = self.previous if Path(path) == self.last else None
        write_checkpoint(Path(path), checkpoint | (storage_options or {}), self.header, previous)

    def load_checkpoint(
        self, path: Any, map_location: Any = None, weights_only: Any = None
    ) -> dict[str, Any]:
        return read_checkpoint(Path(path))[1]

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)
