"""What a study's dataset, sources and code hold now, and whether a run or a record was made from them."""

import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from caption_metrics.scoring import references_digest
from datamodules.dataset import Dataset
from datamodules.io.paths import user_path
from datamodules.store.manifest import MANIFEST
from guidecap.config.keys import Flat
from guidecap.config.methods import stages_of, teacher_in_use
from guidecap.config.schema import Config
from guidecap.config.shaping import borrowed_stages, differences, matching, read_in, without
from guidecap.errors import ExperimentError
from guidecap.runs.borrowing import borrowed_digests
from guidecap.runs.folder import RunFolder
from guidecap.runs.identity import dataset_digest
from guidecap.runs.ingredients import THEN, after, code_digests, current_digests
from guidecap.studies.records import ResultRecord, describe_content, describe_dataset


class Inputs:
    def __init__(self, data: Path | None, split: str) -> None:
        self._path, self._split = data, split
        self._sources: dict[tuple, dict[str, str]] = {}

    @cached_property
    def _data(self) -> Dataset | None:
        return Dataset(self._path) if self._path and (self._path / MANIFEST).exists() else None

    @cached_property
    def dataset(self) -> dict[str, Any] | None:
        """As a record describes it. None until it has been prepared."""
        return {"digest": dataset_digest(self._data)} if self._data is not None else None

    def changes(self, record: ResultRecord, config: Config, settings: Flat) -> str:
        """A line for each way in which the record is not of this row."""
        found = differences(record.settings_beside(settings), settings)
        found = found or self._edited(record.digests, config)
        if self._data is None or found:
            return found
        is_old, manifest = "digest" not in record.dataset, self._data.manifest
        if is_old and manifest.extractor and manifest.format_version > 1:  # It was prepared since.
            return (
                "\n  the dataset: the record is too old to show whether it was made from the images in "
                f"{self._path}\n  (to use the record anyway, add --tables-only and leave out data=)"
            )
        if record.dataset not in (self._as_before if is_old else [self.dataset]):
            return f"\n  the dataset: {self._path} has different images, captions, splits or features"
        if is_old and record.signature["references"] != self._references:
            return (
                "\n  the references: an earlier guidecap read their accents and combining marks differently"
            )
        return ""

    def check_run(self, folder: RunFolder, config: Config, stage: str, settings: Flat) -> None:
        """Refuses a run that `train` would resume, but that could not stand beside a new seed."""
        if not RunFolder.holds_run(folder.path):
            return
        record, stages = folder.record(), stages_of(config)
        begun = [each for each in stages if folder.begun(each)]
        used = read_in(
            record.digests,
            config.method,
            [each for each in stages[: stages.index(stage) + 1] if each in begun],
        )
        # `trainer.max_epochs` cannot lengthen a stage that a later one has started from.
        closed = {
            key: value for key, value in record.trained_with.items() if key.partition(".")[0] in begun[:-1]
        }
        shorter = (
            key for key, value in without(closed, ["*.source"]).items() if settings.get(key, value) != value
        )
        found = "".join(f"\n  {key}: {closed[key]} there, {settings[key]} here" for key in shorter)
        if found := found + self._edited(used, config):
            raise ExperimentError(
                f"{folder.path} differs from the run that this study would train now:{found}\nRestore what "
                "it was trained with, or choose another out= and records=."
            )

    def _edited(self, digests: dict[str, str], config: Config) -> str:
        """A digest that either side lacks is not known, as in what format 1 stored."""
        now = after(self._of_sources(config), code_digests(config)) if digests else {}
        both = sorted(digests.keys() & now.keys())
        edited = (key for key in both if set(digests[key].split(THEN)) != set(now[key].split(THEN)))
        return "".join(f"\n  {key}: its content has changed" for key in edited)

    def _of_sources(self, config: Config) -> dict[str, str]:
        """Kept, because it reads checkpoints."""
        sources = {stage: config.stage(stage).source for stage in borrowed_stages(config)}
        if (
            name := (config.method, config.init, teacher_in_use(config), *sources.items())
        ) not in self._sources:
            paths = {stage: RunFolder(user_path(path)).best(stage) for stage, path in sources.items() if path}
            found = borrowed_digests(config, {stage: path for stage, path in paths.items() if path.exists()})
            self._sources[name] = found | matching(current_digests(config), ["init", "hsg.teacher"])
        return self._sources[name]

    @cached_property
    def _as_before(self) -> list[dict[str, Any]]:
        assert self._data is not None
        return [describe_content(self._data), describe_dataset(self._data.manifest)]

    @cached_property
    def _references(self) -> str:
        assert self._data is not None
        images = (self._data.images[index] for index in self._data.indices(self._split))
        return references_digest({image.id: image.captions for image in images if image.captions})


def check_alike(records: Iterable[ResultRecord]) -> None:
    """In one table, a name has one content, even if the source that it names has since gone."""
    seen: dict[tuple[str, str], Any] = {}
    for record in records:
        named = {
            (key, json.dumps(record.settings[key])): set(digest.split(THEN))
            for key, digest in record.digests.items()
            if key in record.settings
        }
        for name, content in (named | {("data", " ".join(record.dataset)): record.dataset}).items():
            if seen.setdefault(name, content) != content:
                raise ExperimentError(
                    f"The study's results were made from different versions of {name[0]}=, so they cannot "
                    "be in one table. Choose another out= and records=."
                )
