"""A batch as the named tensors of a CUDA graph, and back. A replay sees no other value change."""

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from datamodules.batch import Batch, CaptionExtras, Captions, ImageExtras, Images
from datamodules.vocabulary import END

Inputs = dict[str, Any]  # by the way to them from a batch, as in "images.extras.place"


class HostValueRead(Exception):
    """The message says which."""


class _HostValue:
    """Stands for text or ids, which a graph would keep as they were when it was recorded."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __getattribute__(self, *_: Any) -> NoReturn:
        raise HostValueRead(f"it reads {object.__getattribute__(self, 'name')}, which is not a tensor")

    __getitem__ = __iter__ = __len__ = __getattribute__


def image_inputs(images: Images, regions: int) -> Inputs:
    """Padded to so many regions, unless an extra field may have a row for each."""
    own = images.mask.size(1)
    if not any(isinstance(each, Tensor) and own in each.shape[1:2] for each in images.extras.values()):
        images = images._replace(regions=_padded(images.regions, regions), mask=_padded(images.mask, regions))
    parts = {name: part for name, part in images._asdict().items() if part is not None and name != "extras"}
    return _within("images.", parts) | _within("images.extras.", images.extras)


def batch_inputs(batch: Batch, regions: int, per_image: int, time: int, sampling_rate: float) -> Inputs:
    """Padded to so many regions, captions for each image, and tokens."""
    captions = batch.captions
    tokens = captions.targets.new_full((len(captions.lengths), per_image, time), END)
    more = per_image - captions.lengths.size(1)
    place = captions.slot + captions.image * more if more else captions.slot
    tokens.view(-1, time).index_put_((place, captions.time), captions.targets)
    extras = {
        name: _padded(each, per_image) if isinstance(each, Tensor) else each
        for name, each in captions.extras.items()
    }
    return image_inputs(batch.images, regions) | {
        "positions": batch.positions,
        "tokens": tokens,
        "lengths": _padded(captions.lengths, per_image),
        "numbers": torch.tensor([batch.image_count, batch.caption_count, sampling_rate]),
        "captions.text": captions.text,
        **_within("captions.extras.", extras),
    }


def layout_of(inputs: Inputs) -> dict[str, bool]:
    """Their names, and which of them are tensors."""
    return {name: isinstance(value, Tensor) for name, value in inputs.items()}


def tensors_of(inputs: Inputs) -> list[Tensor]:
    return [value for value in inputs.values() if isinstance(value, Tensor)]


def named(layout: Mapping[str, bool], tensors: Iterable[Tensor]) -> Inputs:
    """The inverse of `tensors_of`. To read anything else raises HostValueRead."""
    remaining = iter(tensors)
    return {name: next(remaining) if is_tensor else _HostValue(name) for name, is_tensor in layout.items()}


def images_of(inputs: Inputs) -> Images:
    parts = {name: part for name, part in _under("images.", inputs).items() if name in Images._fields}
    return Images(**parts, extras=ImageExtras(_under("images.extras.", inputs)))


def batch_of(inputs: Inputs) -> Batch:
    captions = Captions.pad(inputs["tokens"], inputs["lengths"])._replace(
        text=inputs["captions.text"], extras=CaptionExtras(_under("captions.extras.", inputs))
    )
    image_count, caption_count, rate = inputs["numbers"].unbind()  # A Batch otherwise has numbers here.
    parts = inputs["positions"], images_of(inputs), captions, image_count, caption_count
    return Batch(*parts, split="train", sampling_rate=rate)


def _within(prefix: str, values: Mapping[str, Any]) -> Inputs:
    return {prefix + name: value for name, value in sorted(values.items())}


def _under(prefix: str, inputs: Inputs) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in inputs.items() if name.startswith(prefix)}


def _padded(values: Tensor, size: int) -> Tensor:
    """Along the second dimension, with zeros."""
    more = size - values.size(1)
    return nn.functional.pad(values, (0, 0) * (values.dim() - 2) + (0, more)) if more else values
