"""What lay behind a caption, found by feeding its words to the model again."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from datamodules.batch import Batch, Captions, Images
from datamodules.features.record import Features, grid_boxes
from datamodules.vocabulary import UNKNOWN
from guidecap.evaluation.loading import TrainedModel

END_WORD = "<end>"
TOP_WORDS = 12


@dataclass(frozen=True)
class Explanation:
    """Each word's values belong to the step that chose it. None is for what the method does not have."""

    words: list[str]  # With END_WORD, unless the caption was cut off.
    boxes: np.ndarray | None  # (regions, 4), as fractions of the picture
    attention: np.ndarray | None  # (words, regions)
    thought_attention: np.ndarray | None  # (words, review steps)
    review_attention: np.ndarray | None  # (review steps, regions)
    guides: dict[str, list[str]]  # A guiding vector's name -> its words, the highest first.
    state_losses: np.ndarray | None  # (words,)
    log_probabilities: np.ndarray = field(default_factory=lambda: np.empty(0))  # (words,)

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
    features: Sequence[Features],
    captions: Sequence[str],
    references: Sequence[Sequence[str]] | None = None,
) -> list[Explanation]:
    """Takes a caption for each image. Only with their tokenised `references` are the words' losses found."""
    module = model.module
    images = module.preprocess(Images.stack(features).on(module.device))
    reading = module.captioner(images)
    trace = reading.run(_packed(model, [[caption] for caption in captions]))
    lengths = trace.captions.lengths[:, 0].tolist()

    attention = None if trace.attention is None else trace.captions.unpack(trace.attention)[:, 0]
    thoughts, reviews = None, reading.review_attention
    if attention is not None and reviews is not None:
        # A word attends to thought vectors, and each of those attended to the regions.
        thoughts, attention = attention, attention @ reviews
    chosen, losses = trace.captions.unpack(-reading.nll(trace)), None
    if references is not None:
        human = _packed(model, references, cut=True)
        batch = Batch(torch.arange(len(features)), images, human, len(features), len(features))
        losses = module.word_losses(batch, reading, trace)

    rankings = {
        name: vector.argsort(dim=1, descending=True)[:, :TOP_WORDS].tolist()
        for name, vector in module.guide_words(reading).items()
    }
    return [
        Explanation(
            words=_as_read(model, caption)[:length],
            boxes=image.boxes,
            attention=_part(attention, row, slice(length), slice(len(image.regions))),
            thought_attention=_part(thoughts, row, slice(length)),
            review_attention=_part(reviews, row, slice(None), slice(len(image.regions))),
            guides={name: [model.vocabulary.words[at] for at in top[row]] for name, top in rankings.items()},
            state_losses=_part(losses, row, 0, slice(length)),
            log_probabilities=chosen[row, 0, :length].cpu().numpy(),
        )
        for row, (image, caption, length) in enumerate(zip(features, captions, lengths, strict=True))
    ]


@torch.no_grad()
def log_probabilities(
    model: TrainedModel, features: Sequence[Features], captions: Sequence[Sequence[str]]
) -> list[list[float]]:
    """Of each image's tokenised captions."""
    reading = model.module(Images.stack(features).on(model.module.device))
    trace = reading.run(_packed(model, captions))
    totals = trace.captions.unpack(-reading.nll(trace)).sum(dim=2).tolist()
    return [row[: len(own)] for row, own in zip(totals, captions, strict=True)]


def _as_read(model: TrainedModel, caption: str) -> list[str]:
    return [word if word in model.vocabulary else "<unk>" for word in caption.split()] + [END_WORD]


def _packed(model: TrainedModel, captions_by_image: Sequence[Sequence[str]], cut: bool = False) -> Captions:
    """As in training, a caption that reaches the longest length has no end token."""
    encoded = model.vocabulary.encode(captions_by_image).with_end()
    counts, lengths = encoded.captions_per_image.tolist(), torch.from_numpy(encoded.caption_lengths)
    words = torch.from_numpy(np.where(encoded.words < len(model.vocabulary), encoded.words, UNKNOWN))
    rows = pad_sequence(list(words.split(lengths.tolist())), batch_first=True)
    tokens, lengths = (pad_sequence(list(part.split(counts)), batch_first=True) for part in (rows, lengths))
    device, longest = model.module.device, model.module.shape.max_length
    lengths = lengths.clamp(max=longest) if cut else lengths - (lengths > longest).long()
    return Captions.pack(tokens.to(device), lengths.to(device))


def _part(values: Tensor | None, *index: int | slice) -> np.ndarray | None:
    return None if values is None else values[index].cpu().numpy()
