"""What the scores hide: how long, varied, novel and complete the captions are."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

# Words that hardly ever end a complete caption. Particles such as "on" ("with a hat on") and
# "up" do, and are left out.
_DANGLING = "a an the its their and or but of with at to from for into onto near beside between while is are"
DANGLING_WORDS = frozenset(_DANGLING.split())
FEWEST_IMAGES_FOR_SHARES = 10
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
        written = [letters_of(caption) for caption in captions]
        copied = set(written).intersection(map(letters_of, training_captions)) - {""}
        statistics["copied_share"] = sum(caption in copied for caption in written) / len(written)
    return statistics


def sameness_note(tokenized: Sequence[str]) -> str | None:
    """Where references are alike, a system that ignores the picture can score well."""
    counts, images = Counter(tokenized), len(tokenized)
    ((commonest, count),) = counts.most_common(1)
    quoted = repr(commonest[:80] + "…" * (len(commonest) > 80))
    if images > 1 and len(counts) == 1:
        return f"All {images:,} images have the same caption, {quoted}."
    if images >= FEWEST_IMAGES_FOR_SHARES and (2 * count > images or 10 * len(counts) <= images):
        return (
            f"The {images:,} images have only {len(counts):,} distinct captions, "
            f"and {count:,} of them have {quoted}."
        )
    return None


def letters_of(caption: str) -> str:
    """The same however a tokenizer has treated "dog's" or "t-shirt"."""
    return _NOT_ALPHANUMERIC.sub("", unicodedata.normalize("NFC", caption).lower())
