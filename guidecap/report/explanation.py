"""What lay behind a caption, found by feeding its words to the model again."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor

from datamodules.batch import Batch, Captions
from datamodules.collation import Example
from datamodules.features.record import Features, grid_boxes
from datamodules.vocabulary import END, FIRST_WORD, References
from guidecap.evaluation.loading import TrainedModel
from lightning_modules.diagnosis.guides import hints

Caption = str | Sequence[int]  # Text, or the model's own token ids, which its text may not give back.

TOP_WORDS = 12


@dataclass(frozen=True)
class Explanation:
    """How a model chose each word of a caption. An attribute that its method does not have is None or empty.

    Attributes:
        words: The caption's words or pieces, and then `<end>` unless the caption was cut off.
        boxes: Each region's box as fractions of the picture, (regions, 4).
        attention: The attention at the step that chose each word, (words, regions).
        thought_attention: Review Net's attention over its review steps, (words, review steps).
        review_attention: The attention of each review step, (review steps, regions).
        guides: For each guide or guiding vector, the words that it scores highest, the highest first.
        state_losses: HSG's state loss at each word, (words,).
        log_probabilities: The natural log of each word's probability, (words,).
        gates: For each of `guides=[…]`, its gate at each word, (words,).
        retrieved: For each guide that looks up training captions, those that it found.
    """

    words: list[str]
    boxes: np.ndarray | None
    attention: np.ndarray | None
    thought_attention: np.ndarray | None
    review_attention: np.ndarray | None
    guides: dict[str, list[str]]
    state_losses: np.ndarray | None
    log_probabilities: np.ndarray
    gates: dict[str, np.ndarray] = field(default_factory=dict)
    retrieved: dict[str, list[str]] = field(default_factory=dict)

    @property
    def grid(self) -> tuple[int, int] | None:
        """Rows and columns, if the regions tile the picture."""
        if self.boxes is None:
            return None
        rows = len(np.unique(self.boxes[:, 1]))
        columns, rest = divmod(len(self.boxes), rows)
        tiled = not rest and np.allclose(self.boxes, grid_boxes(rows, columns), atol=1e-4)
        return (rows, columns) if tiled else None


@torch.no_grad()
def explain(
    model: TrainedModel,
    given: Sequence[Example | Features],
    captions: Sequence[Caption],
    references: Sequence[Sequence[str]] | None = None,
) -> list[Explanation]:
    """Takes a caption for each image. Only with their `references` are the words' losses found."""
    module, vocabulary = model.module, model.vocabulary
    examples = [each if isinstance(each, Example) else Example(each) for each in given]
    features, tokens = [each.features for each in examples], [_ids(model, each) for each in captions]
    stored = model.collator.images(examples).on(module.device)
    images, suggested = module.preprocess(stored), hints(module.guides, stored, vocabulary, TOP_WORDS)
    reading = module.captioner(images)
    trace = reading.run(_packed(model, [[own] for own in tokens]))
    lengths = trace.captions.lengths[:, 0].tolist()

    attention = None if trace.attention is None else trace.captions.unpack(trace.attention)[:, 0]
    thoughts, reviews = None, reading.review_attention
    if attention is not None and reviews is not None:
        # A word attends to thought vectors, and each of those attended to the regions.
        thoughts, attention = attention, attention @ reviews
    chosen, losses = trace.captions.unpack(-reading.nll(trace)), None
    if references is not None:
        examples = [replace(each, captions=own) for each, own in zip(examples, references, strict=True)]
        encoded = References.of([list(map(vocabulary.ids, own)) for own in references])
        human = move_data_to_device(model.collator.captions(examples, encoded), module.device)
        batch = Batch(torch.arange(len(features)), images, human, len(features), len(features))
        losses = module.word_losses(batch, reading, trace)

    gates = (
        trace.captions.unpack(reading.gate_values(trace))[:, 0].cpu().numpy()
        if module.guides
        else np.empty(0)
    )
    rankings = {
        name: vector.argsort(dim=1, descending=True)[:, :TOP_WORDS].tolist()
        for name, vector in module.guide_words(reading).items()
    }
    return [
        Explanation(
            words=list(map(vocabulary.label, [*own, END][:length])),
            boxes=image.boxes,
            attention=_part(attention, row, slice(length), slice(len(image.regions))),
            thought_attention=_part(thoughts, row, slice(length)),
            review_attention=_part(reviews, row, slice(None), slice(len(image.regions))),
            guides={
                name: [vocabulary.label(FIRST_WORD + at) for at in top[row]] for name, top in rankings.items()
            }
            | suggested[row].words,
            gates={name: gates[row, :length, at] for at, name in enumerate(module.guides.by_name)},
            retrieved=suggested[row].retrieved,
            state_losses=_part(losses, row, 0, slice(length)),
            log_probabilities=chosen[row, 0, :length].cpu().numpy(),
        )
        for row, (image, own, length) in enumerate(zip(features, tokens, lengths, strict=True))
    ]


@torch.no_grad()
def log_probabilities(
    model: TrainedModel, examples: Sequence[Example], captions: Sequence[Sequence[Caption]]
) -> list[list[float]]:
    """Of each image's captions."""
    reading = model.module(model.collator.images(examples).on(model.module.device))
    trace = reading.run(_packed(model, [[_ids(model, each) for each in own] for own in captions]))
    totals = trace.captions.unpack(-reading.nll(trace)).sum(dim=2).tolist()
    return [row[: len(own)] for row, own in zip(totals, captions, strict=True)]


def _ids(model: TrainedModel, caption: Caption) -> Sequence[int]:
    return model.vocabulary.ids(caption) if isinstance(caption, str) else caption


def _packed(model: TrainedModel, ids: Sequence[Sequence[Sequence[int]]]) -> Captions:
    """Nothing is cut off. As in training, a caption that reaches the longest length has no end token."""
    tokens, lengths = (
        torch.from_numpy(part).to(model.module.device) for part in References.of(ids).with_end().padded()
    )
    return Captions.pack(tokens, lengths - (lengths > model.module.shape.max_length).long())


def _part(values: Tensor | None, *index: int | slice) -> np.ndarray | None:
    return None if values is None else values[index].cpu().numpy()
