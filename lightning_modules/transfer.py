"""Starting a module from another's weights, which may belong to another method and another vocabulary."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from datamodules.vocabulary import FIRST_WORD
from lightning_modules.base import CaptioningModule
from lightning_modules.options import DataShape
from lightning_modules.stages import is_within
from lightning_modules.stored_weights import reloaded


def take_weights(
    module: CaptioningModule,
    build: Callable[[DataShape], CaptioningModule],
    weights: Mapping[str, Tensor],
    words: Sequence[str],
) -> list[str]:
    """Copies the tensors that `module` has too, matching `words` by their text, and gives their names.

    `build` makes the same method for another shape.
    """
    assert module.origin
    theirs, own = module.with_whole_encoder(module.weights_from(weights)), module.state_dict()
    theirs, taken = reloaded(theirs, module) | dict(theirs), []
    # To build it again would load any pretrained parts again, so that is left until words have to be matched.
    resized = any(theirs[name].shape != tensor.shape for name, tensor in own.items() if name in theirs)
    axes = _word_axes(build, module) if resized or list(words) != list(module.origin.words) else {}
    for name in (name for name in own if name in theirs and own[name].dim() == theirs[name].dim()):
        ours, source = own[name], theirs[name]
        pairs = {
            axis: _pairs(module.origin.words, words, ours.size(axis), source.size(axis), first)
            for axis, first in axes.get(name, {}).items()
        }
        if all(axis in pairs or size == source.size(axis) for axis, size in enumerate(ours.shape)):
            _copy(ours, source, pairs)
            taken.append(name)
    module.inherited = set()
    for stage in module.stages:
        parts = ["captioner"] if "captioner" in module.parts_in(stage) else module.parts_in(stage)
        if all(name in taken for name in own if is_within(name, *parts)):
            module.inherited.add(stage)
    return taken


def _word_axes(
    build: Callable[[DataShape], CaptioningModule], module: CaptioningModule
) -> dict[str, dict[int, int]]:
    """For each tensor, the axes that grow with the vocabulary, and where on each the first word lies.

    An axis has a place for every token, or for each of the most frequent words.
    """
    own, tokens = module.state_dict(), module.shape.vocabulary_size
    one_word = build(replace(module.shape, vocabulary_size=FIRST_WORD + 1)).state_dict()
    return {
        name: {
            axis: size - 1
            for axis, (size, full) in enumerate(zip(tensor.shape, own[name].shape, strict=True))
            if (size, full) == (FIRST_WORD + 1, tokens) or size == 1 < full <= tokens - FIRST_WORD
        }
        for name, tensor in one_word.items()
    }


def _pairs(ours: Sequence[str], theirs: Sequence[str], size: int, their_size: int, first: int) -> Tensor:
    """(2, shared): the places on our axis and on theirs of what both have."""
    there = {word: place for place, word in enumerate(theirs[: their_size - first], first)}
    shared = [(place, there[word]) for place, word in enumerate(ours[: size - first], first) if word in there]
    return torch.tensor([(place, place) for place in range(first)] + shared, dtype=torch.long).view(-1, 2).T


def _copy(ours: Tensor, source: Tensor, pairs: Mapping[int, Tensor]) -> None:
    if ours.dim() == 2 and 1 in pairs:  # A new input starts with no effect on what was learnt.
        ours.zero_()
    places = [torch.arange(size) for size in ours.shape]
    for axis, (here, there) in pairs.items():
        places[axis], source = here, source.index_select(axis, there)
    if pairs:
        ours[torch.meshgrid(places, indexing="ij")] = source
    else:
        ours.copy_(source)
