"""The teacher autoencoder of Hidden State Guidance (Wu and Mooney 2019)."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from datamodules.batch import Captions, Images
from lightning_modules.blocks.caption_decoder import Trace
from lightning_modules.blocks.captioner import Captioner, Reading
from lightning_modules.blocks.launches import on_a_gpu
from lightning_modules.blocks.lstm import Lstm


class CaptionEncoder(nn.Module):
    """Reads an image's human captions, weighting each word by how sharply it picks out a region."""

    def __init__(self, words: int, region_width: int, embedding: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(words, embedding)
        self.from_word = nn.Linear(embedding, 4 * width)
        self.word_lstm = Lstm(width)
        self.query = nn.Linear(width, embedding)
        self.key = nn.Linear(region_width, embedding, bias=False)  # The softmax would cancel a bias.
        self.from_gated_word = nn.Linear(embedding, 4 * width)
        self.caption_lstm = Lstm(width)

    def forward(self, images: Images, captions: Captions) -> tuple[Tensor, Tensor]:
        """The Word LSTM's and the Caption LSTM's final states, max-pooled over captions: (images, width)."""
        words, gated = (states.amax(dim=1) for states in self.final_states(images, captions))
        return words, gated

    def final_states(self, images: Images, captions: Captions) -> tuple[Tensor, Tensor]:
        embedded = self.embed(captions.targets)
        word_states = self.word_lstm.read(captions, embedded, self.from_word)  # Eq. 1
        gated = self._strongest_attention(images, captions, self.query(word_states)) * embedded  # Eq. 2
        caption_states = self.caption_lstm.read(captions, gated, self.from_gated_word)  # Eq. 3
        return _final_states(word_states, captions), _final_states(caption_states, captions)

    def _strongest_attention(self, images: Images, captions: Captions, queries: Tensor) -> Tensor:
        keys = self.key(images.regions)
        padding = keys.new_zeros(images.mask.shape).masked_fill(~images.mask, -torch.inf)[..., None]
        gates = []
        # On a CPU a word at a time, as (tokens, regions, embedding) would be by far the largest tensor.
        sizes = len(queries) if on_a_gpu(queries) else captions.sizes
        for image, query in zip(captions.image.split(sizes), queries.split(sizes), strict=True):
            scores = torch.addcmul(padding[image], keys.index_select(0, image), query[:, None])
            gates.append(scores.softmax(dim=1).amax(dim=1))
        return torch.cat(gates)


class Teacher(nn.Module):
    """A captioner of the student's architecture that starts from an encoding of the human captions."""

    def __init__(self, encoder: CaptionEncoder, captioner: Captioner, every_step: bool = False) -> None:
        super().__init__()
        self.encoder, self.captioner = encoder, captioner
        self.bag = nn.Embedding(*captioner.decoder.embed.weight.shape) if every_step else None
        if self.bag:
            nn.init.zeros_(self.bag.weight)

    def start_vectors(self, images: Images, captions: Captions) -> tuple[Tensor, ...]:
        """A decoder that takes one vector starts from the Caption LSTM, and one that takes two from both."""
        hidden = self.encoder(images, captions)[-self.captioner.decoder.start_count :]
        return tuple(layer.to(images.pooled.dtype) for layer in hidden)

    def forward(self, images: Images, captions: Captions) -> Reading:
        reading = self.captioner(
            images, self.captioner.decoder.state_from(self.start_vectors(images, captions))
        )
        return self._told(reading, self._bags(captions).mean(dim=1)) if self.bag else reading

    def for_each(self, images: Images, captions: Captions, others: bool) -> Reading:
        """A reading for each caption, of the image's other captions or of that one alone."""
        decoder, count = self.captioner.decoder, captions.lengths.size(1)
        read = torch.eye(count, dtype=torch.bool, device=captions.slot.device) ^ others
        finals = self.encoder.final_states(images, captions)[-decoder.start_count :]
        starts = [
            each[:, None].where(read[..., None], -torch.inf).amax(dim=2).flatten(0, 1) for each in finals
        ]
        repeated = Images(*(part.repeat_interleave(count, dim=0) for part in images if part is not None))
        reading = self.captioner(repeated, decoder.state_from(starts))
        if self.bag:
            reading = self._told(reading, (read / read.sum(dim=1) @ self._bags(captions)).flatten(0, 1))
        return EachCaption(**vars(reading))

    def _bags(self, captions: Captions) -> Tensor:
        assert self.bag
        return captions.unpack(self.bag(captions.targets)).sum(dim=2)

    def _told(self, reading: Reading, bag: Tensor) -> Reading:
        return replace(reading, memory=reading.decoder.guided(reading.memory, bag))


@dataclass(frozen=True)
class EachCaption(Reading):
    """Has a row for each caption where a Reading has one for each image."""

    def run(self, captions: Captions) -> Trace:
        apart = captions._replace(image=captions.slot, lengths=captions.lengths.reshape(-1, 1))
        return super().run(apart)._replace(captions=captions)


def _final_states(states: Tensor, captions: Captions) -> Tensor:
    last = (captions.lengths - 1).clamp(min=0)[..., None, None]
    final = captions.unpack(states).take_along_dim(last, dim=2).squeeze(2)  # (images, per_image, width)
    return final.masked_fill(captions.lengths[..., None] == 0, -torch.inf)
