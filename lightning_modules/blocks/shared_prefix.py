"""A language model that reads each image's prefix once, for all its captions, samples and beams.

The model is given one flat sequence of tokens with no padding, and their positions. Only attention looks from
one token to another, and `transformers` lets us supply that.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.batch import Captions, Images, Rows
from datamodules.errors import DataError
from datamodules.vocabulary import END, FIRST_WORD
from lightning_modules.blocks.caption_decoder import State, Trace
from lightning_modules.blocks.language_model import LanguageModelDecoder, Prefix, Projector, capped

ATTENTION = "guidecap"  # Its name in `transformers`.


@dataclass
class Attention:
    """Attention for one pass through the model. A token sees its image's prefix and its row so far."""

    tokens: Tensor  # (rows, time): which token is at each place. Rows may share one.
    places: Tensor  # (tokens,): one place of each, counted along the rows
    distance: Tensor  # (rows, time, keys): how far back each key lies, and negative if it is not seen
    rows: Rows | None = None  # where there is a prefix
    prefix: Sequence[tuple[Tensor, Tensor]] = ()
    past: Sequence[Tensor] = ()  # each layer's keys and then values, (rows, heads, earlier, head width)
    keys_values: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # what this pass leaves

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, window: int | None, cap: float | None) -> Tensor:
        """From (heads, tokens, head width) to (tokens, heads, head width). Query heads may share keys."""
        layer, (heads, time) = len(self.keys_values), (len(q), self.tokens.size(1))
        q, k, v = (self._in_rows(each.to(v.dtype)) for each in (q, k, v))
        if self.past:
            k, v = torch.cat([self.past[2 * layer], k], 2), torch.cat([self.past[2 * layer + 1], v], 2)
        self.keys_values.append((k, v))
        q = q.reshape(len(q), k.size(1), -1, q.size(3))
        scores = q @ k.mT
        if self.prefix:
            scores = torch.cat([self._by_image(q, self.prefix[layer][0].mT), scores], dim=3)
        unseen = (self.distance < 0) | (self.distance >= window) if window else self.distance < 0
        scores = capped(scores, cap).unflatten(2, (-1, time)).masked_fill(unseen[:, None, None], -torch.inf)
        weights = scores.flatten(2, 3).softmax(dim=3).to(v.dtype)
        attended = weights[..., -k.size(2) :] @ v
        if self.prefix:
            attended = attended + self._by_image(weights[..., : -k.size(2)], self.prefix[layer][1])
        attended = attended.view(len(q), heads, time, -1).transpose(1, 2)
        return attended.flatten(0, 1).index_select(0, self.places)

    def _in_rows(self, values: Tensor) -> Tensor:
        gathered = values.transpose(0, 1).index_select(0, self.tokens.flatten())
        return gathered.unflatten(0, self.tokens.shape).transpose(1, 2)

    def _by_image(self, left: Tensor, right: Tensor) -> Tensor:
        """(rows, heads, m, n) times (images, heads, n, p), with no copy of the latter for each row."""
        assert self.rows
        slot, per_image, whole = self.rows.slot, self.rows.per_image, self.rows.whole
        if not whole:
            left = left.new_zeros(len(right) * per_image, *left.shape[1:]).index_copy(0, slot, left)
        product = left.unflatten(0, (-1, per_image)).transpose(1, 2).flatten(2, 3) @ right
        product = product.unflatten(2, (per_image, -1)).transpose(1, 2).flatten(0, 1)
        return product if whole else product.index_select(0, slot)


def _attend(
    _: nn.Module, q: Tensor, k: Tensor, v: Tensor, *__: Any, attention: Attention, **options: Any
) -> tuple[Tensor, None]:
    q = q * (options.get("scaling") or q.size(3) ** -0.5)
    window, cap = options.get("sliding_window"), options.get("softcap")
    return attention(q.squeeze(0), k.squeeze(0), v.squeeze(0), window, cap)[None], None


class SharedPrefixDecoder(LanguageModelDecoder):
    """Its state is the start vector, and then each layer's keys and values of the words alone."""

    layers = 0  # Those that attend. Reading a prefix counts them, as `fastest_decoder` does.

    def encode(self, images: Images) -> Prefix:
        prefix = super().encode(images)
        mask, places = prefix.mask, prefix.mask.flatten().nonzero().squeeze(1)
        positions = mask.cumsum(dim=1) - 1
        distance = (positions[:, :, None] - positions[:, None]).masked_fill(~mask[:, None], -1)
        attention = Attention(mask.flatten().cumsum(dim=0).view_as(mask) - 1, places, distance)
        self._hidden(prefix.inputs.flatten(0, 1).index_select(0, places), positions[mask], attention)
        self.layers = len(attention.keys_values)
        return prefix._replace(
            keys_values=[(k.contiguous(), v.contiguous()) for k, v in attention.keys_values]
        )

    def state_from(self, vectors: Sequence[Tensor]) -> State:
        [start] = vectors
        return start, *[start.new_zeros(len(start), 0, 0, 0)] * (2 * self.layers)

    def hidden_step(self, memory: Prefix, rows: Rows, words: Tensor, state: State) -> tuple[Tensor, State]:
        start, *past = state
        earlier, each = past[0].size(2), torch.arange(len(words), device=words.device)
        time = torch.full_like(words, earlier)
        distance = self._distance(memory, rows, time[:1], earlier + 1)
        attention = Attention(
            each[:, None], each, distance, rows, memory.keys_values, past if earlier else ()
        )
        inputs = self._inputs(memory, rows.image, words, time, start)
        hidden = self._hidden(inputs, memory.mask.sum(dim=1)[rows.image] + time, attention)
        return hidden, (start, *(part for pair in attention.keys_values for part in pair))

    def run(self, memory: Prefix, captions: Captions, first_state: State) -> Trace:
        words, longest = captions.unpack(captions.inputs), len(captions.sizes)
        rows = Rows.every(len(words), words.size(1), words.device)
        tokens, places = _distinct_beginnings(words, captions.lengths)
        image, time = places // (rows.per_image * longest), places % longest
        distance = self._distance(memory, rows, torch.arange(longest, device=words.device), longest)
        attention = Attention(tokens, places, distance, rows, memory.keys_values)
        start = first_state[0].index_select(0, image)
        inputs = self._inputs(memory, image, words.flatten()[places], time, start)
        hidden = self._hidden(inputs, memory.mask.sum(dim=1)[image] + time, attention)
        return Trace(captions, (hidden.index_select(0, tokens[captions.slot, captions.time]),), None)

    def _distance(self, memory: Prefix, rows: Rows, time: Tensor, words: int) -> Tensor:
        """From each row's queries at these times, back to its prefix and to its first `words`."""
        mask = memory.mask[rows.image, None]
        self._check_length(mask.size(2) + words)
        to_prefix = (time[:, None] + mask.flip(2).cumsum(dim=2).flip(2)).masked_fill(~mask, -1)
        to_words = time[:, None] - torch.arange(words, device=time.device)
        return torch.cat([to_prefix, to_words.expand(len(mask), -1, -1)], dim=2)

    def _hidden(self, inputs: Tensor, positions: Tensor, attention: Attention) -> Tensor:
        return self.model.base_model(
            inputs_embeds=inputs[None], position_ids=positions[None], use_cache=False, attention=attention
        ).last_hidden_state.squeeze(0)


def _distinct_beginnings(words: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """`Attention.tokens` and `places`. While captions of an image begin alike, they share their tokens."""
    images, per_image, longest = words.shape
    alive = torch.arange(longest, device=words.device) < lengths[..., None]
    alike = ((words[:, :, None] == words[:, None]) & alive[:, None]).to(torch.uint8).cummin(dim=3).values
    first = alike.argmax(dim=2)  # (images, captions, time): the first caption that begins as this one does
    is_new = (alive & (first == torch.arange(per_image, device=words.device)[:, None])).flatten()
    tokens = (is_new.cumsum(dim=0) - 1).clamp(min=0).view_as(words).gather(1, first)
    return tokens.view(images * per_image, longest), is_new.nonzero().squeeze(1)


@torch.no_grad()
@torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)  # It may be set to round products.
def fastest_decoder(model: Any, projector: Projector, ids: Sequence[int]) -> LanguageModelDecoder:
    """The first that gives the model's own logits on a trial. Not all models let their attention be replaced,
    and some have recurrent layers too.
    """
    from transformers import AttentionInterface

    plain, shared = (
        kind(model, projector, ids).eval() for kind in (LanguageModelDecoder, SharedPrefixDecoder)
    )
    regions, pooled = (torch.randn(2, 2, each.in_features) for each in (projector.regions, projector.pooled))
    images = Images(regions, torch.ones(2, 2, dtype=torch.bool), pooled[:, 0])
    captions = Captions.pack(
        torch.tensor([FIRST_WORD, FIRST_WORD, END]).expand(2, 1, 3), torch.full((2, 1), 3)
    )
    prefix = plain.encode(images)
    words = plain.embed(captions.unpack(captions.inputs)[:, 0, 1:])
    inputs = torch.cat([prefix.inputs, prefix.first[:, None], words], dim=1)
    whole, begun = (model(inputs_embeds=each, use_cache=False).logits for each in (inputs, inputs[:, :-2]))
    if not _agree(begun, whole[:, :-2]):
        raise DataError(f"{model.name_or_path} is not a causal language model: it reads later words too.")

    def is_right(decoder: LanguageModelDecoder) -> bool:
        with suppress(AttributeError, IndexError, RuntimeError, TypeError, ValueError):
            trace = decoder.run(decoder.encode(images), captions, decoder.first_state(images))
            ours = captions.unpack(decoder.logits(trace.hidden[-1]))[:, 0, :, FIRST_WORD:]
            return _agree(ours, whole[:, -3:, ids[1:]])
        return False

    AttentionInterface.register(ATTENTION, _attend)
    own = model.config._attn_implementation
    for decoder, attention in ((shared, ATTENTION), (plain, own)):
        model.set_attn_implementation(attention)
        if is_right(decoder) and (decoder is plain or shared.layers):
            return decoder.train()
    raise DataError(f"{model.name_or_path} cannot be the decoder, as its output layer is of an unknown kind.")


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    return bool((ours - theirs).abs().max() <= 1e-3 * theirs.std())
