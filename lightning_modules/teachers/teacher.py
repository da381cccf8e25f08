"""What a teacher from outside is."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from datamodules.batch import Images
from datamodules.teachers_view import teachers_images
from datamodules.vocabulary import END, FIRST_WORD, UNKNOWN, Vocabulary
from lightning_modules.base import CaptioningModule
from lightning_modules.blocks.caption_decoder import Trace
from lightning_modules.blocks.captioner import Reading


class OutsideTeacher(nn.Module, ABC):
    """A frozen model that reads the same words as the student. A subclass says what the student matches.

    Any layers that a subclass adds are trained with the student, and are left out of exports.

    Args:
        student: The module that learns.
        teacher: The trained module, which has the same tokenizer.
    """

    model: CaptioningModule
    tokens: Tensor  # (the student's vocabulary,): the teacher's id of each token, or UNKNOWN

    def __init__(self, student: CaptioningModule, teacher: CaptioningModule) -> None:
        super().__init__()
        assert student.origin and teacher.origin
        # Not as a submodule, so that no checkpoint, optimiser or DDP takes it.
        vars(self)["model"] = teacher.requires_grad_(False).eval()
        tokens = _translation(student.origin.vocabulary, teacher.origin.vocabulary)
        self.register_buffer("tokens", tokens, persistent=False)

    @abstractmethod
    def loss(self, student: Reading, trace: Trace, teacher: Reading, target: Trace) -> Tensor:
        """Gives the loss at each token, (tokens,).

        Args:
            student: What the student made of the images.
            trace: Its path along the captions.
            teacher: What the teacher made of the same pictures.
            target: Its path along the same captions.
        """

    def forward(self, images: Images, student: Reading, trace: Trace) -> Tensor:
        """The loss, summed over the trace."""
        captions = trace.captions
        translated = captions._replace(
            inputs=self.tokens[captions.inputs], targets=self.tokens[captions.targets]
        )
        with torch.no_grad():
            teacher = self.model(teachers_images(images))
            target = teacher.run(translated)
        return captions.masked(self.loss(student, trace, teacher, target)).sum()


def _translation(ours: Vocabulary, theirs: Vocabulary) -> Tensor:
    ids = {word: token for token, word in enumerate(theirs.words, FIRST_WORD)}
    return torch.tensor([END, UNKNOWN, *(ids.get(word, UNKNOWN) for word in ours.words)])
