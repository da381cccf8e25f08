"""The one way from images to what a model is given, in training, in evaluation and for new pictures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.batch import CaptionExtras, Captions, ImageExtras, Images
from datamodules.features.record import Features
from datamodules.vocabulary import UNKNOWN, References, Vocabulary


@dataclass(frozen=True)
class Example:
    """One image. Each of its `extras` is a number, text or an array, or a list with one for each caption."""

    features: Features
    id: int | str | None = None
    captions: Sequence[str] = ()
    extras: Mapping[str, Any] = field(default_factory=dict)
    pixels: np.ndarray | None = None  # (height, width, 3) bytes, for a model with an encoder


class Collator:
    """Stacks examples. To change how, subclass it and make that your DataModule's `collator_class`.

    Args:
        vocabulary: The model's.
        max_length: The most tokens in a caption, with its end.
    """

    def __init__(self, vocabulary: Vocabulary, max_length: int) -> None:
        self.vocabulary, self.max_length = vocabulary, max_length

    def images(self, examples: Sequence[Example]) -> Images:
        """The examples' features, their ids, and the extra fields of each image."""
        extras = ImageExtras()
        for name, values in _columns(examples, of_captions=False).items():
            extras[name] = values if isinstance(values[0], str) else _stacked(values)
        images = Images.stack([each.features for each in examples])
        if len(pixels := [each.pixels for each in examples if each.pixels is not None]) == len(examples):
            images = images._replace(pixels=torch.from_numpy(np.stack(pixels)))
        return images._replace(ids=[each.id for each in examples], extras=extras)

    def captions(self, examples: Sequence[Example], encoded: References) -> Captions:
        """The examples' captions, whose token ids are `encoded`, with their text and their extra fields."""
        tokens, lengths = encoded.with_end().padded()
        tokens[tokens >= len(self.vocabulary)] = UNKNOWN
        # A caption that is cut off loses its end token, so the model is not taught to stop there.
        tokens, lengths = tokens[..., : self.max_length], lengths.clip(max=self.max_length)
        extras, present = CaptionExtras(), torch.from_numpy(lengths > 0)
        for name, values in _columns(examples, of_captions=True).items():
            flat = [value for own in values for value in own]
            extras[name] = values if isinstance(flat[0], str) else _spread(_stacked(flat), present)
        packed = Captions.pack(torch.from_numpy(tokens), torch.from_numpy(lengths))
        return packed._replace(text=[list(each.captions) for each in examples], extras=extras)


def _columns(examples: Sequence[Example], of_captions: bool) -> dict[str, list[Any]]:
    names = (name for name, value in examples[0].extras.items() if isinstance(value, list) == of_captions)
    return {name: [each.extras[name] for each in examples] for name in names}


def _stacked(values: Sequence[Any]) -> Tensor:
    """As float32, int64 or bool. Arrays of different sizes are padded with zeros."""
    arrays = [np.asarray(value) for value in values]
    kind = np.result_type(*{each.dtype for each in arrays}).kind
    shape = map(max, zip(*(each.shape for each in arrays), strict=True))
    stacked = np.zeros((len(arrays), *shape), {"f": np.float32, "b": np.bool_}.get(kind, np.int64))
    for row, array in enumerate(arrays):
        stacked[row, ...][tuple(map(slice, array.shape))] = array
    return torch.from_numpy(stacked)


def _spread(values: Tensor, present: Tensor) -> Tensor:
    """(captions, ...) as (images, per_image, ...)."""
    return values.new_zeros(*present.shape, *values.shape[1:]).index_put_((present,), values)
