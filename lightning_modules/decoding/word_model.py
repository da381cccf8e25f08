"""All that decoding asks of a model, and the ensemble that is one too."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from datamodules.batch import Rows
from lightning_modules.blocks.caption_decoder import State


class WordModel(Protocol):
    @property
    def state(self) -> State:
        """The first state, a row for each image."""

    def unrolled(self) -> AbstractContextManager[None]:
        """Wraps a loop of steps."""

    def step(self, rows: Rows, words: Tensor, state: State) -> tuple[Tensor, State]:
        """The next word's log-probabilities (rows, vocabulary) and the new state."""


class Decoded(NamedTuple):
    tokens: Tensor  # (images, captions, max_length), filled with end tokens
    lengths: Tensor  # (images, captions), counting the end token, which a cut-off caption lacks
    log_probabilities: Tensor  # (images, captions)


class Ensemble:
    """Averages the word distributions of models that share a vocabulary."""

    def __init__(self, members: Sequence[WordModel]) -> None:
        self.members = members
        self.state = tuple(part for member in members for part in member.state)

    @contextmanager
    def unrolled(self) -> Iterator[None]:
        with ExitStack() as stack:
            for member in self.members:
                stack.enter_context(member.unrolled())
            yield

    def step(self, rows: Rows, words: Tensor, state: State) -> tuple[Tensor, State]:
        parts = iter(state)
        steps = [
            member.step(rows, words, tuple(next(parts) for _ in member.state)) for member in self.members
        ]
        mean = torch.stack([step[0] for step in steps]).logsumexp(dim=0) - math.log(len(steps))
        return mean, tuple(part for step in steps for part in step[1])


def select(state: State, rows: Tensor) -> State:
    return tuple(part.index_select(0, rows) for part in state)
