"""Distillation: the student matches the teacher's distribution of the next word."""

import torch
from torch import Tensor

from datamodules.vocabulary import UNKNOWN
from lightning_modules.base import CaptioningModule
from lightning_modules.blocks.caption_decoder import Trace
from lightning_modules.blocks.captioner import Reading
from lightning_modules.teachers.teacher import OutsideTeacher

TINY = 1e-30


class WordTeacher(OutsideTeacher):
    """KL(teacher ‖ student). All the words that only one of them knows count as one, the unknown word."""

    ours: Tensor  # For each token, its outcome, which is numbered as the student's token for it.
    theirs: Tensor

    def __init__(self, student: CaptioningModule, teacher: CaptioningModule) -> None:
        super().__init__(student, teacher)
        ours = torch.arange(len(self.tokens)).masked_fill(self.tokens == UNKNOWN, UNKNOWN)
        theirs = torch.full((teacher.shape.vocabulary_size,), UNKNOWN).index_put((self.tokens,), ours)
        self.register_buffer("ours", ours, persistent=False)
        self.register_buffer("theirs", theirs, persistent=False)

    def loss(self, student: Reading, trace: Trace, teacher: Reading, target: Trace) -> Tensor:
        p = self._merged(teacher.log_probs(target), self.theirs)
        q = self._merged(student.log_probs(trace), self.ours)
        return (p * (p.clamp(min=TINY).log() - q.clamp(min=TINY).log())).sum(dim=1)

    def _merged(self, log_probs: Tensor, outcomes: Tensor) -> Tensor:
        merged = log_probs.new_zeros(len(log_probs), len(self.ours))
        return merged.scatter_add(1, outcomes.expand_as(log_probs), log_probs.exp())
