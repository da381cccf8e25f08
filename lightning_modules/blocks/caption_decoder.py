"""All that search, self-critical training and both kinds of guidance ask of a decoder."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from datamodules.batch import Captions, Images, Rows
from datamodules.vocabulary import END, FIRST_WORD, UNKNOWN

ZIPF_EXPONENT, END_RANK, UNKNOWN_RANK = 1.2, 1.5, 6.0

# What a decoder carries from word to word. Every tensor has a row for each caption, so that search can
# repeat, reorder and drop captions without knowing what the tensors hold.
State = tuple[Tensor, ...]
Encoded = TypeVar("Encoded")  # What a decoder works out once for each image. Only it looks inside.


class Trace(NamedTuple):
    """A decoder's path along packed captions."""

    captions: Captions
    hidden: tuple[Tensor, ...]  # for each layer, (tokens, width)
    attention: Tensor | None  # (tokens, regions)


class CaptionDecoder(nn.Module, ABC, Generic[Encoded]):
    """The base of every decoder. Subclass it for one that is not an LSTM, such as a Transformer.

    Its state is a tuple of tensors that each have a row for every caption, which search may reorder.
    """

    embed: nn.Embedding
    width: int  # of each hidden state and each start vector

    @property
    def start_count(self) -> int:
        """The number of (images, width) vectors from which `state_from` makes a first state."""
        return 1

    @abstractmethod
    def encode(self, images: Images) -> Encoded:
        """Works out the memory, which is all that stays the same at every word, once for each image."""

    @abstractmethod
    def guided(self, memory: Encoded, guidance: Tensor) -> Encoded:
        """Gives a memory that also adds `guidance`, (images, embedding width), to each word's embedding."""

    @abstractmethod
    def state_from(self, vectors: Sequence[Tensor]) -> State:
        """Makes the first state from the start vectors, with a row for each image."""

    @abstractmethod
    def start_vectors(self, first_state: State) -> tuple[Tensor, ...]:
        """Gives the start vectors of a first state. It is the inverse of `state_from`."""

    def hidden_step(self, memory: Encoded, rows: Rows, words: Tensor, state: State) -> tuple[Tensor, State]:
        """Reads one word in each row. Returns the last layer's hidden states and the new state."""
        raise NotImplementedError(f"{type(self).__name__} has no hidden_step")

    def step(self, memory: Encoded, rows: Rows, words: Tensor, state: State) -> tuple[Tensor, State]:
        """The same with the next word's logits. A decoder that defines only this cannot have `guides`."""
        hidden, state = self.hidden_step(memory, rows, words, state)
        return self.logits(hidden), state

    @abstractmethod
    def run(self, memory: Encoded, captions: Captions, first_state: State) -> Trace:
        """Reads whole given captions, to the same effect as `step` on each word in turn."""

    @abstractmethod
    def logits(self, hidden: Tensor) -> Tensor:
        """Turns the last layer's hidden states into logits for the next word."""

    def first_state(self, images: Images) -> State:
        return self.state_from([images.pooled.new_zeros(len(images.pooled), self.width)] * self.start_count)


def feature_embedding(feature_width: int, width: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.Linear(feature_width, width), nn.ReLU(), nn.Dropout(dropout))


def zipf_logits(vocabulary_size: int) -> Tensor:
    """A guess at each token's log-frequency, from its place in a vocabulary that is sorted by frequency."""
    ranks = torch.arange(vocabulary_size) - FIRST_WORD + 1.0
    ranks[END], ranks[UNKNOWN] = END_RANK, UNKNOWN_RANK
    return (-ZIPF_EXPONENT * ranks.log()).log_softmax(dim=0)
