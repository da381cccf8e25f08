"""Greedy and sampled captions: one word after another, with no going back."""

from dataclasses import dataclass

import torch
from torch import Tensor

from datamodules.batch import Captions, Rows
from datamodules.vocabulary import END
from lightning_modules.blocks.backends.choice import backend_for
from lightning_modules.decoding.rules import NO_RULES, Rules
from lightning_modules.decoding.word_model import Decoded, WordModel, select


@dataclass(frozen=True)
class Sampler:
    temperature: float = 1.0
    top_k: int = 0  # 0 keeps every word
    top_p: float = 1.0

    def draw(self, log_probabilities: Tensor, uniform: Tensor) -> Tensor:
        """One word for each row, by inverting its distribution at a (rows,) number from [0, 1)."""
        if self == Sampler():
            return _invert(log_probabilities.exp(), uniform)
        probabilities, words = (log_probabilities / self.temperature).softmax(dim=1).sort(descending=True)
        probabilities = probabilities[:, : self.top_k or None]
        before = probabilities.cumsum(dim=1) - probabilities
        nucleus = probabilities * (before < self.top_p * probabilities.sum(dim=1, keepdim=True))
        return words.gather(1, _invert(nucleus, uniform)[:, None]).squeeze(1)


PLAIN = Sampler()


@torch.no_grad()
def generate(
    model: WordModel,
    max_length: int,
    *,
    samples: int = 0,
    greedy: bool = False,
    sampler: Sampler = PLAIN,
    rules: Rules = NO_RULES,
) -> Decoded:
    """For each image, `samples` sampled captions and then, if asked for, the greedy one, in one pass."""
    images, per_image, device = len(model.state[0]), samples + greedy, model.state[0].device
    backend = backend_for(model.state[0])
    rows = backend.rows(images, per_image, device)
    state = select(model.state, rows.image)
    tokens = torch.full((len(rows.slot), max_length), END, device=device)
    totals = torch.zeros(len(rows.slot), dtype=torch.float32, device=device)
    uniform = torch.rand(tokens.shape if samples else 0, device=device)
    words, ended = torch.full_like(rows.slot, END), torch.zeros_like(rows.slot, dtype=torch.bool)
    with model.unrolled():
        for time in range(max_length):
            if backend.is_check_due(time) and len(active := (~ended).nonzero().squeeze(1)) < len(ended):
                if not len(active):
                    break
                if not rows.whole:
                    rows, state = Rows.at(rows.slot[active], per_image), select(state, active)
                    words, ended = words[active], ended[active]
            log_probabilities, state = model.step(rows, words, state)
            log_probabilities = rules.apply(log_probabilities, _at(rows, tokens[:, :time]))
            if samples:
                words = sampler.draw(log_probabilities, _at(rows, uniform[:, time]))
            if greedy:
                words = torch.where(rows.slot % per_image == samples, log_probabilities.argmax(dim=1), words)
            words = words.masked_fill(ended, END)
            tokens[rows.slot, time] = words
            chosen = log_probabilities.gather(1, words[:, None]).squeeze(1)
            totals.index_add_(0, rows.slot, chosen.masked_fill(ended, 0).float())
            ended = words == END
    lengths = ((tokens != END).sum(dim=1) + 1).clamp(max=max_length)
    return Decoded(*(part.unflatten(0, (images, per_image)) for part in (tokens, lengths, totals)))


@torch.no_grad()
def mix_in_own_words(model: WordModel, captions: Captions, rate: float | Tensor) -> Captions:
    """Scheduled sampling (Bengio et al. 2015): each input is the model's own draw with this probability."""
    rows = captions.rows
    state = select(model.state, rows.image)
    inputs = list(captions.inputs.split(captions.sizes))
    with model.unrolled():
        for time, size in enumerate(captions.sizes[1:], start=1):
            state = tuple(part[:size] for part in state)
            log_probabilities, state = model.step(rows.first(size), inputs[time - 1][:size], state)
            uniform, coin = torch.rand(2, size, device=log_probabilities.device)
            inputs[time] = torch.where(coin < rate, PLAIN.draw(log_probabilities, uniform), inputs[time])
    return captions._replace(inputs=torch.cat(inputs))


def _at(rows: Rows, values: Tensor) -> Tensor:
    """These rows of values that have one for every place in the grid."""
    return values if rows.whole else values[rows.slot]


def _invert(weights: Tensor, uniform: Tensor) -> Tensor:
    # One random number for each row, where torch.multinomial draws one for each word of the vocabulary.
    cumulative = weights.cumsum(dim=1)
    threshold = (1 - uniform[:, None]) * cumulative[:, -1:]  # Above zero, so a banned word is never drawn.
    return torch.searchsorted(cumulative, threshold).squeeze(1).clamp(max=weights.size(1) - 1)
