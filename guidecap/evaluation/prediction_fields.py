"""Which field of a results file holds the predictions. Evaluation harnesses keep the references there too."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from caption_metrics.caption_statistics import letters_of
from caption_metrics.errors import ScoringError
from datamodules.captions.fields import FieldsError
from datamodules.captions.markers import without_any_marker
from datamodules.captions.reading import read_captions
from datamodules.captions.records import CaptionedImage, names_image
from datamodules.errors import DataError

OUTPUT_NAME = re.compile(r"pred|generat|output|hyp|candidate|resp|completion", re.IGNORECASE)
REFERENCE_NAME = re.compile(
    r"target|truth|gold|expected|label|(?<![a-z])(gts?|refs?|reference)", re.IGNORECASE
)
INPUT_NAME = re.compile(r"prompt|question|instruction|input|query|argument", re.IGNORECASE)
REPEATED_SHARE = 0.9

Candidates = Mapping[int | str, Sequence[str]]


def asking_for_field(error: FieldsError, references: Sequence[CaptionedImage]) -> ScoringError:
    """Lists the fields. It favours one only if that is named like a model's output and is no reference."""
    known = {letters_of(caption) for image in references for caption in image.captions}
    outputs = [
        path
        for path, text in _texts(error).items()
        if OUTPUT_NAME.search(path) and _is_answer(path, text) and not _begins_with_one_of(text, known)
    ]
    # Of a raw and a tidied answer, harnesses write the tidied one later.
    field = min(reversed(outputs), key=lambda path: path.count("."), default="NAME")
    return ScoringError(error.advising("--prediction-image-field", error.image, "--prediction-field", field))


def repeats_references(predictions: Candidates, references: Sequence[CaptionedImage]) -> bool:
    repeats = [
        _is_made_of(predictions[image.id][0], image.captions)
        for image in references
        if image.id in predictions and image.captions
    ]
    return bool(repeats) and sum(repeats) >= REPEATED_SHARE * len(repeats)


def check_no_other_field(
    path: Path, encoding: str | None, predictions: Candidates, references: Sequence[CaptionedImage]
) -> None:
    """For a file whose usual field has turned out to hold the references. It looks at the first record."""
    try:
        read_captions([path], image_field="\0", encoding=encoding)  # No such field, so it lists them all.
    except FieldsError as error:
        first = [image for image in references if image.id == next(iter(predictions))]
        usual = [*first[0].captions, *predictions[first[0].id]]
        for name, text in _texts(error).items():
            is_other = not any(_is_made_of(each, usual) for each in (text, without_any_marker(text)))
            if OUTPUT_NAME.search(name) or (is_other and _is_answer(name, text)):
                error.problem = f"{path}: the field that would be scored repeats the references"
                raise asking_for_field(error, first) from error
    except DataError:
        return


def _texts(error: FieldsError) -> dict[str, str]:
    return {
        path: text
        for path, text in error.prose.items()
        if isinstance(error.fields[path], str) and not REFERENCE_NAME.search(path)
    }


def _is_answer(path: str, text: str) -> bool:
    """Whether it is a sentence, and not the one that the model was given."""
    words = re.findall(r"[\u0e00-\U0003ffff]|[^\W\d_]+(?!\S*[\d/])", text)
    is_sentence = len(words) > 1 and (" " in text or not text.isascii()) and not names_image(text)
    return is_sentence and not INPUT_NAME.search(path)


def _begins_with_one_of(text: str, known: set[str]) -> bool:
    """As several references do that are written as one piece of text."""
    letters = letters_of(without_any_marker(text))
    return letters in known or any(letters[:end] in known for end in range(10, min(len(letters), 1000)))


def _is_made_of(text: str, captions: Sequence[str]) -> bool:
    rest = letters = letters_of(text)
    for caption in sorted(map(letters_of, captions), key=len, reverse=True):
        rest = rest.replace(caption, "")
    return bool(letters) and not rest
