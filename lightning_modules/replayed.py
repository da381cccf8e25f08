"""A module's training step and its search, as functions of a few fixed shapes for CUDA graphs."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from datamodules.batch import Batch, Images
from datamodules.vocabulary import Vocabulary
from lightning_modules.blocks.backends.choice import fixed_shapes
from lightning_modules.decoding.search import Search
from lightning_modules.decoding.word_model import Decoded, Ensemble
from lightning_modules.graph_inputs import (
    HostValueRead,
    Inputs,
    batch_inputs,
    batch_of,
    image_inputs,
    images_of,
    layout_of,
    named,
    tensors_of,
)
from lightning_modules.graphs import Graphed, Tensors

if TYPE_CHECKING:
    from lightning_modules.base import CaptioningModule

SHORTER = 0.75
REGIONS_AT_A_TIME = 16


class ReplayedStep:
    """`module.losses`, with the forward and the backward pass in one graph.

    The gradients reach the weights through autograd, so DDP, accumulation and loss scaling work as ever.
    Regions, captions for each image and words are each padded to one of two sizes: eight shapes at most.
    """

    def __init__(
        self, module: "CaptioningModule", most_regions: int, captions_per_image: Sequence[int]
    ) -> None:
        self.module, self._losses = module, _Losses(module)
        self.weights = {name: each for name, each in self._losses.named_parameters() if each.requires_grad}
        counts, longest = sorted(captions_per_image), module.shape.max_length
        self.sizes = (
            (math.ceil(SHORTER * most_regions), most_regions),
            (counts[len(counts) // 2], counts[-1]),
            (math.ceil(SHORTER * longest), longest),
        )
        self.graphed, self._names = Graphed(f"the {module.stage} stage", self._step), list[str]()

    def __call__(self, batch: Batch, loss_scale: Tensor | None = None) -> dict[str, Tensor]:
        """With fp16, gradients are worked out at `loss_scale`, where they do not underflow."""
        if self.graphed.works:
            inputs = self._fixed(batch) | ({} if loss_scale is None else {"loss_scale": loss_scale})
            try:
                self._check(batch, inputs)
                if self.graphed.works:
                    return self._replayed(inputs, loss_scale)
            except HostValueRead as error:
                self.graphed.give_up(str(error))
        return self.module.losses(batch)

    def _replayed(self, inputs: Inputs, loss_scale: Tensor | None) -> dict[str, Tensor]:
        terms, *gradients = self.graphed(*tensors_of(inputs))
        values = dict(zip(self._names, terms.clone().unbind(), strict=True))
        return values | {"loss": _Known.apply(values["loss"], gradients, loss_scale, *self.weights.values())}

    def _fixed(self, batch: Batch) -> Inputs:
        actual = batch.images.mask.size(1), batch.captions.lengths.size(1), len(batch.captions.sizes)
        regions, per_image, time = (
            min((size for size in sizes if size >= needed), default=needed)
            for sizes, needed in zip(self.sizes, actual, strict=True)
        )
        rate = self.module.forcing.sampling_rate(self.module.current_epoch)
        return batch_inputs(batch, regions, per_image, time, rate)

    def _step(self, *tensors: Tensor) -> Tensors:
        inputs = named(self._layout, tensors)
        # Other tensors on the weights' memory, as the weights' own autograd nodes are on the main stream.
        weights = {name: each.detach().requires_grad_() for name, each in self.weights.items()}
        terms = torch.func.functional_call(self._losses, weights, (batch_of(inputs),))
        with torch.autocast(tensors[0].device.type, enabled=False):
            loss = terms["loss"] * inputs["loss_scale"] if "loss_scale" in inputs else terms["loss"]
            gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
        return torch.stack([each.detach().float() for each in terms.values()]), *gradients

    def _check(self, batch: Batch, inputs: Inputs) -> None:
        if not self._names:
            self._layout, self._extra_shapes = layout_of(inputs), _extra_shapes(batch)
            self._check_padding(batch, inputs)
        elif (layout_of(inputs), _extra_shapes(batch)) != (self._layout, self._extra_shapes):
            self.graphed.give_up("the shapes of its extra fields change from batch to batch")

    @torch.no_grad()
    def _check_padding(self, batch: Batch, inputs: Inputs) -> None:
        """A method's own term may sum over the padding. Dropout would differ too, so it is off."""
        device, training = batch.positions.device, {each: each.training for each in self.module.modules()}
        forcing, self.module.forcing = self.module.forcing, replace(self.module.forcing, scheduled_sampling=0)
        found = []
        self.module.eval()
        try:
            padded = batch_of(named(self._layout, (each.to(device) for each in tensors_of(inputs))))
            for each, fixed in ((batch, False), (padded, True)):
                with (
                    torch.random.fork_rng([device] if device.type == "cuda" else []),
                    torch.autocast(device.type, enabled=False),
                    fixed_shapes() if fixed else nullcontext(),
                ):
                    found.append(self.module.losses(each))
        finally:
            self.module.forcing = forcing
            for part, was in training.items():
                part.training = was
        self._names = list(found[0])
        if changed := [
            n for n in self._names[1:] if not found[0][n].isclose(found[1][n], rtol=0.01, atol=1e-3)
        ]:
            self.graphed.give_up(f"padding changes {', '.join(changed)}. Sum over trace.captions.masked(…)")


class ReplayedSearch:
    """A search by one module or an ensemble, from stored features."""

    def __init__(
        self, modules: Sequence["CaptioningModule"], search: Search, vocabulary: Vocabulary | None = None
    ) -> None:
        self.vocabulary = vocabulary
        self.modules, self.search, self.graphed = modules, search, Graphed("decoding", self._replayable)
        self._layout: dict[str, bool] = {}

    @torch.no_grad()
    def __call__(self, images: Images, replay: bool = True) -> Decoded:
        if replay and self.graphed.works:
            regions = REGIONS_AT_A_TIME * math.ceil(images.mask.size(1) / REGIONS_AT_A_TIME)
            inputs = image_inputs(images, regions)
            self._layout = self._layout or layout_of(inputs)
            try:
                if layout_of(inputs) == self._layout:
                    return Decoded(*(each.clone() for each in self.graphed(*tensors_of(inputs))))
            except HostValueRead as error:
                self.graphed.give_up(str(error))
        return self._decode(images)

    def _replayable(self, *tensors: Tensor) -> Decoded:
        return self._decode(images_of(named(self._layout, tensors)))

    def _decode(self, images: Images) -> Decoded:
        readings = [module(images) for module in self.modules]
        return self.search(
            readings[0] if len(readings) == 1 else Ensemble(readings),
            self.modules[0].shape.max_length,
            self.vocabulary,
        )


class _Losses(nn.Module):
    def __init__(self, module: "CaptioningModule") -> None:
        super().__init__()
        self.module = module

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.module.losses(batch)


class _Known(torch.autograd.Function):
    """A loss whose gradients have already been worked out."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: list[Tensor], scale: Tensor | None, *_: Tensor) -> Tensor:
        ctx.gradients, ctx.scale = gradients, scale
        return loss.view_as(loss)

    @staticmethod
    def backward(ctx: Any, factor: Tensor) -> tuple[Tensor | None, ...]:
        factor = factor if ctx.scale is None else factor / ctx.scale
        return (
            None,
            None,
            None,
            *torch._foreach_mul(ctx.gradients, factor),
        )  # New tensors, which no replay changes.


def _extra_shapes(batch: Batch) -> dict[str, torch.Size]:
    """Of one image's or one caption's value. Each new shape would need a graph of its own."""
    return {
        name: each.shape[rows:]
        for rows, extras in ((1, batch.images.extras), (2, batch.captions.extras))
        for name, each in extras.items()
        if isinstance(each, Tensor)
    }
