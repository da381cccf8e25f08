"""Where a run keeps an evaluation: in a folder named after everything that shapes the captions."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import xxhash

import lightning_modules
from caption_metrics.catalogue import BUILT_IN
from caption_metrics.metric import Metric
from datamodules.dataset import Dataset
from datamodules.io.atomic import write_json
from guidecap.evaluation.held_out import HeldOut
from guidecap.evaluation.loading import TrainedModel
from guidecap.runs.folder import RunFolder
from guidecap.runs.identity import code_digest, weights_digest
from lightning_modules.decoding.search import Search
from lightning_modules.options import name_and_arguments

log = logging.getLogger(__name__)

FORMAT_VERSION = 2  # 1 had no `own_code`, `left_out` or `seen`.


@dataclass
class EvaluationStore:
    """`inputs` is all that shapes what is kept. A lone checkpoint or a read-only run keeps nothing."""

    folder: Path | None
    inputs: dict[str, Any]

    @classmethod
    def in_run(
        cls,
        run: Path,
        models: Sequence[TrainedModel],
        dataset: Dataset,
        split: str,
        search: Search,
        seed: int,
        held: HeldOut,
    ) -> Self:
        inputs = {
            "format_version": FORMAT_VERSION,
            "version": version("guidecap"),
            "model_code": _model_code_digest(),
            "models": [_model_digest(model) for model in models],
            "own_code": [code_digest(name) for model in models for name in _named_code(model)],
            "dataset": dataset.manifest.fingerprint,
            "split": split,
            "left_out": sorted(held.left_out),
            "seen": held.signature,
            "search": asdict(search) | ({"seed": seed} if search.sample else {}),
        }
        name = f"{split}-{models[0].header.stage}-{key_of(inputs)}"
        return cls(RunFolder(run).evaluations / name if RunFolder.holds_run(run) else None, inputs)

    def read(self, name: str) -> Any:
        try:
            return json.loads((self.folder / name).read_bytes()) if self.folder else None
        except (OSError, ValueError, RecursionError):
            return None

    def write(self, name: str, value: Any) -> None:
        try:
            if self.folder:
                write_json(self.folder / name, value, indent=None)
        except OSError as error:
            log.warning("The evaluation cannot be saved in %s: %s.", self.folder, error.strerror)
            self.folder = None


def key_of(value: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())


def scores_file(metrics: Sequence[Metric]) -> str | None:
    """None if a metric's scores could change unseen, as a user's do when its code is edited."""
    if any(metric.reads_files or type(metric) not in BUILT_IN.values() for metric in metrics):
        return None
    names = sorted(metric.name for metric in metrics)
    if signatures := "".join(metric.signature for metric in metrics):
        names.append(xxhash.xxh3_64_hexdigest(signatures.encode()))
    return f"scores-{'-'.join(names)}.json"


def _named_code(model: TrainedModel) -> list[str]:
    guides = (name_and_arguments(guide)[0] for guide in model.config.guides)
    return list(filter(None, [model.config.method, model.config.datamodule, *guides]))


def _model_digest(model: TrainedModel) -> str:
    """Of what was loaded and not of its file, which a run that is still training may have replaced."""
    return key_of([asdict(model.header), weights_digest(model.module.state_dict())])


@cache
def _model_code_digest() -> str:
    """An edit to a decoder or to the search changes the captions, but not the version."""
    sources = sorted(Path(lightning_modules.__file__).parent.rglob("*.py"))
    return xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in sources))
