"""One set of options for every way to decode."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

from datamodules.checks import check_range, check_type
from datamodules.limits import MAX_CAPTIONS_PER_IMAGE

if TYPE_CHECKING:
    from datamodules.vocabulary import Vocabulary
    from lightning_modules.decoding.word_model import Decoded, WordModel

MAX_LENGTH_PENALTY = 10  # Far above any useful value, and length ** penalty still fits a float32.
DIVERSITY, MAX_DIVERSITY = 0.5, 1000
MAX_ROWS = 1024  # Captions that are decoded at once.


@dataclass
class Search:
    beam: int = 1
    n_best: int = 1
    length_penalty: float = 0.0
    sample: bool = False
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    no_repeated_trigrams: bool = False
    no_unknown: bool = False
    groups: int = 1
    diversity: float = DIVERSITY
    prefix: str = ""

    def __post_init__(self) -> None:
        for each in fields(self):
            check_type(each.name, getattr(self, each.name), each.type)
        check_range("beam", self.beam, 1, MAX_CAPTIONS_PER_IMAGE)
        check_range("n_best", self.n_best, 1, MAX_CAPTIONS_PER_IMAGE)
        if not 0 <= self.length_penalty <= MAX_LENGTH_PENALTY:
            raise ValueError(f"length_penalty must be from 0 to {MAX_LENGTH_PENALTY}")
        if self.top_k < 0:
            raise ValueError("top_k cannot be negative")
        if not (self.temperature > 0 and 0 < self.top_p <= 1):
            raise ValueError("temperature must be above 0, and top_p above 0 and at most 1")
        if self.sample and (self.beam > 1 or self.length_penalty):
            raise ValueError("sample cannot go with a beam above 1 or a length_penalty")
        if not self.sample and (self.temperature, self.top_k, self.top_p) != (1, 0, 1):
            raise ValueError("temperature, top_k and top_p apply only with sample")
        if not self.sample and self.n_best > self.beam:
            raise ValueError(f"n_best cannot be more than the beam, which is {self.beam}")
        if self.groups < 1 or self.beam % self.groups:
            raise ValueError(f"groups must divide the beam, which is {self.beam}")
        if not 0 <= self.diversity <= MAX_DIVERSITY:
            raise ValueError(f"diversity must be from 0 to {MAX_DIVERSITY}")
        if self.groups == 1 and self.diversity != DIVERSITY:
            raise ValueError("diversity applies only with two groups or more")
        if self.prefix.strip() and not any(map(str.isalnum, self.prefix)):
            raise ValueError(f"the prefix {self.prefix!r} has no letters or digits, so it has no words")

    def batch_size(self, usual: int) -> int:
        """Fewer images at once for a wide beam or many samples, so that memory stays bounded."""
        return max(1, min(usual, MAX_ROWS // max(self.beam, self.n_best)))

    def prefix_tokens(self, vocabulary: "Vocabulary | None", max_length: int) -> tuple[int, ...]:
        """The prefix, cleaned as the training captions were. Raises ValueError if the model cannot say it."""
        if not self.prefix.strip():
            return ()
        if vocabulary is None:
            raise ValueError("a prefix needs the model's vocabulary")
        if not (words := vocabulary.tokenise(self.prefix).split()):
            raise ValueError(f"the prefix {self.prefix!r} has no letters, and this model writes nothing else")
        if unknown := [word for word in words if word not in vocabulary]:
            raise ValueError(f"the prefix has words that the model does not know: {', '.join(unknown)}")
        if len(words) >= max_length:
            raise ValueError(
                f"the prefix has {len(words)} words, which leaves no room in a caption of {max_length}"
            )
        return tuple(vocabulary.encode([words]).words.tolist())

    def __call__(
        self, model: "WordModel", max_length: int, vocabulary: "Vocabulary | None" = None
    ) -> "Decoded":
        """`n_best` captions for each image, none of them empty. Only a prefix needs the vocabulary."""
        # Here, because these options are also settings, which are checked before torch is imported.
        from lightning_modules.decoding.beam import beam_search
        from lightning_modules.decoding.rules import Rules
        from lightning_modules.decoding.sampling import Sampler, generate

        prefix = self.prefix_tokens(vocabulary, max_length)
        rules = Rules(1, self.no_unknown, self.no_repeated_trigrams, prefix)
        if self.sample:
            sampler = Sampler(self.temperature, self.top_k, self.top_p)
            return generate(model, max_length, samples=self.n_best, sampler=sampler, rules=rules)
        if self.beam == 1:
            return generate(model, max_length, greedy=True, rules=rules)
        return beam_search(
            model,
            max_length,
            self.beam,
            n_best=self.n_best,
            length_penalty=self.length_penalty,
            rules=rules,
            groups=self.groups,
            diversity=self.diversity,
        )
