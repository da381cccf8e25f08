"""The student matches the teacher's hidden states, through a learned projection."""

from torch import Tensor, nn

from lightning_modules.base import CaptioningModule
from lightning_modules.blocks.caption_decoder import Trace
from lightning_modules.blocks.captioner import Reading
from lightning_modules.teachers.teacher import OutsideTeacher


class StateTeacher(OutsideTeacher):
    """The mean squared error of the last layer's state, which starts at 1 for any teacher and any width."""

    def __init__(self, student: CaptioningModule, teacher: CaptioningModule) -> None:
        super().__init__(student, teacher)
        self.project = nn.Linear(student.captioner.decoder.width, teacher.captioner.decoder.width)
        for parameter in self.project.parameters():  # So that it does not begin by pulling at random.
            nn.init.zeros_(parameter)

    def loss(self, student: Reading, trace: Trace, teacher: Reading, target: Trace) -> Tensor:
        wanted = nn.functional.layer_norm(target.hidden[-1].float(), [self.project.out_features])
        return (self.project(trace.hidden[-1]) - wanted).square().mean(dim=1)
