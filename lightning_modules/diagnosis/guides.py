"""What do the guides know, and at which words does the decoder follow them?"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from datamodules.batch import Batch, Images
from datamodules.vocabulary import FIRST_WORD, Vocabulary
from lightning_modules.blocks.captioner import Captioner, Reading
from lightning_modules.diagnosis.measuring import Checks, Diagnosis, Figure, Mean, Probe, measure, nll
from lightning_modules.guides.guide_set import GuideSet

TOP, RETRIEVED = 5, 3
COMMONEST = 100  # words, whose mean gates are ranked
WIDE_GAP = 0.1


class Hints(NamedTuple):
    """What the guides say of one image, each by its name."""

    words: dict[str, list[str]]  # the highest first
    retrieved: dict[str, list[str]]  # the nearest first, for the guides that look up captions


def hints(guides: GuideSet, stored: Images, vocabulary: Vocabulary, count: int = TOP) -> list[Hints]:
    scores = guides(stored).guides
    if scores is None:
        return [Hints({}, {}) for _ in stored.pooled]
    best = FIRST_WORD + scores[..., FIRST_WORD:].argsort(dim=2, descending=True)[..., :count]
    found = {name: store.retrieved(stored, RETRIEVED) for name, store in guides.stores.items()}
    return [
        Hints(
            {
                name: [vocabulary.label(token) for token in tokens]
                for name, tokens in zip(guides.by_name, own, strict=True)
            },
            {name: captions[row] for name, captions in found.items()},
        )
        for row, own in enumerate(best.tolist())
    ]


def diagnose_guides(
    guides: GuideSet, captioner: Captioner, vocabulary: Vocabulary, probe: Probe, stored: Images
) -> Diagnosis:
    """`stored` is the first batch of `probe.val` before it was preprocessed."""
    names = list(guides.by_name)
    train = measure(_precision, probe.train)
    val = measure(lambda batch: _precision(batch) | _use(captioner, batch), probe.val)
    figures: dict[str, Figure] = {"nll": val["nll"].item()}
    findings = []
    for at, name in enumerate(names):
        own = {"train_precision": train["precision"][at].item()}
        own |= {key: val[key][at].item() for key in ("precision", "nll_shuffled", "gate")}
        figures[name] = own
        findings.append(
            f"Of the top {TOP} words of the guide `{name}`, {own['precision']:.0%} are in a validation "
            f"image's captions. The NLL is {val['nll']:.2f} with the guide's scores for the right image, "
            f"and {own['nll_shuffled']:.2f} with its scores for another image. Its mean gate is "
            f"{own['gate']:.2f}{_extremes(val, at, vocabulary)}."
        )
        if own["train_precision"] > own["precision"] + WIDE_GAP:
            findings.append(
                f"`{name}` over-fits: {own['train_precision']:.0%} of its top words are in a training "
                "image's captions, so the decoder may learn to trust it too much."
            )
    batch = next(iter(probe.val))
    example = _example(hints(guides, stored, vocabulary)[0], captioner(batch.images), batch, vocabulary)
    return Diagnosis(figures, findings + example)


def _precision(batch: Batch) -> Checks:
    scores, captions = batch.images.guides, batch.captions
    assert scores is not None
    mentioned = scores.new_zeros(len(scores), scores.size(2))
    mentioned[captions.image, captions.targets] = 1
    best = FIRST_WORD + scores[..., FIRST_WORD:].argsort(dim=2, descending=True)[..., :TOP]
    hits = mentioned[:, None].take_along_dim(best, dim=2)
    return {"precision": Mean(hits.mean(dim=2).sum(dim=0), len(hits))}


def _use(captioner: Captioner, batch: Batch) -> Checks:
    scores, reading = batch.images.guides, captioner(batch.images)
    assert scores is not None

    def shuffled(guide: int) -> Tensor:
        mixed = scores.clone()
        mixed[:, guide] = scores[:, guide].roll(1, 0)
        return nll(captioner(batch.images._replace(guides=mixed)), batch).total

    gates, words = reading.gate_values(reading.run(batch.captions)), batch.captions.targets
    uses = words.bincount(minlength=scores.size(2)).to(gates.dtype)
    return {
        "nll": nll(reading, batch),
        "nll_shuffled": Mean(torch.stack([*map(shuffled, range(scores.size(1)))]), batch.caption_count),
        "gate": Mean(gates.sum(dim=0), len(gates)),
        "gate_by_word": Mean(
            gates.new_zeros(len(uses), gates.size(1)).index_add(0, words, gates), uses[:, None]
        ),
        "uses": Mean(uses, 1),
    }


def _extremes(val: dict[str, Tensor], guide: int, vocabulary: Vocabulary) -> str:
    common = FIRST_WORD + val["uses"][FIRST_WORD:].argsort(descending=True)[:COMMONEST]
    ranked = common[val["gate_by_word"][common, guide].argsort(descending=True)].tolist()
    highest, lowest = (
        _quoted([vocabulary.label(token) for token in part]) for part in (ranked[:3], ranked[:-4:-1])
    )
    return f". Among common words, the gate is highest before {highest}, and lowest before {lowest}"


def _example(found: Hints, reading: Reading, batch: Batch, vocabulary: Vocabulary) -> list[str]:
    trace = reading.run(batch.captions)
    first = trace.captions.slot == 0
    words = [vocabulary.label(token) for token in trace.captions.targets[first].tolist()]
    sentences = []
    for name, gates in zip(found.words, reading.gate_values(trace)[first].T.tolist(), strict=True):
        looked_up = (
            f", from captions such as {_quoted(found.retrieved[name])}" if found.retrieved.get(name) else ""
        )
        along = " ".join(f"{word} ({gate:.2f})" for word, gate in zip(words, gates, strict=True))
        sentences.append(
            f"For one validation image, `{name}` suggests {_quoted(found.words[name])}{looked_up}. "
            f"Its gate along a human caption is: {along}."
        )
    return sentences


def _quoted(texts: Sequence[str]) -> str:
    return ", ".join(f'"{text}"' for text in texts)
