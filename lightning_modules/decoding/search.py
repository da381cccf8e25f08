"""One set of options for every way to decode."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from datamodules.checks import Checked, Count, CountOrZero
from datamodules.limits import MAX_CAPTIONS_PER_IMAGE

if TYPE_CHECKING:
    from datamodules.vocabulary import Vocabulary
    from lightning_modules.decoding.word_model import Decoded, WordModel

MAX_LENGTH_PENALTY = 10  # Far above any useful value, and length ** penalty still fits a float32.
DIVERSITY, MAX_DIVERSITY = 0.5, 1000
MAX_ROWS = 1024  # Captions that are decoded at once.


@dataclass
class Search(Checked):
    beam: Annotated[int, Field(ge=1, le=MAX_CAPTIONS_PER_IMAGE)] = 1
    """The width of the beam. A beam of 1 is greedy decoding."""
    n_best: Annotated[int, Field(ge=1, le=MAX_CAPTIONS_PER_IMAGE)] = 1
    """The number of captions to return for each image. With `search.groups`, each group's best caption comes
    first, and a caption that several groups found is repeated only if there are too few others."""
    length_penalty: Annotated[float, Field(ge=0, le=MAX_LENGTH_PENALTY)] = 0.0
    """Beam search ranks captions by their log-probability divided by their length to this power, so a higher
    value favours longer captions."""
    sample: bool = False
    """`true` draws words at random instead of searching. It needs a beam of 1."""
    temperature: Annotated[float, Field(gt=0)] = 1.0
    """Sampling divides the logits by this, so a lower value gives likelier words."""
    top_k: CountOrZero = 0
    """Sampling draws among this many of the likeliest words. At 0 it draws among all."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Sampling draws among the likeliest words that together have this probability."""
    no_repeated_trigrams: bool = False
    """`true` forbids a caption to say the same three words twice."""
    no_unknown: bool = False
    """`true` forbids `<unk>`. The `caption` command always forbids it, unless you give `--allow-unknown`."""
    groups: Count = 1
    """Diverse beam search splits the beam into this many groups, which avoid each other's words."""
    diversity: Annotated[float, Field(ge=0, le=MAX_DIVERSITY)] = DIVERSITY
    """The penalty of diverse beam search. A word's log-probability is lowered by this much for each beam of
    an earlier group that chose the word at the same step."""
    prefix: str = ""
    """Every caption begins with these words, which must be in the vocabulary."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sample and (self.beam > 1 or self.length_penalty):
            raise ValueError("sample cannot be combined with a beam above 1 or a length_penalty")
        if not self.sample and (self.temperature, self.top_k, self.top_p) != (1, 0, 1):
            raise ValueError("temperature, top_k and top_p apply only with sample")
        if not self.sample and self.n_best > self.beam:
            raise ValueError(f"n_best cannot be more than the beam, which is {self.beam}")
        if self.beam % self.groups:
            raise ValueError(f"groups must divide the beam, which is {self.beam}")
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
        if not (tokens := vocabulary.tokenise(self.prefix)):
            raise ValueError(f"the prefix {self.prefix!r} has no letters, and this model writes only letters")
        kind, pieces = "pieces" if vocabulary.pieces else "words", vocabulary.pieces
        if unknown := [pieces.join([each]) if pieces else each for each in tokens if each not in vocabulary]:
            raise ValueError(f"the prefix has {kind} that the model does not know: {', '.join(unknown)}")
        if len(tokens) >= max_length:
            raise ValueError(
                f"the prefix has {len(tokens)} {kind}, which leaves no room in a caption of at most "
                f"{max_length}"
            )
        return tuple(vocabulary.ids(self.prefix))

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
