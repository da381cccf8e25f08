"""From a raw caption to the words that a model learns: lower case and letters only, in any script."""

import re
import unicodedata

# Thai, Lao, Myanmar, Khmer, kana and Han put no spaces between words.
UNSPACED = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]"
ALREADY_SEGMENTED = re.compile(f"{UNSPACED} +{UNSPACED}+ +{UNSPACED}")
ONE_UNSPACED = re.compile(UNSPACED)
INVISIBLE_OR_APOSTROPHE = "'’`\u00ad\u200c\u200d\ufe0f"


class _Letters(dict[int, str]):
    def __missing__(self, code: int) -> str:
        character = chr(code)
        is_letter = unicodedata.category(character)[0] in "LM"  # Marks are the vowels of many scripts.
        self[code] = "" if character in INVISIBLE_OR_APOSTROPHE else character if is_letter else " "
        return self[code]


LETTERS = _Letters()


def clean(caption: str) -> str:
    """ "A man's 2 T-shirts." becomes "a mans t shirts". Unspaced scripts give one word for each character."""
    text = unicodedata.normalize("NFKC", caption).lower().translate(LETTERS)
    if not text.isascii() and not ALREADY_SEGMENTED.search(caption):
        text = ONE_UNSPACED.sub(r" \g<0> ", text)
    return " ".join(text.split())
