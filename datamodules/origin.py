"""What a model keeps of its training data, so that its checkpoint needs no other file."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # Settings, which import this file, are checked before NumPy is imported.
    from datamodules.vocabulary import Vocabulary


@dataclass(frozen=True)
class Origin:
    path: str
    min_count: int
    words: list[str]
    fingerprint: str
    extractor: dict[str, Any] | None
    # The `TrainedPictures` of the model and its sources, as text. Older models have none.
    trained_on: str | None = field(default=None, repr=False)
    tokenizer: str = "words"
    tokenizer_json: str | None = field(default=None, repr=False)  # of a Hugging Face tokenizer
    image_fields: dict[str, Any] = field(default_factory=dict)  # see `given_fields.describe_fields`

    @cached_property
    def vocabulary(self) -> "Vocabulary":
        from datamodules.pieces import Pieces
        from datamodules.vocabulary import Vocabulary

        stored = self.tokenizer_json
        return Vocabulary(self.words, Pieces(self.tokenizer, stored) if stored else self.tokenizer)
