"""From raw captions to the words that a model learns, and to those that the scorer counts."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from caption_metrics.scripts import is_latin, unicode_tokens
from caption_metrics.tokenizer import for_treebank, tokenize_in_python
from datamodules.captions.cleaning import clean

# The scorer reads these signs so. A model keeps the signs themselves, or it would write dollars for euros.
RESPELT = {
    "(": "-lrb-",
    ")": "-rrb-",
    "[": "-lsb-",
    "]": "-rsb-",
    "{": "-lcb-",
    "}": "-rcb-",
    "£": "#",
    "€": "$",
}


def scorers_words(captions: Sequence[str]) -> list[str]:
    """One image's references, as `evaluate` reads them."""
    if is_latin(captions):
        return tokenize_in_python([for_treebank(caption) for caption in captions])
    return [" ".join(unicode_tokens(caption)) for caption in captions]


def words(caption: str) -> str:
    """The scorer's tokens: "A man's 2 T-shirts." becomes "a man 's 2 t-shirts"."""
    if not is_latin([caption]):
        return " ".join(unicode_tokens(caption))
    return " ".join(filter(None, map(_tokens_between_spaces, caption.split())))


@lru_cache(maxsize=2**18)  # The Treebank's rules are slow, and hardly ever look past a space.
def _tokens_between_spaces(text: str) -> str:
    tokens = tokenize_in_python([for_treebank(text)])[0]
    for sign, spelling in RESPELT.items():
        tokens = tokens.replace(spelling, sign) if sign in text else tokens
    return tokens


TOKENIZERS: dict[str, Callable[[str], str]] = {"words": words, "letters": clean}
