"""Attention on Attention (Huang et al. 2019): a gate decides how much of what was attended to is relevant."""

import torch
from torch import Tensor, nn

from datamodules.batch import Images, Rows
from lightning_modules.base import CaptioningModule
from lightning_modules.blocks.caption_decoder import State, feature_embedding
from lightning_modules.blocks.captioner import Captioner
from lightning_modules.blocks.decoder import Decoder, Memory
from lightning_modules.blocks.lstm import Lstm
from lightning_modules.blocks.multi_head import MultiHeadAttention
from lightning_modules.blocks.step_linear import StepLinear
from lightning_modules.options import AoaOptions, DataShape, ModelOptions


class AttentionOnAttention(nn.Module):
    """An information vector times a gate, each made from both the attention's result and its query."""

    def __init__(self, result_width: int, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout, self.both = nn.Dropout(dropout), StepLinear(result_width + width, 2 * width)

    def forward(self, result: Tensor, query: Tensor) -> Tensor:
        return nn.functional.glu(self.both(self.dropout(torch.cat([result, query], dim=-1))))


class Refiner(nn.Module):
    """One layer of the encoder: the regions attend to each other."""

    def __init__(self, width: int, aoa: AoaOptions) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(width), MultiHeadAttention(width, aoa.heads)
        self.aoa = AttentionOnAttention(self.attention.width, width, aoa.dropout)

    def forward(self, regions: Tensor, mask: Tensor) -> Tensor:
        normed = self.norm(regions)
        result = self.attention(self.attention.query(normed), *self.attention.project_kv(normed, mask))
        return regions + self.aoa(result, normed)


class AoaDecoder(Decoder):
    """An LSTM asks, and the gated answer is a second layer with no cell, from which words are predicted."""

    layers = 2

    def __init__(self, shape: DataShape, model: ModelOptions, aoa: AoaOptions) -> None:
        width = model.hidden
        super().__init__(shape.vocabulary_size, model.embedding, width, model.dropout)
        self.embed_regions = feature_embedding(shape.region_width, width, model.dropout)
        self.refiners = nn.ModuleList(Refiner(width, aoa) for _ in range(aoa.layers))
        self.norm_regions, self.norm_query = nn.LayerNorm(width), nn.LayerNorm(width)
        self.lstm = Lstm(width, input_width=width)
        self.attention = MultiHeadAttention(width, aoa.heads)
        self.aoa = AttentionOnAttention(self.attention.width, width)

    def remember(self, images: Images) -> Memory:
        regions = self.embed_regions(images.regions).to(images.regions.dtype)  # Sums stay in full precision.
        for refiner in self.refiners:
            regions = refiner(regions, images.mask)
        regions, mask = self.norm_regions(regions), images.mask[..., None]
        mean = (regions * mask).sum(dim=1) / mask.sum(dim=1)
        # The LSTM reads the mean region plus the last context. The mean's share is the same at every word.
        gates = nn.functional.linear(mean, self.lstm.from_step.weight[:, : self.width])
        return Memory(gates, self.attention.project_kv(regions, images.mask))

    def advance(self, memory: Memory, rows: Rows, known: Tensor, state: State) -> tuple[State, Tensor]:
        assert memory.annotations is not None
        hidden, cell, context, no_cell = state
        hidden, cell = self.lstm(hidden, cell, self.dropout(context), known=known)
        asked = memory.annotations, rows, self.attention.query(self.norm_query(hidden))
        context = self.aoa(self.attention.over_regions(*asked), hidden)
        return (hidden, cell, context, no_cell), self.attention.weights(*asked)


class Aoa(CaptioningModule):
    def __init__(self, shape: DataShape, model: ModelOptions, aoa: AoaOptions) -> None:
        super().__init__(shape, Captioner(AoaDecoder(shape, model, aoa)), model=model)
