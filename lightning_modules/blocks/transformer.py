"""An encoder over the regions and a causal decoder (Vaswani et al. 2017), each sublayer normalised first."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from datamodules.batch import Captions, Images, Rows
from lightning_modules.blocks.attention import Annotations
from lightning_modules.blocks.caption_decoder import (
    CaptionDecoder,
    State,
    Trace,
    feature_embedding,
    zipf_logits,
)
from lightning_modules.blocks.multi_head import MultiHeadAttention
from lightning_modules.blocks.step_linear import StepLinear


class Encoding(NamedTuple):
    regions: tuple[Annotations, ...]  # for each decoder layer
    guidance: Tensor | None = None  # (images, width)


class AttentionSublayer(MultiHeadAttention):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__(width, heads)
        self.norm = nn.LayerNorm(width)
        self.out = nn.Sequential(StepLinear(self.width, width), nn.Dropout(dropout))

    def project(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """For self-attention: the queries, and the keys with the values."""
        normed = self.norm(hidden)
        return self.query(normed), self.key_value(normed)

    def self_attend(
        self, queries: Tensor, keys_values: Tensor, padding: Tensor | None = None, causal: bool = False
    ) -> Tensor:
        keys, values = keys_values.chunk(2, dim=2)
        return self(queries, values, keys, padding, causal)


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, feedforward: int, dropout: float) -> None:
        super().__init__()
        self.regions = AttentionSublayer(width, heads, dropout)
        self.feedforward = _feedforward(width, feedforward, dropout)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        hidden = hidden + self.regions.out(self.regions.self_attend(*self.regions.project(hidden), ~mask))
        return hidden + self.feedforward(hidden)


class DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, feedforward: int, dropout: float) -> None:
        super().__init__()
        self.words, self.regions = (AttentionSublayer(width, heads, dropout) for _ in range(2))
        self.feedforward = _feedforward(width, feedforward, dropout)

    def cached_self_attention(self, hidden: Tensor, cache: Tensor) -> tuple[Tensor, Tensor]:
        """Self-attention for one more word. `cache` is the keys and values, (rows, time, 2 × width)."""
        query, key_value = self.words.project(hidden[:, None])
        cache = torch.cat([cache.to(key_value.dtype), key_value], dim=1)
        return hidden + self.words.out(self.words.self_attend(query, cache)[:, 0]), cache

    def self_attention(self, hidden: Tensor, captions: Captions) -> Tensor:
        """Self-attention for whole captions. Only the attention itself is padded."""
        queries, keys_values = (captions.unpack(part).flatten(0, 1) for part in self.words.project(hidden))
        attended = self.words.self_attend(queries, keys_values, causal=True)
        return hidden + self.words.out(attended[captions.slot, captions.time])

    def cross_attention(self, hidden: Tensor, rows: Rows, regions: Annotations) -> tuple[Tensor, Tensor]:
        """The rest of the layer. Returns its output, and the queries that it put to the regions."""
        queries = self.regions.query(self.regions.norm(hidden))
        hidden = hidden + self.regions.out(self.regions.over_regions(regions, rows, queries))
        return hidden + self.feedforward(hidden), queries


class TransformerDecoder(CaptionDecoder[Encoding]):
    """Its state is a start vector, which is added to every word, and then each layer's key-value cache."""

    def __init__(
        self,
        words: int,
        region_width: int,
        width: int,
        encoder_layers: int,
        decoder_layers: int,
        heads: int,
        feedforward: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.width = width
        self.embed_regions = feature_embedding(region_width, width, dropout)
        sizes = width, heads, feedforward, dropout
        self.encoder = nn.ModuleList(EncoderLayer(*sizes) for _ in range(encoder_layers))
        self.embed, self.dropout = nn.Embedding(words, width), nn.Dropout(dropout)
        self.decoder: Sequence[DecoderLayer] = nn.ModuleList(
            DecoderLayer(*sizes) for _ in range(decoder_layers)
        )  # type: ignore[assignment]
        # A linear layer follows each use, so it needs no weights of its own.
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.to_words = StepLinear(width, words)
        self.to_words.bias.data.copy_(zipf_logits(words))

    def encode(self, images: Images) -> Encoding:
        regions = self.embed_regions(images.regions).to(images.regions.dtype)  # Sums stay in full precision.
        for layer in self.encoder:
            regions = layer(regions, images.mask)
        regions = self.norm(regions)
        return Encoding(tuple(layer.regions.project_kv(regions, images.mask) for layer in self.decoder))

    def guided(self, memory: Encoding, guidance: Tensor) -> Encoding:
        return memory._replace(guidance=guidance if memory.guidance is None else memory.guidance + guidance)

    def state_from(self, vectors: Sequence[Tensor]) -> State:
        [start] = vectors
        return start, *(start.new_zeros(len(start), 0, 2 * layer.words.width) for layer in self.decoder)

    def start_vectors(self, first_state: State) -> tuple[Tensor, ...]:
        return first_state[:1]

    def hidden_step(self, memory: Encoding, rows: Rows, words: Tensor, state: State) -> tuple[Tensor, State]:
        start, *caches = state
        time = torch.full_like(words[:1], caches[0].size(1))
        hidden = self._inputs(memory, rows.image, words, time, start)
        for at, layer in enumerate(self.decoder):
            hidden, caches[at] = layer.cached_self_attention(hidden, caches[at])
            hidden, _ = layer.cross_attention(hidden, rows, memory.regions[at])
        return self.norm(hidden), (start, *caches)

    def run(self, memory: Encoding, captions: Captions, first_state: State) -> Trace:
        longest = len(captions.sizes)
        # Every token is a row of its own among its image's.
        rows = Rows(
            captions.slot * longest + captions.time, captions.image, captions.lengths.size(1) * longest
        )
        start = first_state[0].index_select(0, captions.image)
        hidden, outputs = self._inputs(memory, captions.image, captions.inputs, captions.time, start), []
        for layer, regions in zip(self.decoder, memory.regions, strict=True):
            hidden, queries = layer.cross_attention(layer.self_attention(hidden, captions), rows, regions)
            outputs.append(self.norm(hidden))  # Unnormalised, the deeper layers would swamp a state loss.
        return Trace(captions, tuple(outputs), layer.regions.weights(regions, rows, queries))

    def logits(self, hidden: Tensor) -> Tensor:
        return self.to_words(self.dropout(hidden))

    def _inputs(self, memory: Encoding, image: Tensor, words: Tensor, time: Tensor, start: Tensor) -> Tensor:
        inputs = self.dropout(self.embed(words) + sinusoids(time.to(start.dtype), self.width)) + start
        return inputs if memory.guidance is None else inputs + memory.guidance.index_select(0, image)


def sinusoids(time: Tensor, width: int) -> Tensor:
    """Position encodings, (positions, width), with sines and cosines in turn."""
    angles = time[:, None] / 10_000 ** (
        torch.arange(0, width, 2, device=time.device, dtype=time.dtype) / width
    )
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)[:, :width]


def _feedforward(width: int, inner: int, dropout: float) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width),
        StepLinear(width, inner),
        nn.ReLU(),
        StepLinear(inner, width),
        nn.Dropout(dropout),
    )
