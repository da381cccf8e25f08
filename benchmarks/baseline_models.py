"""FC and Up-Down written the ordinary way, with `nn.LSTMCell`. Each starts from the weights of ours."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from benchmarks.baseline_transformer import PlainTransformer
from datamodules.batch import Images
from lightning_modules.blocks.caption_decoder import State
from lightning_modules.blocks.decoders import FcDecoder, UpDownDecoder

Memory = tuple[Tensor, ...]  # a row for each image, or once repeated, for each caption


class PlainLstm(nn.Module):
    layers = 1
    width: int

    def first_state(self, memory: Memory) -> State:
        return (memory[0].new_zeros(len(memory[0]), self.width),) * (2 * self.layers)


class PlainFc(PlainLstm):
    def __init__(self, ours: FcDecoder) -> None:
        super().__init__()
        self.width, self.dropout = ours.width, nn.Dropout(ours.dropout.p)
        self.embed, self.embed_image, self.to_words = deepcopy((ours.embed, ours.embed_image, ours.to_words))
        weights = [ours.from_word.weight, ours.from_image.weight, ours.lstm.from_step.weight]
        self.lstm = _lstm_cell(weights, ours.from_word.bias)

    def remember(self, images: Images) -> Memory:
        return (self.embed_image(images.pooled.float()),)

    def forward(self, words: Tensor, memory: Memory, state: State) -> tuple[Tensor, State]:
        hidden, cell = self.lstm(torch.cat([self.dropout(self.embed(words)), *memory], dim=1), state)
        return self.to_words(self.dropout(hidden)).float().log_softmax(dim=1), (hidden, cell)


class PlainUpDown(PlainLstm):
    layers = 2

    def __init__(self, ours: UpDownDecoder) -> None:
        super().__init__()
        self.width, self.dropout, attention = ours.width, nn.Dropout(ours.dropout.p), ours.attention
        self.embed, self.embed_image, self.to_words = deepcopy((ours.embed, ours.embed_image, ours.to_words))
        self.embed_regions, self.key = deepcopy((ours.embed_regions, attention.key))
        self.query, self.score = deepcopy((attention.query, attention.weights.score))
        weights = [ours.from_word.weight, ours.from_image.weight, ours.attention_lstm.from_step.weight]
        self.attention_lstm = _lstm_cell(weights, ours.from_word.bias)
        language = ours.language_lstm.from_step
        self.language_lstm = _lstm_cell([language.weight], language.bias)

    def remember(self, images: Images) -> Memory:
        regions = self.embed_regions(images.regions.float())
        return self.embed_image(images.pooled.float()), regions, self.key(regions), ~images.mask

    def forward(self, words: Tensor, memory: Memory, state: State) -> tuple[Tensor, State]:
        image, regions, keys, padding = memory
        inputs = torch.cat([self.dropout(self.embed(words)), image, state[2]], dim=1)
        attention_hidden, attention_cell = self.attention_lstm(inputs, state[:2])
        scores = self.score((keys + self.query(attention_hidden)[:, None]).tanh()).squeeze(2)
        weights = scores.masked_fill(padding, -torch.inf).softmax(dim=1)
        context = torch.bmm(weights[:, None], regions).squeeze(1)
        language_hidden, language_cell = self.language_lstm(
            torch.cat([context, attention_hidden], dim=1), state[2:]
        )
        log_probabilities = self.to_words(self.dropout(language_hidden)).float().log_softmax(dim=1)
        return log_probabilities, (attention_hidden, attention_cell, language_hidden, language_cell)


Plain = PlainFc | PlainUpDown | PlainTransformer


@torch.no_grad()
def _lstm_cell(weights: list[Tensor], bias: Tensor) -> nn.LSTMCell:
    def in_torchs_order(gates: Tensor) -> Tensor:
        input_gate, forget_gate, output_gate, candidate = gates.chunk(4)
        return torch.cat([input_gate, forget_gate, candidate, output_gate])

    width, weight = len(bias) // 4, in_torchs_order(torch.cat(weights, dim=1))
    cell = nn.LSTMCell(weight.size(1) - width, width, device=bias.device)
    cell.weight_ih.copy_(weight[:, :-width])
    cell.weight_hh.copy_(weight[:, -width:])
    cell.bias_ih.copy_(in_torchs_order(bias))
    cell.bias_hh.zero_()
    return cell
