"""The decoders of the two papers."""

from torch import Tensor, nn

from datamodules.batch import Captions, Images, Rows
from lightning_modules.blocks.attention import Attention
from lightning_modules.blocks.caption_decoder import State, Trace, feature_embedding
from lightning_modules.blocks.decoder import Decoder, Memory
from lightning_modules.blocks.lstm import Lstm


class SoftAttentionDecoder(Decoder):
    """Attends from the previous hidden state, then steps (Jiang et al. 2018, Eq. 4)."""

    def __init__(
        self, words: int, region_width: int, embedding: int, width: int, attention: int, dropout: float
    ) -> None:
        super().__init__(words, embedding, width, dropout)
        self.attention = Attention(region_width, width, attention)
        self.lstm = Lstm(width, input_width=region_width)

    def remember(self, images: Images) -> Memory:
        return Memory(annotations=self.attention.annotate(images.regions, images.mask))

    def advance(self, memory: Memory, rows: Rows, known: Tensor, state: State) -> tuple[State, Tensor]:
        hidden, cell = state
        context, weights = self.attention(memory.annotations, rows, hidden)
        return self.lstm(hidden, cell, context, known=known), weights


class SingleLstmDecoder(Decoder):
    """With no attention between its steps, its LSTM can be given whole captions."""

    lstm: Lstm

    def advance(self, memory: Memory, rows: Rows, known: Tensor, state: State) -> tuple[State, Tensor | None]:
        return self.lstm(*state, known=known), None

    def run(self, memory: Memory, captions: Captions, first_state: State) -> Trace:
        if type(self).advance is not SingleLstmDecoder.advance:  # A subclass has a step of its own.
            return super().run(memory, captions, first_state)
        words = self.dropout(self.embed(captions.inputs))
        hidden = self.lstm.run(captions, words, self.from_word, first_state, memory.gates)
        return Trace(captions, (hidden,), None)


class ImageFirstDecoder(SingleLstmDecoder):
    """Reads the image in place of a word, then the caption, with no attention (Yao et al. 2016)."""

    def __init__(self, words: int, pooled_width: int, embedding: int, width: int, dropout: float) -> None:
        super().__init__(words, embedding, width, dropout)
        self.embed_image = nn.Linear(pooled_width, embedding)
        self.lstm = Lstm(width)

    def remember(self, images: Images) -> Memory:
        return Memory()

    def first_state(self, images: Images) -> State:
        known = self.from_word(self.dropout(self.embed_image(images.pooled)))
        return self.lstm(*super().first_state(images), known=known)


class FcDecoder(SingleLstmDecoder):
    """One LSTM that gets the previous word and the pooled image at each step (Wu and Mooney 2019)."""

    def __init__(self, words: int, pooled_width: int, embedding: int, width: int, dropout: float) -> None:
        super().__init__(words, embedding, width, dropout)
        self.embed_image = feature_embedding(pooled_width, width, dropout)
        self.from_image = nn.Linear(width, 4 * width, bias=False)
        self.lstm = Lstm(width)

    def remember(self, images: Images) -> Memory:
        return Memory(gates=self.from_image(self.embed_image(images.pooled)))


class UpDownDecoder(Decoder):
    """An attention LSTM picks regions, and a language LSTM turns them into words (Anderson et al. 2018)."""

    layers = 2

    def __init__(
        self,
        words: int,
        region_width: int,
        pooled_width: int,
        embedding: int,
        width: int,
        attention: int,
        dropout: float,
    ) -> None:
        super().__init__(words, embedding, width, dropout)
        self.embed_image = feature_embedding(pooled_width, width, dropout)
        self.embed_regions = feature_embedding(region_width, width, dropout)
        self.from_image = nn.Linear(width, 4 * width, bias=False)
        self.attention_lstm = Lstm(width, input_width=width)
        self.attention = Attention(width, width, attention)
        self.language_lstm = Lstm(width, input_width=2 * width, bias=True)

    def remember(self, images: Images) -> Memory:
        annotations = self.attention.annotate(self.embed_regions(images.regions), images.mask)
        return Memory(self.from_image(self.embed_image(images.pooled)), annotations)

    def advance(self, memory: Memory, rows: Rows, known: Tensor, state: State) -> tuple[State, Tensor]:
        attention_hidden, attention_cell, language_hidden, language_cell = state
        attention_hidden, attention_cell = self.attention_lstm(
            attention_hidden, attention_cell, language_hidden, known=known
        )
        context, weights = self.attention(memory.annotations, rows, attention_hidden)
        language_hidden, language_cell = self.language_lstm(
            language_hidden, language_cell, context, attention_hidden
        )
        return (attention_hidden, attention_cell, language_hidden, language_cell), weights
