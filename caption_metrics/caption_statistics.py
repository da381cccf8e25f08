"""What the scores hide: how long, varied, novel and complete the captions are."""

import re
from collections.abc import Iterable, Sequence

# Words that hardly ever end a complete caption. Particles such as "on" ("with a hat on") and
# "up" do, and are left out.
_DANGLING = "a an the its their and or but of with at to from for into onto near beside between while is are"
DANGLING_WORDS = frozenset(_DANGLING.split())
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")


def caption_statistics(
    captions: Sequence[str], tokenized: Sequence[str], training_captions: Iterable[str] | None
) -> dict[str, float]:
    words = [caption.split() for caption in tokenized]
    statistics = {
        "mean_length": sum(map(len, words)) / len(words),
        "distinct_words": len({word for caption in words for word in caption}),
        "dangling_share": sum(caption[-1] in DANGLING_WORDS for caption in words if caption) / len(words),
    }
    if training_captions is not None:
        written = [_letters(caption) for caption in captions]
        copied = set(written).intersection(map(_letters, training_captions)) - {""}
        statistics["copied_share"] = sum(caption in copied for caption in written) / len(written)
    return statistics


def _letters(caption: str) -> str:
    """The same however a tokenizer has treated "dog's" or "t-shirt"."""
    return _NOT_ALPHANUMERIC.sub("", caption.lower())
