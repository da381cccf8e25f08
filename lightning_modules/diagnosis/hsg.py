"""Does HSG's teacher know more than its student, and does the student follow it?"""

from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from datamodules.batch import Batch, Captions
from lightning_modules.blocks.caption_decoder import Trace
from lightning_modules.blocks.captioner import Captioner, Reading
from lightning_modules.blocks.teacher import Teacher
from lightning_modules.decoding.sampling import generate
from lightning_modules.diagnosis.decoder import SAMPLES
from lightning_modules.diagnosis.measuring import (
    Checks,
    Diagnosis,
    Figure,
    Mean,
    Probe,
    measure,
    nll,
    shuffled,
)
from lightning_modules.options import DataShape, HsgOptions

LEAST_LEAD = 0.01  # A teacher whose NLL is not this share below another is no better than it.
WEAK_CORRELATION = 0.3


class TeacherAndStudent(Protocol):
    """What the checks read of a method."""

    shape: DataShape
    hsg: HsgOptions
    captioner: Captioner
    teacher: Teacher

    def state_losses(self, batch: Batch, reading: Reading, trace: Trace) -> tuple[Tensor, Tensor]: ...

    def distances(
        self, reading: Reading, trace: Trace, teacher: Reading, target: Trace
    ) -> tuple[Tensor, Tensor]: ...


def leads(teacher_nll: float, other_nll: float) -> bool:
    return teacher_nll < (1 - LEAST_LEAD) * other_nll


def teacher_checks(module: TeacherAndStudent, batch: Batch) -> Checks:
    """The cheap ones: a pass of each decoder along the human captions."""
    return _compared(module, batch)[0]


def diagnose_hsg(module: TeacherAndStudent, probe: Probe) -> Diagnosis:
    means = measure(partial(_along_human_captions, module), probe.val)
    found = {name: mean.item() for name, mean in means.items() if mean.dim() == 0}
    reward = _word_reward(module, probe)
    by_position = means["state_loss_by_position"].tolist()
    while len(by_position) > 1 and not by_position[-1]:  # No caption is that long.
        by_position.pop()
    figures: dict[str, Figure] = {
        **found,
        "state_loss_by_layer": means["state_loss_by_layer"].tolist(),
        "state_loss_by_position": by_position,
        "word_reward": reward,
    }
    findings = [_on_reading(found), _on_lead(found), _on_following(found), _on_length(reward)]
    return Diagnosis(figures, findings)


def _compared(module: TeacherAndStudent, batch: Batch) -> tuple[Checks, Trace, Trace]:
    student, teacher = module.captioner(batch.images), module.teacher(batch.images, batch.captions)
    ours, theirs = student.run(batch.captions), teacher.run(batch.captions)
    first, later = module.distances(student, ours, teacher, theirs)
    first = (first * (batch.captions.lengths > 0).sum(dim=1)).sum()
    totals = {
        "teacher_nll": teacher.nll(theirs).sum(),
        "student_nll": student.nll(ours).sum(),
        "state_loss": first + later.sum(),
    }
    return {name: Mean(total, batch.caption_count) for name, total in totals.items()}, ours, theirs


def _along_human_captions(module: TeacherAndStudent, batch: Batch) -> Checks:
    checks, ours, theirs = _compared(module, batch)
    captions, count = batch.captions, batch.caption_count
    pairs = zip(ours.hidden, theirs.hidden, strict=True)
    losses = torch.stack([(a - b).square().sum(dim=1) for a, b in pairs], dim=1)  # (tokens, layers)
    # What the state loss would be if the student's states were those of other words.
    mixed = torch.randperm(len(losses), device=losses.device)
    chance = (torch.cat(ours.hidden, dim=1)[mixed] - torch.cat(theirs.hidden, dim=1)).square().sum()

    def by_position(values: Tensor) -> Tensor:
        return values.new_zeros(module.shape.max_length).index_add(0, captions.time, values)

    return checks | {
        "teacher_nll_shuffled": nll(module.teacher(batch.images, shuffled(captions)), batch),
        "state_loss_start": Mean(checks["state_loss"].total - losses.sum(), count),
        "state_loss_words": Mean(losses.sum(), count),
        "state_loss_words_shuffled": Mean(chance, count),
        "state_loss_by_layer": Mean(losses.sum(dim=0), count),
        "state_loss_by_position": Mean(
            by_position(losses.sum(dim=1)), by_position(torch.ones_like(losses[:, 0]))
        ),
    }


def _word_reward(module: TeacherAndStudent, probe: Probe) -> dict[str, float]:
    """How a sample's word reward moves with its length, among the samples of one image."""

    def checks(batch: Batch) -> Checks:
        reading = module.captioner(batch.images)
        sampled = generate(reading, module.shape.max_length, samples=SAMPLES)
        trace = reading.run(Captions.pack(sampled.tokens, sampled.lengths))
        rewards = -module.state_losses(batch, reading, trace)[1].sum(dim=2)
        length, reward = (
            each - each.mean(dim=1, keepdim=True) for each in (sampled.lengths.float(), rewards)
        )
        parts = {"mean": sampled.lengths, "length": length**2, "reward": reward**2, "both": length * reward}
        return {name: Mean(part.sum(), part.numel()) for name, part in parts.items()}

    found = {name: mean.item() for name, mean in measure(checks, probe.val).items()}
    return {
        "sampled_length": found["mean"],
        "length_correlation": found["both"] and found["both"] / (found["length"] * found["reward"]) ** 0.5,
        "per_extra_word": found["both"] and module.hsg.self_critical_weight * found["both"] / found["length"],
    }


def _on_reading(found: dict[str, float]) -> str:
    own, other = found["teacher_nll"], found["teacher_nll_shuffled"]
    verdict = "reads the captions" if leads(own, other) else "makes almost no use of the captions"
    return (
        f"The teacher {verdict}: its NLL is {own:.2f} with an image's own captions, and {other:.2f} with "
        "another image's."
    )


def _on_lead(found: dict[str, float]) -> str:
    teacher, student = found["teacher_nll"], found["student_nll"]
    if not leads(teacher, student):
        return (
            f"It predicts captions no better than the student, whose NLL is {student:.2f}, so it has "
            "nothing to teach."
        )
    return (
        f"Its NLL is {1 - teacher / student:.1%} below the student's {student:.2f}. Some of that advantage "
        "may come from copying the captions that it reads, which a student cannot do."
    )


def _on_following(found: dict[str, float]) -> str:
    words, chance = found["state_loss_words"], found["state_loss_words_shuffled"]
    return (
        f"The state loss is {found['state_loss']:,.1f} for a caption, of which {words:,.1f} comes from its "
        f"words and the rest from the initial state. The words' part is {words and words / chance:.0%} of "
        "the loss between the states of unrelated words. A student that matched its teacher exactly would "
        "have 0%."
    )


def _on_length(reward: dict[str, float]) -> str:
    correlation = reward["length_correlation"]
    verdict = "favours short captions" if correlation < 0 else "favours long captions"
    return (
        f"The word reward {verdict if abs(correlation) > WEAK_CORRELATION else 'hardly depends on length'}: "
        f"its correlation with length is {correlation:+.2f}, "
        f"in samples of {reward['sampled_length']:.1f} tokens. "
        f"At this run's λ, one more word is worth {100 * reward['per_extra_word']:+.2f} CIDEr ×100."
    )
