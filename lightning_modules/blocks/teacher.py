"""The teacher autoencoder of Hidden State Guidance (Wu and Mooney 2019)."""

import torch
from torch import Tensor, nn

from datamodules.batch import Captions, Images
from lightning_modules.blocks.backends.choice import backend_for
from lightning_modules.blocks.captioner import Captioner, Reading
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
        embedded = self.embed(captions.targets)
        word_states = self.word_lstm.run(captions, embedded, self.from_word)  # Eq. 1
        gated = self._strongest_attention(images, captions, self.query(word_states)) * embedded  # Eq. 2
        caption_states = self.caption_lstm.run(captions, gated, self.from_gated_word)  # Eq. 3
        return _pool_final_states(word_states, captions), _pool_final_states(caption_states, captions)

    def _strongest_attention(self, images: Images, captions: Captions, queries: Tensor) -> Tensor:
        keys = self.key(images.regions)
        padding = keys.new_zeros(images.mask.shape).masked_fill(~images.mask, -torch.inf)[..., None]
        gates = []
        # In chunks, as (tokens, regions, embedding) would be by far the largest tensor.
        sizes = backend_for(queries).chunk_sizes(captions)
        for image, query in zip(captions.image.split(sizes), queries.split(sizes), strict=True):
            scores = torch.addcmul(padding[image], keys.index_select(0, image), query[:, None])
            gates.append(scores.softmax(dim=1).amax(dim=1))
        return torch.cat(gates)


class Teacher(nn.Module):
    """A captioner of the student's architecture that starts from an encoding of the human captions."""

    def __init__(self, encoder: CaptionEncoder, captioner: Captioner) -> None:
        super().__init__()
        self.encoder, self.captioner = encoder, captioner

    def start_vectors(self, images: Images, captions: Captions) -> tuple[Tensor, ...]:
        """A decoder that takes one vector starts from the Caption LSTM, and one that takes two from both."""
        hidden = self.encoder(images.as_stored(), captions)[-self.captioner.decoder.start_count :]
        return tuple(layer.to(images.pooled.dtype) for layer in hidden)

    def forward(self, images: Images, captions: Captions) -> Reading:
        start = self.captioner.decoder.state_from(self.start_vectors(images, captions))
        return self.captioner(images.as_stored(), start)


def _pool_final_states(states: Tensor, captions: Captions) -> Tensor:
    last = (captions.lengths - 1).clamp(min=0)[..., None, None]
    final = captions.unpack(states).take_along_dim(last, dim=2).squeeze(2)  # (images, per_image, width)
    return final.masked_fill(captions.lengths[..., None] == 0, -torch.inf).amax(dim=1)
