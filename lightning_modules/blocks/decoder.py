"""What every recurrent decoder shares. A subclass says what it keeps of an image and how it takes a step."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from datamodules.batch import Captions, Images, Rows
from lightning_modules.blocks.attention import Annotations
from lightning_modules.blocks.backends.choice import backend_for
from lightning_modules.blocks.caption_decoder import CaptionDecoder, State, Trace, zipf_logits
from lightning_modules.blocks.step_linear import StepLinear, unrolled


class Memory(NamedTuple):
    """What a decoder works out once for each image."""

    gates: Tensor | None = None  # (images, gate_count × width), added to the first LSTM's gates at every word
    annotations: Annotations | None = None


class Decoder(CaptionDecoder[Memory]):
    """The base of recurrent decoders. A subclass adds its layers, and defines `remember` and `advance`.

    The base embeds each word, projects it to the first layer's gates, and predicts the next word from the
    last layer's hidden state. The state is each layer's hidden state and cell in turn, each (rows, width).

    Args:
        vocabulary_size: The number of tokens.
        embedding_width: The width of a word's embedding.
        width: The width of every hidden state and cell.
        dropout: The rate on the embeddings, and on the hidden state that predicts a word.

    Attributes:
        layers: The number of recurrent layers.
        gate_count: The number of gates in the first layer, which is 4 for an LSTM.
    """

    layers = 1
    gate_count = 4

    def __init__(self, vocabulary_size: int, embedding_width: int, width: int, dropout: float) -> None:
        super().__init__()
        self.width = width
        self.embed = nn.Embedding(vocabulary_size, embedding_width)
        self.from_word = StepLinear(embedding_width, self.gate_count * width)
        self.to_words = StepLinear(width, vocabulary_size)
        self.dropout = nn.Dropout(dropout)
        # Otherwise the LSTMs saturate in their first steps, to stand in for this slowly learned bias.
        self.to_words.bias.data.copy_(zipf_logits(vocabulary_size))

    @abstractmethod
    def remember(self, images: Images) -> Memory:
        """Works out what stays the same at every word, once for each image.

        Args:
            images: Their `regions` are (images, regions, region width), their `mask` is (images, regions),
                and their `pooled` vectors are (images, pooled width).
        """

    @abstractmethod
    def advance(self, memory: Memory, rows: Rows, known: Tensor, state: State) -> tuple[State, Tensor | None]:
        """Takes one step. Training and every kind of search call this, with any number of rows.

        Args:
            memory: What `remember` returned, with a row for each image.
            rows: `rows.image`, (rows,), says which image each caption, sample or beam belongs to.
            known: The share of the first layer's gates that comes from the word, `memory.gates` and any
                guidance, (rows, gate_count × width).
            state: The previous state, 2 × `layers` tensors of (rows, width).

        Returns:
            The next state, and the attention weights, (rows, regions), or None if there is no attention.
        """

    @property
    def start_count(self) -> int:
        return self.layers

    def encode(self, images: Images) -> Memory:
        return self.remember(images)

    def state_from(self, vectors: Sequence[Tensor]) -> State:
        """Each layer's hidden state starts from a vector, and its cell from zero."""
        return tuple(part for hidden in vectors for part in (hidden, torch.zeros_like(hidden)))

    def start_vectors(self, first_state: State) -> tuple[Tensor, ...]:
        return first_state[::2]

    def guided(self, memory: Memory, guidance: Tensor) -> Memory:
        # By linearity, once for each image.
        gates = nn.functional.linear(guidance, self.from_word.weight)
        return memory._replace(gates=gates if memory.gates is None else memory.gates + gates)

    def hidden_step(self, memory: Memory, rows: Rows, words: Tensor, state: State) -> tuple[Tensor, State]:
        state, _ = self.advance(memory, rows, self._known_gates(memory, rows.image, words), state)
        return state[-2], state

    def run(self, memory: Memory, captions: Captions, first_state: State) -> Trace:
        known = self._known_gates(memory, captions.image, captions.inputs)
        backend = backend_for(known)
        with unrolled(self):
            layers, attention = backend.scan(partial(self.advance, memory), captions, known, first_state)
        hidden = tuple(backend.widened(layer, self.embed.weight.dtype) for layer in layers)
        return Trace(captions, hidden, attention)

    def logits(self, hidden: Tensor) -> Tensor:
        return self.to_words(self.dropout(hidden))

    def _known_gates(self, memory: Memory, image: Tensor, words: Tensor) -> Tensor:
        gates = self.from_word(self.dropout(self.embed(words)))
        return gates if memory.gates is None else gates + memory.gates.index_select(0, image)
