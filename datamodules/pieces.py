"""A Hugging Face tokenizer, whose tokens are pieces of words that keep their case and punctuation."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from datamodules.errors import DataError
from datamodules.io.paths import user_path

HUB = "hf:"
FILE = "tokenizer.json"
UNKNOWN_WORD = "<unk>"
# Flickr8k's captions, among others, are written "A man 's dog runs ."
LOOSE_PUNCTUATION = re.compile(r" (?=(?:[.,]|'s|n't)(?: |$))")


class Pieces:
    """Splits text into pieces and joins them again.

    A piece is known by the tokenizer's own spelling, such as "Ġdog", so `backend.token_to_id` finds its row
    in a pretrained language model.

    Args:
        name: As `captions.tokenizer` has it, such as "hf:openai-community/gpt2".
        definition: The text of its tokenizer.json, which a model stores.
    """

    def __init__(self, name: str, definition: str) -> None:
        from tokenizers import Tokenizer

        try:
            self.backend = Tokenizer.from_str(definition)
        except Exception as error:  # The library has no narrower kind.
            raise DataError(f"The {FILE} of {name} cannot be read: {error}.") from error
        self.name, self.definition = name, definition
        self.backend.no_padding()
        self.backend.no_truncation()
        self.backend.encode_special_tokens = True  # "[SEP]" in a caption is text.
        self._special = {at for at, each in self.backend.get_added_tokens_decoder().items() if each.special}

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.name, self.definition)  # The backend's own pickle loses the options above.

    @classmethod
    def fetch(cls, name: str) -> Self:
        """From `hf:FOLDER`, `hf:OWNER/NAME` or `hf:OWNER/NAME@REVISION`."""
        from huggingface_hub import hf_hub_download

        folder, (repository, _, revision) = user_path(name[len(HUB) :]), name[len(HUB) :].partition("@")
        try:
            local = folder.is_dir()
            file = folder / FILE if local else hf_hub_download(repository, FILE, revision=revision or None)
            definition = Path(file).read_text("utf-8")
        except Exception as error:  # The hub's client raises many kinds.
            raise DataError(
                f"captions.tokenizer={name} must name a Hugging Face model or a folder that has a {FILE}, "
                f"which a tokenizer's save_pretrained writes. {' '.join(str(error).split())}"
            ) from error
        return cls(name, definition)

    def every_piece(self) -> list[str]:
        """All but the special tokens, in the tokenizer's order."""
        ids = self.backend.get_vocab()
        return sorted((piece for piece, at in ids.items() if at not in self._special), key=ids.__getitem__)

    def split(self, text: str) -> list[str]:
        ids = self.backend.encode(text, add_special_tokens=False).ids
        # The only special token left is the one for what the tokenizer cannot spell.
        return [
            UNKNOWN_WORD if each in self._special else str(self.backend.id_to_token(each)) for each in ids
        ]

    def join(self, pieces: Sequence[str]) -> str:
        decoder = self.backend.decoder
        text = decoder.decode(list(pieces)) if decoder else " ".join(pieces)
        return LOOSE_PUNCTUATION.sub("", " ".join(text.split()))
