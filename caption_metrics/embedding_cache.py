"""Embeddings that are kept on disk between scorings, by a digest of what was embedded."""

import logging
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from zipfile import BadZipFile

import numpy as np

log = logging.getLogger(__name__)

Input = TypeVar("Input")


class EmbeddingCache:
    """One model's embeddings. Each batch is a file of its own, which appears whole and is never changed.

    So jobs share a folder without locks, which many cluster filesystems lack, and a kill loses one batch.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._writable = folder, True
        self._embeddings: dict[str, np.ndarray] = {}
        for path in sorted(folder.glob("*.npz")):
            # A file that fails its archive's checksums is left out, so its batch is encoded again.
            with (
                suppress(OSError, BadZipFile, ValueError, KeyError, EOFError, RuntimeError),
                path.open("rb") as file,
                np.load(file) as batch,
            ):
                self._embeddings.update(zip(batch["keys"].tolist(), batch["embeddings"], strict=True))

    def embed(
        self,
        items: Iterable[tuple[str, Callable[[], Input]]],
        encode: Callable[[list[Input]], np.ndarray],
        batch_size: int,
    ) -> np.ndarray:
        """(items, width). An item is a key, and a function that makes `encode`'s input if the key is new."""
        keys, pending = [], {}
        for key, make_input in items:
            keys.append(key)
            if key not in self._embeddings and key not in pending:
                pending[key] = make_input()
            if len(pending) == batch_size:
                self._add([*pending], encode([*pending.values()]))
                pending.clear()
        if pending:
            self._add([*pending], encode([*pending.values()]))
        return np.array([self._embeddings[key] for key in keys])

    def _add(self, keys: list[str], embeddings: np.ndarray) -> None:
        self._embeddings.update(zip(keys, embeddings, strict=True))
        if not self._writable:
            return
        partial = self._folder / f"{uuid.uuid4().hex}.partial"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                np.savez(file, keys=keys, embeddings=embeddings)
            partial.replace(partial.with_suffix(".npz"))
        except OSError as error:
            self._writable = False
            log.warning(
                f"Embeddings cannot be saved in {self._folder} ({error.strerror}), so the next scoring will "
                "compute them again. Set GUIDECAP_CACHE to a folder that you can write to."
            )
        finally:
            with suppress(OSError):
                partial.unlink()
