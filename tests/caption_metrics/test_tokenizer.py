import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caption_metrics.tokenizer import tokenize_in_java, tokenize_in_python

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")

CASES = {
    "A dog runs.": "a dog runs",
    "The man's dogs' bowls aren't full, can't you see?": "the man 's dogs bowls are n't full ca n't you see",
    "It’s a “big” café — naïve…": "it 's a big café naïve",
    "She cannot, she's gonna": "she can not she 's gon na",
    "a 12-year-old in a T-shirt w/ black/white stripes": "a 12-year-old in a t-shirt w / black/white stripes",
    "Main St. at 10:30 a.m., for $5.99 (50% off)": "main st. at 10:30 a.m. for $ 5.99 -lrb- 50 % off -rrb-",
    "A 'No Parking' sign, rock'n'roll at 5 o'clock": "a no parking sign rock 'n' roll at 5 o'clock",
    "A B&W photo &amp; a b&w one": "a b&w photo & a b & w one",
    "bus no. 5 says no.": "bus no. 5 says no",
    "a 3 1/2 inch <unk> !! ...": "a 3\u00a01/2 inch <unk> !!",
    "one\rtwo\vthree\ffour\u2028five\x85six\nseven": "one two three four five six seven",
    "a ||| b": "a | | | b",
    "a smile 😀 with a zero\u200bwidth soft\u00adhyphen": "a smile with a zero width softhyphen",
    "": "",
    " . ": "",
    "the letter B.": "the letter b",  # The next line starts a sentence.
    "The letter C.": "the letter c.",
}


@pytest.mark.parametrize("tokenizer", [tokenize_in_python, pytest.param(tokenize_in_java, marks=needs_java)])
def test_known_captions(tokenizer):
    assert dict(zip(CASES, tokenizer(list(CASES)), strict=True)) == CASES


# Not st.text(), which first spends seconds on a table of Unicode.
CHARACTERS = (st.integers(0, 127) | st.integers(0, 0x2100) | st.integers(0, 0x10FFFF)).map(chr)


@given(st.lists(st.lists(CHARACTERS).map("".join), max_size=4))
def test_any_text_gives_one_line_for_each_caption(captions):
    lines = tokenize_in_python(captions)
    assert len(lines) == len(captions)
    assert all(len(line.splitlines()) <= 1 for line in lines)


def spelled(*parts):
    return st.tuples(*parts).map("".join)


WORDS = st.one_of(
    st.lists(st.sampled_from("abcdeghilnorstyéABLT"), min_size=1, max_size=7).map("".join),
    st.sampled_from(
        ["The", "A", "cannot", "St", "etc", "no", "U.S", "o'clock", "1/2", "3.5", "1,000", "2nd"]
    ),
    st.integers(0, 999).map(str),
)
OPENINGS = st.sampled_from(["", "", "", '"', "(", "“", "$", "#"])
ENDINGS = st.sampled_from(
    ["", "", "", ".", ",", "'s", "’s", "n't", "-like", "/or", ")", '"', "!", "...", ";"]
)


@needs_java
@settings(max_examples=3)  # Each example starts Java, so it holds many captions.
@given(st.lists(st.lists(spelled(OPENINGS, WORDS, ENDINGS), max_size=5).map(" ".join), min_size=100))
def test_generated_captions_are_tokenized_as_in_java(captions):
    assert tokenize_in_python(captions) == tokenize_in_java(captions)


@needs_java
def test_bare_words_need_no_java():
    words = [
        "cannot",
        "CANNOT",
        "gonna",
        "wannabe",
        "Gotta",
        "lemme",
        "gimme",
        "colour",
        "dont",
        "tis",
        "a",
        "I",
    ]
    captions = [f" {first}  {second}" for first in words for second in words]
    assert tokenize_in_python(captions) == tokenize_in_java(captions)


@pytest.mark.slow
@needs_java
def test_real_captions_are_tokenized_as_in_java(real_data):
    lines = (real_data / "flickr8k/Flickr8k.token.txt").read_text().splitlines()
    captions = [line.split("\t")[1] for line in lines]
    for path in [real_data / "coco-scores/references.json", *real_data.glob("coco-sample/annotations/cap*")]:
        captions += [entry["caption"] for entry in json.loads(path.read_text())["annotations"]]
    pairs = zip(tokenize_in_python(captions), tokenize_in_java(captions), strict=True)
    assert len(captions) > 60_000
    assert sum(ours == theirs for ours, theirs in pairs) >= 0.999 * len(captions)
