"""`hsg.teacher`: the trained model that a run learns from, with its own view of the training images."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import torch

from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.io.paths import user_path
from datamodules.karpathy import KarpathyDataModule
from datamodules.loading.split import captioned
from datamodules.teachers_view import TeachersView, same_pictures, to_label
from datamodules.trained_pictures import TrainedPictures
from guidecap.config.methods import build_named, matched_stages
from guidecap.config.schema import Config
from guidecap.errors import ExperimentError
from guidecap.runs.folder import RunFolder
from guidecap.runs.identity import dataset_digest, weights_digest
from guidecap.runs.ingredients import code_digests
from guidecap.runs.memory import pictures_behind
from guidecap.runs.model_sources import check_features, read_model
from guidecap.training.data import datamodule_class
from guidecap.training.labels import Labels, write_captions
from guidecap.training.stored_module import rebuild
from lightning_modules.base import CaptioningModule
from lightning_modules.catalogue import END_TO_END
from lightning_modules.decoding.search import Search
from lightning_modules.options import TEACHERS, name_and_arguments
from lightning_modules.teachers.student import Student
from lightning_modules.teachers.teacher import OutsideTeacher

LABELLED_STAGES = {"cross_entropy", END_TO_END}  # In others, a teacher's captions would pass for references.


class Teaching:
    """Making one checks that the teacher can see every picture that it will be asked about."""

    def __init__(self, config: Config, dataset: Dataset) -> None:
        self.hsg, self.seed, self.dataset = config.hsg, config.seed, dataset
        self.name, self.matched = f"hsg.teacher={self.hsg.teacher}", matched_stages(config)
        stored = read_model(Path(str(self.hsg.teacher)), None, config.trust_code)
        self.header, (their_config, self.teacher) = stored.header, rebuild(stored, config.trust_code)
        self.to_label = self._unlabelled()
        self.labels: Labels | None = None
        try:
            data = datamodule_class(their_config)(
                self._their_data(stored.path),
                vocabulary=self.header.origin.vocabulary,
                max_length=self.teacher.shape.max_length,
            )
            check_features(data.dataset, self.header, "the teacher")
            self.teacher.ask_for_pixels(data)
        except (DataError, ExperimentError) as error:
            raise ExperimentError(
                f"{self.name}: {error} Name the teacher's dataset with hsg.teacher_data."
            ) from error
        self.view = TeachersView(data.images, self._places_in(data.dataset))
        self.pictures = pictures_behind(stored.path, self.header, data.dataset.path, dataset.path)
        seen = self.to_label + self._seen_through(data.dataset)
        self.pictures |= TrainedPictures([dataset.pictures[seen], dataset.checksums[seen]])
        self.digests = {
            "hsg.teacher": weights_digest(stored.weights),
            "hsg.teacher_data": dataset_digest(data.dataset),
        }
        if self.hsg.labels:
            own = their_config.search
            beam, penalty, trigrams = (
                max(own.beam, self.hsg.labels),
                own.length_penalty,
                own.no_repeated_trigrams,
            )
            self.search = Search(
                beam, self.hsg.labels, penalty, no_repeated_trigrams=trigrams, no_unknown=True
            )
            searched = f"{self.hsg.labels} of beam {beam}, penalty {penalty:f}"
            self.digests["hsg.labels"] = searched + ", no repeats" * trigrams
            self.their_code = {f"teacher's {key}": each for key, each in code_digests(their_config).items()}

    def _seen_through(self, theirs: Dataset) -> list[int]:
        """Our images that trained it. With other features and captions, only its dataset can tell."""
        places = same_pictures(self.dataset, range(len(self.dataset)), theirs)
        trained = set(self.pictures.among(theirs, list(places.values())))
        return [ours for ours, place in places.items() if place in trained]

    def _unlabelled(self) -> list[int]:
        indices = to_label(self.dataset) if self.hsg.labels else []
        if self.hsg.labels and not indices:
            raise ExperimentError(
                f"hsg.labels: {self.dataset.path} has no training images without captions. "
                "Prepare it with some, or leave hsg.labels out."
            )
        return indices

    def _their_data(self, checkpoint: Path) -> Path:
        """The student's own dataset serves if it is known to have the teacher's features."""
        header, run = self.header, RunFolder.around(checkpoint)
        if self.hsg.teacher_data:
            return user_path(self.hsg.teacher_data)
        if header.fingerprint == self.dataset.manifest.fingerprint:
            return self.dataset.path
        if header.extractor and header.image_fields.keys() <= self.dataset.fields.keys():
            with suppress(ExperimentError):
                check_features(self.dataset, header, checkpoint)
                return self.dataset.path
        if not (path := run.record().data if run else header.origin.path):
            raise ExperimentError(
                "The teacher needs a dataset of the training images with the features that it was trained on."
            )
        return Path(path)

    def _places_in(self, theirs: Dataset) -> dict[int, int]:
        needed = (captioned(self.dataset, "train") if self.matched else []) + self.to_label
        places = same_pictures(self.dataset, needed, theirs)
        if missing := [index for index in needed if index not in places]:
            raise ExperimentError(
                f"{self.name}: its dataset {theirs.path} lacks {len(missing):,} of the {len(needed):,} "
                f"training images that it has to see, such as {self.dataset.images[missing[0]].file}. "
                "Prepare the same images with the teacher's features, and name that dataset as "
                "hsg.teacher_data."
            )
        return places

    def more_words(self, tokenizer: str) -> list[str]:
        """Those that its captions may have, so that they do not teach the student to write <unk>."""
        return self.header.words if self.hsg.labels and self.header.origin.tokenizer == tokenizer else []

    def check(self, data: KarpathyDataModule, recorded: Mapping[str, str]) -> None:
        """`recorded` are the digests of what has already shaped the run."""
        ours, theirs = data.origin, self.header.origin
        if self.matched and (ours.tokenizer_json or ours.tokenizer) != (
            theirs.tokenizer_json or theirs.tokenizer
        ):
            raise ExperimentError(
                f"{self.name} uses the tokenizer {theirs.tokenizer}, and the student uses {ours.tokenizer}. "
                f"Set captions.tokenizer={theirs.tokenizer}, or use only the teacher's captions, with "
                "hsg.labels=1 and hsg.match_weight=0."
            )
        for name, value in data.extras(0).items() if self.hsg.labels else ():
            if isinstance(value, list):
                raise ExperimentError(
                    f"hsg.labels: a teacher's captions would have no value for the field {name}. "
                    "Prepare the dataset without it."
                )
        parts = {"hsg.teacher": "weights", "hsg.teacher_data": "dataset", "hsg.labels": "search settings"}
        for key, digest in self.digests.items():
            if recorded.get(key, digest) != digest:
                raise ExperimentError(
                    f"{self.name} is not the teacher that this run began with: there has been a change in "
                    f"its {parts[key]}. Restore it, or choose another out=."
                )

    def hand_to(self, student: CaptioningModule) -> None:
        if not self.matched:
            return
        assert isinstance(student, Student)
        name, arguments = name_and_arguments(self.hsg.match)
        named = {TEACHERS.get(name, name): arguments}
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            student.outside_teacher = build_named(
                named, "hsg.match", OutsideTeacher, student=student, teacher=self.teacher
            )

    def label(self, folder: RunFolder, device: torch.device, most: int | None = None) -> None:
        """Takes the captions that the run has kept, or else has the teacher write them."""
        if not (indices := self.to_label[:most]):
            return
        made_from = self.digests | {"data": dataset_digest(self.dataset)}
        if folder.labels.exists() and (kept := Labels.read(folder.labels)).made_from == made_from:
            self.labels = kept
        else:
            inputs = made_from | self.their_code
            captions = write_captions(self.teacher, self.view, indices, self.search, device, inputs)
            files = [self.dataset.images[index].file for index in indices]
            self.labels = Labels(made_from, indices, files, captions)

    def keep_labels_in(self, folder: RunFolder) -> None:
        assert self.labels
        self.labels.write(folder.labels)

    def start_stage(self, data: KarpathyDataModule, stage: str) -> None:
        labels = self.labels
        self.serve(data, stage, dict(zip(labels.indices, labels.captions, strict=True)) if labels else {})

    def serve(self, data: KarpathyDataModule, stage: str, captions: Mapping[int, Sequence[str]]) -> None:
        data.teach(captions if stage in LABELLED_STAGES else {}, self.view if stage in self.matched else None)
