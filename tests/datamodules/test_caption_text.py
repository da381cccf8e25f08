"""Markers around captions, and separators between them."""

import json
import shlex

import pytest

from datamodules.captions.reading import read_captions
from datamodules.errors import DataError

ANIMALS = ["dog", "cat", "cow", "hen", "fox", "owl"]
PAIRS = [(f"A {animal} sits by a wall.", f"The small {animal} is resting") for animal in ANIMALS]


@pytest.fixture
def read(tmp_path):
    def read(texts, **options):
        path = tmp_path / "captions.json"
        path.write_text(json.dumps([{"image": f"{n}.jpg", "caption": text} for n, text in enumerate(texts)]))
        return [image.captions for image in read_captions([path], **options)]

    return read


@pytest.mark.parametrize(
    "form",
    [
        "<start> {} <end>",
        "<START> {} <END> .",
        "startseq {} endseq",
        "<s>{}</s><pad><pad>",
        "</s><s>{}</s>",
        "[CLS] {} [SEP] [PAD]",
        "<|startoftext|>{}<|endoftext|>",
        "{}<｜end▁of▁sentence｜>",
        "{}<end_of_utterance>",
        "<bos> {}",
        "{} endseq",
        "start {} end",
        "{} end",
        "sos {} eos <pad>",
        "<caption>{}</caption>",
        "<image>\n{}",
    ],
)
def test_markers_are_removed_and_named(read, caplog, form):
    assert read([[form.format(text) for text in pair] for pair in PAIRS]) == PAIRS
    assert "removed the special tokens" in caplog.text


@pytest.mark.parametrize("form", ["{} </s> a a", "<start> {} <end> a the", "{} <END> <NULL> <NULL>"])
def test_a_caption_ends_at_its_first_end_marker(read, caplog, form):
    assert read([form.format(first) for first, _ in PAIRS]) == [(first,) for first, _ in PAIRS]
    assert "cut each caption at its first end-of-text token" in caplog.text


def test_a_bare_end_marker_that_some_captions_lack(read):
    texts = [second for _, second in PAIRS]
    assert read([f"start {text}" + " end" * (n % 2) for n, text in enumerate(texts)]) == [(t,) for t in texts]


@pytest.mark.parametrize(
    "form",
    ["<|im_start|>assistant\n{}", "<think>Hm.</think> {}", "USER: <image> ASSISTANT: {}", "▁A ▁big ▁{}"],
)
def test_a_models_raw_output_is_refused(read, form):
    with pytest.raises(DataError, match="only the decoded answers"):
        read([form.format(first) for first, _ in PAIRS])


@pytest.mark.parametrize("form", ["({!r}, {!r})", '{{"{}","{}"}}', '"{}", "{}"'])
def test_a_list_that_was_saved_as_text(read, form):
    assert read([form.format(*pair) for pair in PAIRS]) == PAIRS


def test_captions_joined_by_an_end_marker_are_not_cut_to_the_first(read):
    with pytest.raises(DataError, match="look like several"):
        read(["<|endoftext|>".join(pair) for pair in PAIRS])


def test_joined_captions_are_noticed_among_single_ones(read):
    with pytest.raises(DataError, match="look like several"):
        read([["A lone bird", "A bird"], "A bee", "A wasp", *("|".join(pair) for pair in PAIRS[:2])])


def test_captions_that_were_cut_before_their_end_marker(read):
    texts = [first for first, _ in PAIRS]
    assert read([text + "</s>" * (n % 3 == 0) for n, text in enumerate(texts)]) == [(each,) for each in texts]


@pytest.mark.parametrize(
    "texts",
    [
        ["Start of a race", "A dead end", "A Canon EOS", "A key labelled <end>", "A cat", "[sic] A cow"],
        ["A sign at a dead end"] * 8,
        [f"A {animal} at a bus stop" for animal in ANIMALS],
        [f"<PERSON> feeds a {animal} <unk>" for animal in ANIMALS],
        [f"Starting to bend, a {animal} meets a friend" for animal in ANIMALS],
        [f"A {animal} sits by a wall; it is fast asleep" for animal in ANIMALS],
        [f"A {animal} sits by a wall.\n\nThe wall is red." for animal in ANIMALS],
        [f"A {animal} is in this picture that was\nbroken over two lines" for animal in ANIMALS],
        [f"A {animal} and a wall | Stock photo" for animal in ANIMALS],
        [f"A black/white {animal} & a wall - both are very old" for animal in ANIMALS],
        ["A screen that shows a && b", "A dog", "A cat"],
    ],
    ids=lambda texts: texts[0],
)
def test_ordinary_captions_stay_whole(read, caplog, texts):
    assert read(texts) == [(text,) for text in texts]
    assert not caplog.text


@pytest.mark.parametrize("separator", ["&&", " ||| ", "||", ";;", " <sep> ", " [SEP] "])
def test_a_separator_that_is_never_prose_splits_captions(read, caplog, separator):
    joined = [separator.join(pair) for pair in PAIRS]
    assert read([*joined, "A lone bird"]) == [*PAIRS, ("A lone bird",)]
    assert f"split its captions at {separator.strip()}" in caplog.text
    assert read(joined, caption_separator="none") == [(text,) for text in joined]


@pytest.mark.parametrize(
    "separator",
    ["|", " | ", "; ", "\n", "\t", " / ", "###", "#", " @@ ", "<br>", " -- ", " & ", "\\n"],
)
def test_a_doubtful_separator_is_refused_with_the_option_that_reads_it(read, separator):
    joined = [separator.join(pair) for pair in PAIRS]
    with pytest.raises(DataError, match="look like several") as refusal:
        read(joined)
    option = shlex.split(str(refusal.value).rpartition("Split them with ")[2])[0].removesuffix(",")
    assert read(joined, caption_separator=option.partition("=")[2]) == PAIRS
    assert read(joined, caption_separator="none") == [(text,) for text in joined]


def test_joined_captions_lose_their_own_markers(read):
    assert read(["&&".join(f"<start> {text} <end>" for text in pair) for pair in PAIRS]) == PAIRS
