"""What every recurrent decoder shares. A subclass says what it keeps of an image and how it takes a step."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from datamodules.batch import Captions, Images, Rows
from lightning_modules.blocks.attention import Annotations
from lightning_modules.blocks.caption_decoder import CaptionDecoder, State, Trace, zipf_logits
from lightning_modules.blocks.launches import on_a_gpu
from lightning_modules.blocks.step_linear import StepLinear, unrolled


class Memory(NamedTuple):
    """What a decoder works out once for each image."""

    gates: Tensor | None = None  # (images, gate_count × width), added to the first LSTM's gates at every word
    annotations: Annotations | None = None


class Decoder(CaptionDecoder[Memory]):
    """Its state is each layer's hidden state and cell in turn, each (rows, width)."""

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
    def remember(self, images: Images) -> Memory: ...

    @abstractmethod
    def advance(self, memory: Memory, rows: Rows, known: Tensor, state: State) -> tuple[State, Tensor | None]:
        """One step: the new state and any attention weights. `known` is the word's share of the gates."""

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
        """On a CPU, a caption's row is dropped as soon as it ends."""
        if on_a_gpu(first_state[0]):
            rows = Rows.every(len(captions.lengths), captions.lengths.size(1), captions.slot.device)
            state = tuple(part.index_select(0, rows.image) for part in first_state)
            layers, attention = self.run_whole(memory, captions, rows, state)
            hidden = tuple(captions.by_token(layer).to(self.embed.weight.dtype) for layer in layers)
            return Trace(captions, hidden, None if attention is None else captions.by_token(attention))
        rows = captions.rows
        state = tuple(part.index_select(0, rows.image) for part in first_state)
        known = self._known_gates(memory, captions.image, captions.inputs)
        states, attention = [], []
        with unrolled(self):
            for gates in known.split(captions.sizes):
                if len(gates) < len(rows.slot):
                    rows, state = rows.first(len(gates)), tuple(part[: len(gates)] for part in state)
                state, weights = self.advance(memory, rows, gates, state)
                states.append(state[::2])
                if weights is not None:
                    attention.append(weights)
        hidden = tuple(torch.cat(layer) for layer in zip(*states, strict=True))
        return Trace(captions, hidden, torch.cat(attention) if attention else None)

    def run_whole(
        self, memory: Memory, captions: Captions, rows: Rows, state: State
    ) -> tuple[list[Tensor], Tensor | None]:
        """Every row to the longest caption's end: each layer's states and any attention, (time, rows, …)."""
        states, attention = [], []
        with unrolled(self):
            for gates in captions.by_time(
                self._known_gates(memory, captions.image, captions.inputs)
            ).unbind():
                state, weights = self.advance(memory, rows, gates, state)
                states.append(state[::2])
                attention += [] if weights is None else [weights]
        return [torch.stack(layer) for layer in zip(*states, strict=True)], torch.stack(
            attention
        ) if attention else None

    def logits(self, hidden: Tensor) -> Tensor:
        return self.to_words(self.dropout(hidden))

    def _known_gates(self, memory: Memory, image: Tensor, words: Tensor) -> Tensor:
        gates = self.from_word(self.dropout(self.embed(words)))
        return gates if memory.gates is None else gates + memory.gates.index_select(0, image)
