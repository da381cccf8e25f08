"""The whole network from image features to words."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.batch import Captions, Images, Rows
from lightning_modules.blocks.caption_decoder import CaptionDecoder, State, Trace
from lightning_modules.blocks.guide_gates import GuideGates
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
    gates: GuideGates | None = None
    guide_scores: Tensor | None = None  # (images, guides, vocabulary)

    @property
    def start_vectors(self) -> tuple[Tensor, ...]:
        return self.decoder.start_vectors(self.state)

    def unrolled(self) -> AbstractContextManager[None]:
        return unrolled(self.decoder)

    def step(self, rows: Rows, words: Tensor, state: State) -> tuple[Tensor, State]:
        if self.gates:
            hidden, state = self.decoder.hidden_step(self.memory, rows, words, state)
            logits = self.logits(hidden, rows.image)
        else:
            logits, state = self.decoder.step(self.memory, rows, words, state)
        return logits.log_softmax(dim=1, dtype=self._precise), state

    def run(self, captions: Captions) -> Trace:
        return self.decoder.run(self.memory, captions, self.state)

    def logits(self, hidden: Tensor, image: Tensor) -> Tensor:
        """The decoder's, with what any guides add. Each row of `hidden` belongs to an `image`."""
        logits = self.decoder.logits(hidden)
        return self.gates(logits, hidden, self.guide_scores, image) if self.gates else logits

    def gate_values(self, trace: Trace) -> Tensor:
        """How far each guide is followed at every token, (tokens, guides)."""
        assert self.gates
        return self.gates.gate(trace.hidden[-1])

    def log_probs(self, trace: Trace) -> Tensor:
        """The next word's distribution at every token, (tokens, vocabulary)."""
        return self.logits(trace.hidden[-1], trace.captions.image).log_softmax(dim=1, dtype=self._precise)

    def nll(self, trace: Trace, label_smoothing: float = 0.0) -> Tensor:
        """Each target's negative log-probability, (tokens,), from one vocabulary product for all of them."""
        logits = self.logits(trace.hidden[-1], trace.captions.image).to(self._precise)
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
        self.gates: GuideGates | None = None

    def add_gates(self, guides: int) -> None:
        """Makes it read `images.guides`."""
        if type(self.decoder).hidden_step is CaptionDecoder.hidden_step:
            raise ValueError(f"guides need hidden states: give {type(self.decoder).__name__} a hidden_step")
        self.gates = GuideGates(guides, self.decoder.width, self.decoder.embed.embedding_dim)
        self.gates.to(self.decoder.embed.weight)

    def forward(self, images: Images, state: State | None = None) -> Reading:
        """`state`, if given, takes the place of the captioner's own first state."""
        state = state or (self.start(images.pooled) if self.start else self.decoder.first_state(images))
        memory = self.decoder.encode(images)
        vectors = (self.guide(images),) if self.guide else ()
        if vectors:
            memory = self.decoder.guided(memory, self.guidance(*vectors))
        if self.gates:
            assert images.guides is not None
            memory = self.decoder.guided(memory, self.gates.guidance(images.guides, self.decoder.embed))
        return Reading(self.decoder, memory, state, vectors, gates=self.gates, guide_scores=images.guides)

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
