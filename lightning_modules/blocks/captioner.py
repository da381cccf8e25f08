"""The whole network from image features to words."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.batch import Captions, Images, Rows
from lightning_modules.blocks.caption_decoder import CaptionDecoder, State, Trace
from lightning_modules.blocks.guiding import Guide
from lightning_modules.blocks.reviewer import Reviewer
from lightning_modules.blocks.step_linear import unrolled


@dataclass(frozen=True)
class Reading:
    """A decoder that has seen a batch of images and is ready for words. Search and training use only this."""

    decoder: CaptionDecoder
    memory: Any  # what `decoder.encode` made of the images
    state: State  # the first state, a row for each image
    guiding_vectors: tuple[Tensor, ...] = ()  # each (images, frequent words); the decoder's is last
    review_attention: Tensor | None = None  # (images, review steps, regions)

    @property
    def start_vectors(self) -> tuple[Tensor, ...]:
        return self.decoder.start_vectors(self.state)

    def unrolled(self) -> AbstractContextManager[None]:
        return unrolled(self.decoder)

    def step(self, rows: Rows, words: Tensor, state: State) -> tuple[Tensor, State]:
        logits, state = self.decoder.step(self.memory, rows, words, state)
        return logits.log_softmax(dim=1, dtype=self._precise), state

    def run(self, captions: Captions) -> Trace:
        return self.decoder.run(self.memory, captions, self.state)

    def log_probs(self, trace: Trace) -> Tensor:
        """The next word's distribution at every token, (tokens, vocabulary)."""
        return self.decoder.logits(trace.hidden[-1]).log_softmax(dim=1, dtype=self._precise)

    def nll(self, trace: Trace, label_smoothing: float = 0.0) -> Tensor:
        """Each target's negative log-probability, (tokens,), from one vocabulary product for all of them."""
        logits = self.decoder.logits(trace.hidden[-1]).to(self._precise)
        nll = nn.functional.cross_entropy(
            logits, trace.captions.targets, reduction="none", label_smoothing=label_smoothing
        )
        return trace.captions.masked(nll)

    @property
    def _precise(self) -> torch.dtype:
        return torch.promote_types(self.decoder.embed.weight.dtype, torch.float32)


class Captioner(nn.Module):
    """A decoder, optionally with a block that gives its first state and a guide that adds to its words."""

    def __init__(
        self, decoder: CaptionDecoder, start: nn.Module | None = None, guide: Guide | None = None
    ) -> None:
        super().__init__()
        self.decoder, self.start, self.guide = decoder, start, guide
        if guide:
            self.embed_guide = nn.Linear(guide.words, decoder.embed.embedding_dim, bias=False)

    def forward(self, images: Images, state: State | None = None) -> Reading:
        """`state`, if given, takes the place of the captioner's own first state."""
        state = state or (self.start(images.pooled) if self.start else self.decoder.first_state(images))
        memory = self.decoder.encode(images)
        if not self.guide:
            return Reading(self.decoder, memory, state)
        vector = self.guide(images)
        return Reading(self.decoder, self.decoder.guided(memory, self.guidance(vector)), state, (vector,))

    def guidance(self, vector: Tensor) -> Tensor:
        """The last term of Jiang et al. 2018, Eq. 5: x(t) = E·y(t) + W·v."""
        assert self.guide
        return self.embed_guide(self.guide.as_input(vector))

    def reguided(self, reading: Reading, vector: Tensor) -> Reading:
        """The same reading, had its decoder been given another guiding vector."""
        *earlier, own = reading.guiding_vectors
        memory = self.decoder.guided(reading.memory, self.guidance(vector) - self.guidance(own))
        return replace(reading, memory=memory, guiding_vectors=(*earlier, vector))


class ReviewCaptioner(Captioner):
    """The decoder starts from the last review state, and attends to thought vectors instead of regions."""

    def __init__(
        self,
        reviewer: Reviewer,
        decoder: CaptionDecoder,
        review_guide: Guide | None = None,
        guide: Guide | None = None,
    ) -> None:
        super().__init__(decoder, guide=guide)
        self.reviewer, self.review_guide = reviewer, review_guide

    def forward(self, images: Images, state: State | None = None) -> Reading:
        vectors = (self.review_guide(images),) if self.review_guide else ()
        guidance = self.review_guide.as_input(*vectors) if self.review_guide else None
        thoughts, last_state, attention = self.reviewer(images, guidance)
        reviewed = images._replace(regions=thoughts, mask=images.mask.new_ones(thoughts.shape[:2]))
        reading = super().forward(reviewed, state or (None if self.start else last_state))
        return replace(reading, guiding_vectors=vectors + reading.guiding_vectors, review_attention=attention)
