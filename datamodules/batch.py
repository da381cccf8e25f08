"""What a model is given: B images with all their captions.

Named tuples, because torch and Lightning know how to pin those and move them to a device.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from datamodules.errors import DataError
from datamodules.features.record import Features
from datamodules.vocabulary import END


class ImageExtras(dict[str, Any]):
    """Each field is an (images, ...) tensor, or a list with a text for each image."""

    def __missing__(self, name: str) -> NoReturn:
        raise DataError(
            f"The model reads the field {name!r} of each image, and these images have {_listed(self)}. To "
            f"train or evaluate, make the dataset with `prepare --keep {name}:image`. To caption a new "
            f"image, use --field {name}=VALUE, or fields= in Python. If the field belongs to each caption, "
            "read it from batch.captions.extras."
        )


class CaptionExtras(dict[str, Any]):
    """Each field is an (images, per_image, ...) tensor padded with zeros, or each image's list of texts."""

    def __missing__(self, name: str) -> NoReturn:
        raise DataError(
            f"The model reads the field {name!r} of each caption, and these captions have {_listed(self)}. "
            f"Prepare the dataset with --keep {name}:caption. If the field belongs to each image, read it "
            "from batch.images.extras."
        )


def _listed(extras: dict[str, Any]) -> str:
    return f"only {', '.join(map(repr, extras))}" if extras else "no fields"


class Images(NamedTuple):
    regions: Tensor  # (images, regions, width)
    mask: Tensor  # (images, regions), false where a region is padding
    pooled: Tensor  # (images, width), the global vector
    attributes: Tensor | None = None  # (images, frequent words), added by the methods that predict them
    guides: Tensor | None = None  # (images, guides, vocabulary), added by a module that has guides
    ids: Sequence[int | str | None] = ()  # the dataset's. A new picture has its path, or else None.
    extras: ImageExtras = ImageExtras()
    pixels: Tensor | None = None  # (images, height, width, 3) bytes, for a model with an encoder
    stored: tuple[Tensor, Tensor] | None = None  # the regions and global vector that an encoder has replaced

    @staticmethod
    def stack(features: Sequence[Features]) -> "Images":
        """The features alone. A `Collator` adds the rest."""
        counts = np.array([len(image.regions) for image in features])
        regions = np.empty((len(features), counts.max(), features[0].regions.shape[1]), np.float16)
        for row, image, count in zip(regions, features, counts, strict=True):
            row[:count], row[count:] = image.regions, 0
        mask = np.arange(counts.max()) < counts[:, None]
        pooled = np.stack([image.pooled for image in features])
        return Images(torch.from_numpy(regions), torch.from_numpy(mask), torch.from_numpy(pooled))

    def as_stored(self) -> "Images":
        """With the stored features, for a frozen part that learnt from those before the encoder changed."""
        return self._replace(regions=self.stored[0], pooled=self.stored[1]) if self.stored else self

    def on(self, device: torch.device) -> "Images":
        """The same images, with every tensor on `device`."""
        moved = ImageExtras({name: _moved(each, device) for name, each in self.extras.items()})
        return Images._make(_moved(part, device) for part in self)._replace(extras=moved)


def _moved(value: Any, device: torch.device) -> Any:
    return value.to(device) if isinstance(value, Tensor) else value


class Rows(NamedTuple):
    """The captions that a decoder is still working on, as places in an (images, per_image) grid.

    This is what lets an image's captions, samples or beams share one copy of its features.
    """

    slot: Tensor  # (rows,)
    image: Tensor  # (rows,)
    per_image: int
    whole: bool = False  # every place of the grid, in order, so that nothing need be gathered

    @staticmethod
    def at(slot: Tensor, per_image: int) -> "Rows":
        return Rows(slot, slot // per_image, per_image)

    @staticmethod
    def every(images: int, per_image: int, device: torch.device) -> "Rows":
        return Rows.at(torch.arange(images * per_image, device=device), per_image)._replace(whole=True)

    def first(self, count: int) -> "Rows":
        return Rows(self.slot[:count], self.image[:count], self.per_image)


class Captions(NamedTuple):
    """Captions packed with no padding: every first token, then every second, the longest caption first.

    In their fixed-shape form every caption has a token at every time, and `alive` tells which are real.
    """

    inputs: Tensor  # (tokens,) the word before each target
    targets: Tensor  # (tokens,)
    image: Tensor  # (tokens,)
    slot: Tensor  # (tokens,)
    time: Tensor  # (tokens,)
    sizes: list[int]  # how many captions have a token at each time
    lengths: Tensor  # (images, per_image), counting the end token; 0 where an image has fewer captions
    alive: Tensor | None = None  # (tokens,)
    # Only human captions have these.
    text: Sequence[Sequence[str]] = ()  # each image's captions, as they were written
    extras: CaptionExtras = CaptionExtras()

    @staticmethod
    def pack(tokens: Tensor, lengths: Tensor) -> "Captions":
        """Packs (images, per_image, time) tokens. On a GPU, reading the lengths is the one wait."""
        on_host = lengths.flatten().cpu()
        sorted_lengths, order = on_host.sort(descending=True, stable=True)
        alive = torch.arange(tokens.size(2))[:, None] < sorted_lengths
        time, row = alive.nonzero(as_tuple=True)
        time, slot = time.to(tokens.device), order[row].to(tokens.device)
        flat = tokens.flatten(0, 1)
        inputs = flat[slot, time - 1].masked_fill(time == 0, END)
        sizes = [size for size in alive.sum(dim=1).tolist() if size]
        return Captions(inputs, flat[slot, time], slot // tokens.size(1), slot, time, sizes, lengths)

    @staticmethod
    def pad(tokens: Tensor, lengths: Tensor) -> "Captions":
        """The fixed-shape form, which reads no value on the host."""
        rows, steps = lengths.numel(), tokens.size(2)
        place = torch.arange(steps * rows, device=tokens.device)
        time, slot = place // rows, place % rows
        alive = time < lengths.flatten()[slot]
        targets = tokens.flatten(0, 1).T.flatten().where(alive, END)
        inputs = targets.roll(rows).masked_fill(time == 0, END)
        return Captions(inputs, targets, slot // tokens.size(1), slot, time, [rows] * steps, lengths, alive)

    @property
    def rows(self) -> Rows:
        return Rows(self.slot, self.image, self.lengths.size(1)).first(self.sizes[0])

    def masked(self, values: Tensor) -> Tensor:
        """(tokens, ...) values, ready to be summed: zero for any padding."""
        return (
            values if self.alive is None else values.where(self.alive.view(-1, *[1] * (values.dim() - 1)), 0)
        )

    def per_token(self, values: Tensor) -> Tensor:
        """(images, per_image, ...) values as (tokens, ...): each token gets its caption's."""
        if not isinstance(values, Tensor):
            raise TypeError("per_token needs numbers, and was given a list. Is that field text?")
        if values.shape[:2] != self.lengths.shape:
            raise ValueError(
                f"per_token needs a value for each caption, {tuple(self.lengths.shape)}, and was given "
                f"{tuple(values.shape)}. If there is one value for each image, write values[captions.image]."
            )
        return values.flatten(0, 1)[self.slot]

    def by_time(self, values: Tensor) -> Tensor:
        """(tokens, width) values as (time, captions, width). What lies past a caption's end means nothing."""
        shape = len(self.sizes), self.lengths.numel(), values.size(1)
        if self.alive is not None:
            return values.view(shape)
        return values.new_zeros(shape).index_put_((self.time, self.slot), values)

    def by_token(self, grid: Tensor) -> Tensor:
        """The inverse of `by_time`."""
        values = grid.flatten(0, 1)
        if self.alive is not None:
            return values
        return values.index_select(0, self.slot.add(self.time, alpha=grid.size(1)))

    def unpack(self, values: Tensor) -> Tensor:
        """(tokens, ...) values as (images, per_image, time, ...), zero past each caption's end."""
        grid = values.new_zeros(self.lengths.numel(), len(self.sizes), *values.shape[1:])
        return grid.index_put((self.slot, self.time), self.masked(values)).unflatten(0, self.lengths.shape)


class Batch(NamedTuple):
    positions: Tensor  # (images,) each image's place in its split
    images: Images
    captions: Captions
    # A loss summed over this batch is divided by one of these. They are each rank's share of the whole
    # optimiser step, so that averaging over ranks gives the global mean however the step was dealt out.
    image_count: float
    caption_count: float
    repeated: bool = False  # a validation batch that only keeps the ranks in step
    split: str | None = None  # the one that `positions` count in
    sampling_rate: Tensor | None = None  # In a CUDA graph this is a tensor, as the counts then are.
