"""A pretrained causal language model that reads an image as a prefix, as in ClipCap (Mokady et al. 2021)."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from datamodules.batch import Captions, Images, Rows
from datamodules.errors import DataError
from datamodules.vocabulary import UNKNOWN
from lightning_modules.blocks.caption_decoder import CaptionDecoder, State, Trace

EMBEDDINGS_FOR_SCALE = 4096


class Prefix(NamedTuple):
    inputs: Tensor  # (images, places, width): the model's start token, and then the regions
    mask: Tensor  # (images, places), false where a region is padding
    first: Tensor  # (images, width): the input from which the first word is predicted
    guidance: Tensor  # (images, width)
    keys_values: Sequence[tuple[Tensor, Tensor]] = ()  # of each layer, (images, heads, places, head width)


class Projector(nn.Module):
    """Turns features into inputs that are `scale` in size, as the model's own embeddings are."""

    def __init__(
        self, region_width: int, pooled_width: int, width: int, scale: float, dropout: float
    ) -> None:
        super().__init__()
        self.regions, self.pooled = nn.Linear(region_width, width), nn.Linear(pooled_width, 2 * width)
        self.norm, self.dropout, self.scale = nn.LayerNorm(width), nn.Dropout(dropout), scale

    @classmethod
    def into(cls, model: Any, region_width: int, pooled_width: int, dropout: float) -> Self:
        table = model.get_input_embeddings()
        embeddings = table(
            torch.arange(table.num_embeddings)[:EMBEDDINGS_FOR_SCALE]
        )  # Some scale their rows.
        return cls(region_width, pooled_width, table.embedding_dim, embeddings.std().item(), dropout)

    def forward(self, images: Images) -> tuple[Tensor, Tensor]:
        """An input for each region, and one for the whole image."""
        # Each region carries the global vector too, so the model sees it before it learns where to attend.
        shared, whole = self.pooled(self.dropout(images.pooled))[:, None].chunk(2, dim=2)
        regions = self.regions(self.dropout(images.regions)) + shared
        inputs = self.scale * self.norm(torch.cat([regions, whole], dim=1).to(self.norm.weight.dtype))
        return inputs[:, :-1], inputs[:, -1]


class PieceEmbedding(nn.Module):
    """The model's embeddings, by the ids of our vocabulary. The unknown token has none."""

    table: nn.Embedding
    ids: Tensor  # (vocabulary,)

    def __init__(self, table: nn.Embedding, ids: Sequence[int]) -> None:
        super().__init__()
        vars(self)["table"] = table  # Not as a submodule, since the model has it.
        self.embedding_dim = table.embedding_dim
        self.register_buffer("ids", torch.tensor([ids[0], *ids]), persistent=False)

    @property
    def weight(self) -> Tensor:
        return self.table.weight

    def forward(self, words: Tensor) -> Tensor:
        return self.table(self.ids[words]) * (words != UNKNOWN)[..., None]


class LanguageModelDecoder(CaptionDecoder[Prefix]):
    """Asks nothing of the model but `inputs_embeds`, so it reads the prefix again for each caption and word.

    Its state is a start vector, which is added to every word, and the inputs so far.

    Args:
        model: A causal language model of `transformers`.
        projector: Makes the prefix.
        ids: The model's id of its end token, and of each piece of the vocabulary.
    """

    embed: Any

    def __init__(self, model: Any, projector: Projector, ids: Sequence[int]) -> None:
        super().__init__()
        self.model, self.projector, self.config = model, projector, model.config.get_text_config()
        self.embed = PieceEmbedding(model.get_input_embeddings(), ids)
        self.width, start = self.embed.embedding_dim, self.config.bos_token_id
        self.start_token = start if start in range(len(self.embed.weight)) else ids[0]

    def encode(self, images: Images) -> Prefix:
        regions, first = self.projector(images)
        # Models use their first place as a sink for attention, which would drown a region.
        start = self.embed.table(self.embed.ids.new_full((len(first), 1), self.start_token))
        mask = nn.functional.pad(images.mask, (1, 0), value=True)
        self._check_length(mask.size(1) + 1)
        return Prefix(torch.cat([start, regions], dim=1), mask, first, torch.zeros_like(first))

    def guided(self, memory: Prefix, guidance: Tensor) -> Prefix:
        return memory._replace(guidance=memory.guidance + guidance)

    def state_from(self, vectors: Sequence[Tensor]) -> State:
        [start] = vectors
        return start, start.new_zeros(len(start), 0, self.width)

    def start_vectors(self, first_state: State) -> tuple[Tensor, ...]:
        return first_state[:1]

    def hidden_step(self, memory: Prefix, rows: Rows, words: Tensor, state: State) -> tuple[Tensor, State]:
        start, said = state
        inputs = self._inputs(memory, rows.image, words, torch.full_like(words, said.size(1)), start)
        said = torch.cat([said, inputs[:, None]], dim=1)
        return self._after_prefix(memory, rows.image, said)[:, -1], (start, said)

    def run(self, memory: Prefix, captions: Captions, first_state: State) -> Trace:
        start = first_state[0].index_select(0, captions.image)
        inputs = captions.unpack(self._inputs(memory, captions.image, captions.inputs, captions.time, start))
        rows = Rows.every(len(inputs), inputs.size(1), inputs.device)
        hidden = self._after_prefix(memory, rows.image, inputs.flatten(0, 1))
        return Trace(captions, (hidden[captions.slot, captions.time],), None)

    def logits(self, hidden: Tensor) -> Tensor:
        """The model's own, for the vocabulary's pieces. The unknown token is as unlikely as any of them."""
        head, ids = self.model.get_output_embeddings(), self.embed.ids
        if 2 * len(ids) < len(head.weight):
            bias = None if head.bias is None else head.bias.index_select(0, ids)
            logits = nn.functional.linear(hidden, head.weight.index_select(0, ids), bias)
        else:
            logits = head(hidden).index_select(1, ids)
        # A few families of models scale or cap them.
        scale = (getattr(self.config, "logit_scale", 1) or 1) / getattr(self.config, "logits_scaling", 1)
        cap = getattr(self.config, "final_logit_softcapping", None)
        logits = capped(logits if scale == 1 else scale * logits, cap)
        least = logits.min(dim=1, keepdim=True).values
        return torch.cat([logits[:, :UNKNOWN], least, logits[:, UNKNOWN + 1 :]], dim=1)

    def _inputs(self, memory: Prefix, image: Tensor, words: Tensor, time: Tensor, start: Tensor) -> Tensor:
        inputs = torch.where(time[:, None] == 0, memory.first.index_select(0, image), self.embed(words))
        return inputs + start + memory.guidance.index_select(0, image)

    def _after_prefix(self, memory: Prefix, image: Tensor, inputs: Tensor) -> Tensor:
        """The hidden states of (rows, time, width) inputs that each follow an image's prefix."""
        time = inputs.size(1)
        self._check_length(memory.mask.size(1) + time)
        # Padding goes to the end, where a causal model needs no mask for it.
        order = nn.functional.pad(~memory.mask[image], (0, time)).argsort(dim=1, stable=True)
        whole = torch.cat([memory.inputs.index_select(0, image), inputs], dim=1)
        output = self.model.base_model(
            inputs_embeds=whole.take_along_dim(order[..., None], 1), use_cache=False
        )
        return output.last_hidden_state.take_along_dim(order.argsort(dim=1)[:, -time:, None], dim=1)

    def _check_length(self, places: int) -> None:
        if places > (most := getattr(self.config, "max_position_embeddings", None) or places) > 0:
            raise DataError(
                f"{self.model.name_or_path} reads at most {most:,} tokens, which is too few for an image's "
                "regions and its caption. Prepare fewer regions, or lower captions.max_length."
            )


def capped(scores: Tensor, cap: float | None) -> Tensor:
    return cap * (scores / cap).tanh() if cap else scores
