"""What a model keeps of its training data, so that its checkpoint needs no other file."""

from dataclasses import dataclass, field
from typing import Any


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
