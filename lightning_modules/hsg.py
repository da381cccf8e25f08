"""Hidden State Guidance (Wu and Mooney 2019), for any decoder that starts from one or two vectors."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from datamodules.batch import Batch
from lightning_modules.base import Stage, Term, Terms
from lightning_modules.blocks.caption_decoder import Trace
from lightning_modules.blocks.captioner import Captioner, Reading
from lightning_modules.blocks.first_state import StateTransformation
from lightning_modules.blocks.pretrained import copy_sharing_frozen
from lightning_modules.blocks.teacher import CaptionEncoder, Teacher
from lightning_modules.diagnosis.hsg import diagnose_hsg, leads, teacher_checks
from lightning_modules.diagnosis.measuring import Checks, Diagnosis, Probe
from lightning_modules.options import DataShape, HsgOptions, Optimisation, TeacherForcing
from lightning_modules.self_critical import Rollout, mean_of_others
from lightning_modules.teachers.student import Student

log = logging.getLogger(__name__)


class HiddenStateGuidance(Student):
    """Adds HSG, which trains the captioner to match the hidden states of a teacher that read the captions.

    With `hsg.teacher`, a trained model is the teacher instead, and `Student` learns from it.
    """

    stages: ClassVar[tuple[str, ...]] = ("teacher", "transformation", *Student.stages)
    training_only: ClassVar[tuple[str, ...]] = ("teacher",)

    def __init__(self, shape: DataShape, captioner: Captioner, *, hsg: HsgOptions, **others: Any) -> None:
        super().__init__(shape, captioner, hsg=hsg, **others)
        if hsg.teacher:
            return
        decoder = captioner.decoder
        # The teacher starts from its encoder, and the student from an estimate of that.
        captioner.start = None
        encoder = CaptionEncoder(shape.vocabulary_size, shape.region_width, hsg.embedding, decoder.width)
        self.teacher = Teacher(encoder, copy_sharing_frozen(captioner))
        captioner.start = StateTransformation(shape.pooled_width, decoder)

    @classmethod
    def check_settings(cls, settings: Mapping[str, Any]) -> None:
        super().check_settings(settings)
        alone = settings["self_critical.epochs"] and settings["self_critical.samples"] < 2
        if alone and not settings["hsg.teacher"]:
            raise ValueError(
                "self_critical.samples must be at least 2 for Hidden State Guidance, which centres each "
                "sample's word-level reward on the others"
            )

    def teacher_stage(self) -> Stage:
        return Stage(self.teacher_terms, trains="teacher", validation=self._teachers_word_loss)

    def transformation_stage(self) -> Stage:
        return Stage(
            self.transformation_terms,
            trains="captioner.start",
            validation=lambda batch: (self.transformation_terms(batch)["states"].value, None),
        )

    def start_stage(
        self, stage: str, optimisation: Optimisation | None = None, forcing: TeacherForcing | None = None
    ) -> None:
        super().start_stage(stage, optimisation, forcing)
        if stage == "transformation" and "teacher" not in self.inherited:
            # The student starts as the teacher's decoder. This stage changes neither, so resuming is safe.
            self.captioner.load_state_dict(self.teacher.captioner.state_dict(), strict=False)

    def weights_from(self, weights: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """A model that has no teacher gives its own decoder to ours."""
        weights = super().weights_from(weights)
        return {f"teacher.{name}": tensor for name, tensor in weights.items()} | dict(weights)

    def teacher_terms(self, batch: Batch) -> Terms:
        words, reading = self._teachers_word_loss(batch)
        return {"words": Term(words)} | self.reading_terms(batch, reading)

    def _teachers_word_loss(self, batch: Batch) -> tuple[Tensor, Reading]:
        return self.word_loss(batch, self.teacher(batch.images, batch.captions))

    def transformation_terms(self, batch: Batch) -> Terms:
        assert self.captioner.start is not None
        estimate = self.captioner.decoder.start_vectors(self.captioner.start(batch.images.pooled))
        distance = _squared_distance(estimate, self.teacher.start_vectors(batch.images, batch.captions))
        return {"states": Term(distance.sum() / batch.image_count)}

    def state_losses(self, batch: Batch, reading: Reading, trace: Trace) -> tuple[Tensor, Tensor]:
        """L(s,0) for each image, and L(s,t) as (images, captions, time), both decoders fed the same words.

        The loss at a token's place belongs to the state that predicts that token.
        """
        with torch.no_grad():
            teacher = self.teacher(batch.images, batch.captions)
            target = teacher.run(trace.captions)
        return self.distances(reading, trace, teacher, target)

    @staticmethod
    def distances(reading: Reading, trace: Trace, teacher: Reading, target: Trace) -> tuple[Tensor, Tensor]:
        first = _squared_distance(reading.start_vectors, teacher.start_vectors)
        return first, trace.captions.unpack(_squared_distance(trace.hidden, target.hidden))

    def trace_terms(self, batch: Batch, reading: Reading, trace: Trace) -> Terms:
        if self.hsg.teacher:
            return super().trace_terms(batch, reading, trace)
        first, later = self.state_losses(batch, reading, trace)
        total = (first * (batch.captions.lengths > 0).sum(dim=1)).sum() + later.sum()
        states = Term(total / batch.caption_count, self.hsg.cross_entropy_weight)
        return super().trace_terms(batch, reading, trace) | {"states": states}

    def rollout_terms(self, batch: Batch, reading: Reading, rollout: Rollout) -> Terms:
        if self.hsg.teacher:
            return super().rollout_terms(batch, reading, rollout)
        samples, weight = rollout.rewards.size(1), self.hsg.self_critical_weight
        if samples < 2:
            raise ValueError(
                "Hidden State Guidance needs two samples or more, to centre its word-level reward"
            )
        first, later = self.state_losses(batch, reading, rollout.trace)
        costs = later.detach()
        # A word is charged for the states after the one that chose it: only those depend on it.
        to_come = costs.sum(dim=2, keepdim=True) - costs.cumsum(dim=2)
        policy = -((to_come - mean_of_others(to_come)) * rollout.nll).sum()
        count = batch.image_count * samples
        terms = {
            "state_policy": Term(policy / count, weight),
            "states": Term((samples * first.sum() + later.sum()) / count, weight),
        }
        return super().rollout_terms(batch, reading, rollout) | terms

    def checks(self, batch: Batch, reading: Reading | None) -> Checks:
        has_student = not self.hsg.teacher and self.stages.index(self.stage) > self.stages.index("teacher")
        return super().checks(batch, reading) | (teacher_checks(self, batch) if has_student else {})

    def diagnose(self, probe: Probe) -> dict[str, Diagnosis]:
        return super().diagnose(probe) | ({} if self.hsg.teacher else {"hsg": diagnose_hsg(self, probe)})

    def word_losses(self, batch: Batch, reading: Reading, trace: Trace) -> Tensor | None:
        return None if self.hsg.teacher else self.state_losses(batch, reading, trace)[1]

    def on_train_end(self) -> None:
        """Warns before the next stage is spent. After `transformation` the student is a plain decoder."""
        super().on_train_end()
        teacher, student = (
            self.trainer.callback_metrics.get(f"val/{who}_nll") for who in ("teacher", "student")
        )
        if teacher is None or student is None or self.stage not in ("transformation", "cross_entropy"):
            return
        if self.trainer.is_global_zero and not leads(teacher.item(), student.item()):
            log.warning(
                "After the %s stage, the teacher predicts captions no better than a decoder that sees only "
                "the image: their negative log-likelihoods on validation are %.2f and %.2f. Guidance from "
                "it is unlikely to help. Train the teacher for longer, or see `guidecap diagnose`.",
                *(self.stage, teacher, student),
            )


def _squared_distance(student: Sequence[Tensor], teacher: Sequence[Tensor]) -> Tensor:
    """Over every layer's hidden state, for each row."""
    return (torch.cat(tuple(student), dim=1) - torch.cat(tuple(teacher), dim=1)).square().sum(dim=1)
