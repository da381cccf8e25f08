"""The side of a module that learns from a teacher from outside."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from datamodules.batch import Batch, Images
from lightning_modules.base import CaptioningModule, Term, Terms
from lightning_modules.blocks.caption_decoder import Trace
from lightning_modules.blocks.captioner import Captioner, Reading
from lightning_modules.options import DataShape, HsgOptions
from lightning_modules.self_critical import Rollout
from lightning_modules.stages import is_within
from lightning_modules.teachers.teacher import OutsideTeacher


class Student(CaptioningModule):
    """With `hsg.teacher`, a run sets `outside_teacher` before training. Nothing else needs one."""

    def __init__(self, shape: DataShape, captioner: Captioner, *, hsg: HsgOptions, **others: Any) -> None:
        super().__init__(shape, captioner, **others)
        self.hsg = hsg
        self.outside_teacher: OutsideTeacher | None = None
        self._first_labelled: int | None = None  # the position of the first image with a teacher's captions
        if hsg.teacher:
            stages = tuple(stage for stage in self.stages if stage not in hsg.replaced_stages)
            training_only = tuple(name for name in self.training_only if name != "teacher")
            vars(self).update(stages=stages, training_only=training_only)

    def trace_terms(self, batch: Batch, reading: Reading, trace: Trace) -> Terms:
        match = self._match(batch, reading, trace, batch.caption_count, self.hsg.match_weight)
        return super().trace_terms(batch, reading, trace) | match

    def rollout_terms(self, batch: Batch, reading: Reading, rollout: Rollout) -> Terms:
        count = batch.image_count * rollout.rewards.size(1)
        match = self._match(batch, reading, rollout.trace, count, self.hsg.self_critical_match_weight)
        return super().rollout_terms(batch, reading, rollout) | match

    def _match(self, batch: Batch, reading: Reading, trace: Trace, count: float, weight: float) -> Terms:
        if not (self.hsg.teacher and weight):
            return {}
        if not self.outside_teacher:
            raise RuntimeError(
                "Only `guidecap train` and `guidecap.train` load hsg.teacher. Train with one of them."
            )
        return {"match": Term(self.outside_teacher(batch.images, reading, trace) / count, weight)}

    def with_guides(self, images: Images, training_positions: Tensor | None) -> Images:
        """Guides are fitted to human captions alone, so to them an image that a teacher labelled is new."""
        if not (self.guides and self._first_labelled) or training_positions is None:
            return super().with_guides(images, training_positions)
        is_known = training_positions < self._first_labelled
        known, new = self.guides(images, training_positions * is_known).guides, self.guides(images).guides
        return images._replace(guides=known.where(is_known[:, None, None], new))

    def completed(self, weights: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        if not self.outside_teacher:
            weights = {key: each for key, each in weights.items() if not is_within(key, "outside_teacher")}
        return super().completed(weights)

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self.outside_teacher:
            self.outside_teacher.model.to(self.device)
        if self.hsg.teacher and self.hsg.labels:
            labelled = len(self.data.labels)
            self._first_labelled = len(self.data.indices("train")) - labelled if labelled else None
