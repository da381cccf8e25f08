"""Fills shards, and finishes the dataset once all of them are done."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.captions.cleaning import clean
from datamodules.captions.kept_fields import KeptFields
from datamodules.captions.records import CaptionedImage
from datamodules.errors import DataError
from datamodules.features.extractors import same_features
from datamodules.features.reused import ReusedFeatures
from datamodules.features.source import FeatureSource, current_keys
from datamodules.io.atomic import atomic_file, remove_partial_files, write_json, write_text
from datamodules.io.lock import FolderLock
from datamodules.io.progress import Progress
from datamodules.problems import counted, listed
from datamodules.store.extras import write_extras
from datamodules.store.index import DIGEST, INDEX_ROW, fingerprint_of
from datamodules.store.linking import link_features, one_image_folder
from datamodules.store.manifest import (
    ARRAYS,
    FEATURES,
    FIELDS,
    FORMAT_VERSION,
    IMAGES,
    INDEX,
    PICTURES,
    Manifest,
    checksum_of,
)
from datamodules.store.shards import DONE, LMDB, STARTED, Shard, read_note
from datamodules.store.writer import ShardWriter

log = logging.getLogger(__name__)

PROBLEMS = "problems.txt"


@dataclass
class Build:
    out: Path
    source: FeatureSource
    settings: dict[str, Any]
    inputs: dict[str, str]
    image_folders: dict[str, Path]
    known_problems: list[str]
    skip_bad: bool
    kept: KeptFields
    # For a drawn split: gives the images their final splits, once their pictures' digests are known.
    settle_splits: Callable[[Sequence[CaptionedImage], Sequence[int]], Sequence[CaptionedImage]] | None = None
    _checked: set[Shard] = field(default_factory=set)  # those that are known to hold the input as it is now

    @cached_property
    def _extractor(self) -> dict[str, Any] | None:
        return self.source.start()

    def fill(self, shard: Shard) -> None:
        if (before := self._done(shard)) and not self._outdated({shard: before}):
            return
        folder = self.out / shard.folder
        extractor = self._extractor  # Weights load before anything is written.
        for path in self.out.glob(f"{FEATURES}/*/{STARTED}"):
            if (other := read_note(path)) and not same_features(other["extractor"], extractor):
                raise DataError(
                    f"{self.out} was started with different backbone weights. Use the same weights, or name "
                    "another folder."
                )
        with FolderLock(folder) as lock:
            if self._done(shard) not in (None, before):  # Another process has just done it.
                return
            remove_partial_files(folder)
            (folder / DONE).unlink(missing_ok=True)
            note = {"format_version": FORMAT_VERSION, "settings": self.settings, "extractor": extractor}
            write_json(folder / STARTED, note | {"shards": shard.count})
            problems: list[str] = []
            if linked := self._link(shard):
                rows, files = linked
            else:
                with ShardWriter(folder / LMDB, lock.check) as writer:
                    (rows, problems), files = self._copy(shard, writer), [LMDB]
            self._report(problems, folder)
            lock.check()
            write_json(
                folder / DONE,
                note | {"inputs": self.inputs, "rows": rows, "files": files, "problems": problems},
                None,
            )
        self._checked.add(shard)

    def _link(self, shard: Shard) -> tuple[list[list[Any]], list[str]] | None:
        if isinstance(self.source, ReusedFeatures) and shard.count == 1:
            return link_features(self.source.held, self.out / shard.folder)
        return None

    def _copy(self, shard: Shard, writer: ShardWriter) -> tuple[list[list[Any]], list[str]]:
        positions = shard.positions(len(self.source.images))
        if writer.stored:
            log.info("Resuming: %s already stored.", counted(len(writer.stored), "image"))
        found, problems = [], []
        with Progress("Features", len(positions)) as progress:
            for item in self.source.read(positions, writer.stored):
                if isinstance(item, str):
                    problems.append(item)
                else:
                    if item.features and item.key not in writer.stored:
                        writer.put(item.key, item.features.to_bytes(), item.picture)
                    found.append((item.position, item.key, item.place, writer.stored[item.key]))
                if isinstance(item, str) or item.features:
                    progress.advance()
                else:
                    progress.skip()
        usual = Counter(stored[3:] for *_, stored in found).most_common(1)
        rows = []
        for position, key, place, stored in found:
            if stored[3:] == usual[0][0]:
                rows.append([position, key.hex(), *stored, 0])  # The last is the number of its file.
            else:
                problems.append(
                    f"{place}: its region and global vectors have the widths {stored[3:]}, but most images "
                    f"have {usual[0][0]}"
                )
        return rows, problems

    def _report(self, problems: list[str], folder: Path) -> None:
        (folder / PROBLEMS).unlink(missing_ok=True)
        if problems and not self.skip_bad:
            write_text(folder / PROBLEMS, "\n".join(problems) + "\n")
            raise DataError(
                f"{counted(len(problems), 'problem')}, listed in {folder / PROBLEMS}:\n{listed(problems)}\n"
                "Fix them, or add --skip-bad to continue without those images. The work so far is kept."
            )

    def _done(self, shard: Shard) -> dict[str, Any] | None:
        note = read_note(self.out / shard.folder / DONE)
        wanted = {"format_version": FORMAT_VERSION, "settings": self.settings, "inputs": self.inputs}
        current = note and all(note[name] == value for name, value in wanted.items())
        files = note.get("files") if note and current else None
        return note if files and all((self.out / shard.folder / name).exists() for name in files) else None

    def _outdated(self, notes: dict[Shard, dict[str, Any]]) -> list[Shard]:
        """Those of the finished shards whose input has changed since."""
        rows = {shard: note["rows"] for shard, note in notes.items() if shard not in self._checked}
        positions = sorted(row[0] for each in rows.values() for row in each)
        keys = current_keys(self.source, positions) if positions else {}
        for shard, each in rows.items():
            if all(keys.get(position) == bytes.fromhex(key) for position, key, *_ in each):
                self._checked.add(shard)
        return [shard for shard in notes if shard not in self._checked]

    def finish(self, count: int) -> Manifest | None:
        """None while shards remain. No lock: shards that end together write the same files, atomically."""
        shards = [Shard(number, count) for number in range(count)]
        notes = [note for shard in shards if (note := self._done(shard))]
        if len(notes) < count:
            log.info(
                "%d of %d shards are done. The dataset will be complete when the last one finishes.",
                len(notes),
                count,
            )
            return None
        if outdated := self._outdated(dict(zip(shards, notes, strict=True))):
            raise DataError(
                f"Input files have changed since shard {outdated[0].number} of {self.out} was made. Run the "
                "command again without --shard. The work on the other images is kept."
            )
        rows, files = [], list[str]()
        for shard, note in zip(shards, notes, strict=True):
            rows += [[*row, len(files) + number] for *row, number in note["rows"]]
            files += [(shard.folder / name).as_posix() for name in note["files"]]
        rows.sort()
        problems = list(
            dict.fromkeys(self.known_problems + [line for note in notes for line in note["problems"]])
        )
        if not rows:
            raise DataError(f"No image could be used:\n{listed(problems)}")
        positions, keys, feature_checksums, pictures, regions, region_widths, pooled_widths, numbers = zip(
            *rows, strict=True
        )
        alike = all(same_features(note["extractor"], notes[0]["extractor"]) for note in notes)
        if not alike or len({*zip(region_widths, pooled_widths, strict=True)}) > 1:
            raise DataError(f"The shards of {self.out} hold different kinds of features. Use a new folder.")

        index = np.array([*zip(numbers, map(bytes.fromhex, keys), feature_checksums, strict=True)], INDEX_ROW)
        with atomic_file(self.out / INDEX) as file:
            file.write(index.tobytes())
        with atomic_file(self.out / PICTURES) as file:
            file.write(np.array(pictures, DIGEST).tobytes())
        images: Sequence[CaptionedImage] = [self.source.images[position] for position in positions]
        images = self.settle_splits(images, pictures) if self.settle_splits else images
        self._write_images(images)
        small, large = [IMAGES, INDEX, PICTURES], []
        if self.kept.fields:
            write_extras(self.out, self.kept.extras(images))
            small, large = [*small, FIELDS], [ARRAYS]
        if problems:
            write_text(self.out / "skipped.txt", "\n".join(problems) + "\n")
            log.warning(
                "Skipped the following, which are all listed in %s:\n%s",
                self.out / "skipped.txt",
                listed(problems),
            )
        images_folder = one_image_folder(self.image_folders, self.out)
        checksums = {name: checksum_of(self.out / name) for name in small}
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            fingerprint=fingerprint_of(checksums, index),
            region_width=region_widths[0],
            pooled_width=pooled_widths[0],
            max_regions=max(regions),
            extractor=notes[0]["extractor"],
            images_folder=str(images_folder) if images_folder else None,
            image_folders={label: str(path.resolve()) for label, path in self.image_folders.items() if label},
            splits=dict(Counter(str(image.split) for image in images)),
            settings=self.settings,
            inputs=self.inputs,
            shards=files,
            sizes={name: (self.out / name).stat().st_size for name in (*small, *large, *files)},
            checksums=checksums,
            skipped=len(problems),
            fields={name: asdict(each) for name, each in sorted(self.kept.fields.items())},
        )
        manifest.write(self.out)
        return manifest

    def _write_images(self, images: Sequence[CaptionedImage]) -> None:
        with atomic_file(self.out / IMAGES) as file:
            for number, image in enumerate(images):
                record = {
                    "id": image.id,
                    "file": image.file,
                    "split": image.split,
                    "captions": image.captions,
                    "tokenised": tuple(map(clean, image.captions)),
                }
                file.write((b",\n" if number else b"[\n") + json.dumps(record).encode())
            file.write(b"\n]\n")
