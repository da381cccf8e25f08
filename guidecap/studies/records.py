"""A scored run in a few kilobytes: all that a study's tables need, so that they outlive the run's folder."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from caption_metrics.metric import Metric
from datamodules.dataset import Dataset
from datamodules.io.atomic import write_text
from datamodules.store.index import INDEX_ROW
from datamodules.store.manifest import IMAGES, INDEX, Manifest
from guidecap.config.keys import Flat
from guidecap.config.shaping import matching
from guidecap.runs.versioned_json import read_versioned
from lightning_modules.stored_settings import migrated

FORMAT_VERSION = 3
SOURCES = ("init", "hsg.teacher", "*.source")  # The settings that name another model


@dataclass
class ResultRecord:
    seeds: list[int]  # several for an ensemble
    settings: Flat  # all that shaped the scored captions
    dataset: dict[str, Any]
    code: list[dict[str, Any]]  # each version that trained it
    stages: dict[str, dict[str, Any]]  # up to the scored one: epochs, seconds and the best validation
    scores: dict[str, float]  # pycocoevalcap's keys and scale, and the caption statistics
    signature: dict[str, Any]
    per_image_cider: list[float]  # by the images' ids, sorted as text
    format_version: int = FORMAT_VERSION
    per_image: dict[str, list[Any]] = field(
        default_factory=dict
    )  # of newer metrics: a score, or [part, whole]
    # The content of what the settings only name: `init`, a `STAGE.source`, and a user's code.
    digests: dict[str, str] = field(default_factory=dict)
    metric_digests: dict[str, str] = field(default_factory=dict)  # of the code of a user's metrics, by name

    def __post_init__(self) -> None:
        self.settings = migrated(self.settings)
        self.settings.setdefault("unseen_only", False)
        if self.format_version < 3:  # Every seed took the shared stages of seed 0.
            self.settings["across_seeds"] = bool(self.settings.get("share")) and any(self.seeds)

    def counts(self, key: str) -> np.ndarray | None:
        """(images, 2): the score of any images is the ratio of their sums."""
        if not (rows := self.per_image_cider if key == "CIDEr" else self.per_image.get(key)):
            return None
        return np.array([row if isinstance(row, list) else [row, 1] for row in rows], float)

    def forget(self, metric: Metric) -> None:
        for key in metric.labels:
            self.scores.pop(key, None)
            self.per_image.pop(key, None)
        self.signature.pop(metric.name, None)
        self.metric_digests.pop(metric.name, None)

    def settings_beside(self, others: Flat) -> Flat:
        """Its settings, with a source's relative path completed as `others` have it."""
        sources = self._sources.items()
        return self.settings | {
            key: others[key] for key, path in sources if str(others.get(key)).endswith(f"/{path}")
        }

    @property
    def _sources(self) -> dict[str, str]:
        """The paths of those that a digest identifies."""
        return {
            key: path
            for key, path in matching(self.settings, SOURCES).items()
            if path and key in self.digests
        }

    def write(self, path: Path) -> None:
        """A field on each line, for readable diffs. Paths start at the working folder, as that may move."""
        relative = {key: source.removeprefix(f"{Path.cwd()}/") for key, source in self._sources.items()}
        fields = asdict(self) | {"settings": self.settings | relative}
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items())
        write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")

    @staticmethod
    def read(path: Path) -> "ResultRecord":
        return read_versioned(path, ResultRecord, FORMAT_VERSION)


def describe_content(dataset: Dataset) -> dict[str, Any]:
    """As format 2 had it, which knew an extractor but not the pictures."""
    images = [(image.id, image.split, image.captions) for image in dataset.images]
    features: dict[str, Any] | str
    if extractor := dataset.manifest.extractor:  # Not their values, which another CPU may round differently.
        features = {key: value for key, value in extractor.items() if key != "weights"}
    else:
        checksums = np.fromfile(dataset.path / INDEX, INDEX_ROW)["checksum"]
        features = hashlib.sha256(checksums.tobytes()).hexdigest()[:32]
    return {"content": hashlib.sha256(json.dumps(images).encode()).hexdigest(), "features": features}


def describe_dataset(manifest: Manifest) -> dict[str, Any]:
    """As format 1 had it, with each image's path below the folder that was given to `prepare`."""
    return {"captions": manifest.checksums[IMAGES], "features": manifest.extractor or manifest.fingerprint}
