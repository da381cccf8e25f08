"""Beam search over a batch of images."""

import torch
from torch import Tensor

from datamodules.batch import Rows
from datamodules.vocabulary import END
from lightning_modules.blocks.backends.choice import backend_for
from lightning_modules.decoding.rules import NO_RULES, Rules
from lightning_modules.decoding.word_model import Decoded, WordModel, select


class _Finished:
    """Each search's best finished captions, ranked by log-probability ÷ length ** length_penalty."""

    def __init__(self, searches: int, count: int, max_length: int, device: torch.device) -> None:
        self.tokens = torch.full((searches, count, max_length), END, device=device)
        self.totals = torch.full((searches, count), -torch.inf, device=device)
        self.ranks = self.totals.clone()

    def add(self, searches: Tensor, tokens: Tensor, totals: Tensor, divisor: float) -> None:
        ranks = torch.cat([self.ranks[searches], totals / divisor], dim=1)
        ranks, best = (part[:, : self.ranks.size(1)] for part in ranks.sort(descending=True, stable=True))
        self.tokens[searches] = torch.cat([self.tokens[searches], tokens], 1).take_along_dim(
            best[..., None], 1
        )
        self.totals[searches] = torch.cat([self.totals[searches], totals], dim=1).gather(1, best)
        self.ranks[searches] = ranks

    def best(self, groups: int) -> tuple[Tensor, Tensor]:
        """Tokens and totals: every group's best caption, then every second best.

        A caption that several groups found comes again only when there are too few others.
        """
        if groups == 1:
            return self.tokens, self.totals
        count = self.ranks.size(1)
        tokens, totals, ranks = (
            part.unflatten(0, (-1, groups)).transpose(1, 2) for part in (self.tokens, self.totals, self.ranks)
        )
        order = ranks.argsort(dim=2, descending=True, stable=True)
        tokens = tokens.take_along_dim(order[..., None], dim=2).flatten(1, 2)
        totals = totals.gather(2, order).flatten(1)
        missing = totals.isinf()
        demotion = 2 * missing.long() + _is_repeat(tokens.masked_fill(missing[..., None], -1))
        kept = demotion.argsort(dim=1, stable=True)[:, :count]
        return tokens.take_along_dim(kept[..., None], dim=1), totals.gather(1, kept)


def _is_repeat(tokens: Tensor) -> Tensor:
    """Which of (images, captions, length) equal an earlier one. Sorting spares a comparison of all pairs."""
    order = torch.arange(tokens.size(1), device=tokens.device).expand(tokens.shape[:2])
    for words in tokens.unbind(2):
        order = order.gather(1, words.gather(1, order).argsort(dim=1, stable=True))
    ordered = tokens.take_along_dim(order[..., None], dim=1)
    as_before = (ordered[:, 1:] == ordered[:, :-1]).all(dim=2)
    return torch.zeros_like(order, dtype=torch.bool).scatter(1, order[:, 1:], as_before)


@torch.no_grad()
def beam_search(
    model: WordModel,
    max_length: int,
    beam: int,
    *,
    n_best: int = 1,
    length_penalty: float = 0.0,
    rules: Rules = NO_RULES,
    groups: int = 1,
    diversity: float = 0.0,
) -> Decoded:
    """The `n_best` captions of each image, best first.

    Each step keeps the `beam` best continuations. Those that end, or reach `max_length`, are set aside, and
    the others go on. An image is dropped once none of them can overtake what it has set aside, so stopping
    early never changes the result. With `groups`, each is such a search with its share of the beam.
    """
    state, device = model.state, model.state[0].device
    backend = backend_for(state[0])
    images = torch.arange(len(state[0]), device=device)
    finished = _Finished(len(images) * groups, n_best, max_length, device)
    searches = _slots(images, groups).view(-1, groups)
    # One row for each image to begin with, since all its beams would say the same.
    tokens = torch.full((len(images), 1, max_length), END, device=device)
    totals = torch.zeros(len(images), 1, device=device)
    parents = images[:, None]  # the row of the state that each beam continues
    with model.unrolled():
        for time in range(max_length):
            width = totals.size(1)
            if backend.is_check_due(time):
                best_possible = totals.view(len(images), groups, -1).amax(dim=2) / max_length**length_penalty
                active = (best_possible > finished.ranks[searches, -1]).any(dim=1).nonzero().squeeze(1)
                if not len(active):
                    break
                images, searches, tokens, totals, parents = (
                    part[active] for part in (images, searches, tokens, totals, parents)
                )
            prefixes = tokens.flatten(0, 1)
            rows = Rows.at(_slots(images, width), width)
            # At time 0 the index wraps round to the last place, which still holds the end token.
            log_probabilities, state = model.step(
                rows, prefixes[:, time - 1], select(state, parents.flatten())
            )
            log_probabilities = rules.apply(log_probabilities, prefixes[:, :time])
            if groups == 1:
                totals, parents, words = _best(totals, log_probabilities, beam)
            else:
                totals, parents, words = _diverse(totals, log_probabilities, beam, groups, diversity)
            parents = parents + width * torch.arange(len(images), device=device)[:, None]
            tokens = prefixes[parents]
            tokens[..., time] = words
            ends = (words == END) | (time == max_length - 1)
            finished.add(
                searches.flatten(),
                tokens.view(searches.numel(), -1, max_length),
                totals.masked_fill(~ends, -torch.inf).view(searches.numel(), -1),
                (time + 1) ** length_penalty,
            )
            totals = totals.masked_fill(ends, -torch.inf)
    tokens, totals = finished.best(groups)
    return Decoded(tokens, ((tokens != END).sum(dim=2) + 1).clamp(max=max_length), totals)


def _slots(images: Tensor, width: int) -> Tensor:
    return (images[:, None] * width + torch.arange(width, device=images.device)).flatten()


def _best(totals: Tensor, log_probabilities: Tensor, beam: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each image's best continuations: their totals, the beams they continue, and their words."""
    each = min(beam, log_probabilities.size(1))
    gains, words = log_probabilities.topk(each, dim=1)
    candidates = (totals.reshape(-1, 1) + gains.float()).view(len(totals), -1)
    totals, chosen = candidates.topk(min(beam, candidates.size(1)), dim=1)
    return totals, chosen // each, words.view(len(totals), -1).gather(1, chosen)


def _diverse(
    totals: Tensor, log_probabilities: Tensor, beam: int, groups: int, diversity: float
) -> tuple[Tensor, Tensor, Tensor]:
    """`_best` for each group in turn (Vijayakumar et al. 2016).

    A word costs `diversity` for each beam of an earlier group that has just said it. The cost sways only
    this choice, so the totals remain log-probabilities.
    """
    images, width = totals.shape
    gains = log_probabilities.float().view(images, width, -1)
    costs, each = torch.zeros_like(gains[:, 0]), torch.arange(images, device=totals.device)[:, None]
    chosen = []
    for group in range(groups):
        first = group * width // groups
        own = slice(first, first + max(width // groups, 1))  # At first all groups continue the one row.
        _, parents, words = _best(
            totals[:, own], (gains[:, own] - costs[:, None]).flatten(0, 1), beam // groups
        )
        parents = parents + first
        longer = totals.gather(1, parents) + gains[each, parents, words]
        costs.scatter_add_(1, words, diversity * longer.isfinite().float())
        chosen.append((longer, parents, words))
    totals, parents, words = (torch.cat(parts, dim=1) for parts in zip(*chosen, strict=True))
    return totals, parents, words
