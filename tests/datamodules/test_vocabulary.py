import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from datamodules.dataset import ImageRecord
from datamodules.errors import DataError
from datamodules.pieces import Pieces
from datamodules.vocabulary import END, FIRST_WORD, UNKNOWN, References, Vocabulary
from tests.tiny_tokenizer import save_tokenizer

CAPTIONS = ["A Boeing 747 at Gate 12.", "Él dijo: «¡小狗!»", "It says <|endoftext|>, twice?"]


def vocabulary_of(captions, tokenizer, **options):
    return Vocabulary.from_images(
        [ImageRecord(0, "a.png", "train", tuple(captions), ())], tokenizer, **options
    )


@pytest.fixture(scope="module")
def pieces(tmp_path_factory):
    return Pieces.fetch(save_tokenizer(tmp_path_factory.mktemp("tokenizer"), CAPTIONS))


def test_pieces_give_the_text_back_and_only_those_in_use_are_kept(pieces):
    vocabulary = pickle.loads(pickle.dumps(vocabulary_of(CAPTIONS, pieces, min_count=5)))
    assert [vocabulary.decode([*vocabulary.ids(each), END, FIRST_WORD]) for each in CAPTIONS] == CAPTIONS
    assert vocabulary.ids(" A  Boeing\n747 ") == vocabulary.ids("A Boeing 747")
    used = {token for each in CAPTIONS for token in vocabulary.ids(each)}
    assert used == set(range(FIRST_WORD, len(vocabulary))) and len(vocabulary) < 100
    assert vocabulary.decode(vocabulary.ids("A Z")) == "A <unk>"


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("A man 's dog , which is n't wet , runs .", "A man's dog, which isn't wet, runs."),
        ("A .22 rifle and a 'stop' sign ...", "A .22 rifle and a 'stop' sign ..."),
    ],
)
def test_no_space_comes_before_a_stop_a_comma_or_a_clitic(pieces, written, read):
    assert pieces.join(pieces.split(written)) == read


def test_a_piece_stands_for_the_commonest_word_that_it_is_part_of(pieces):
    captions = ["A U.S.A zq", "A zq, a qx and a qx and a qx."]
    vocabulary = vocabulary_of(captions, pieces)
    words = dict(zip(vocabulary.words, vocabulary.whole_words(captions), strict=True))
    assert [words[piece] for piece in "Azq,"] == ["A", "zq", "qx", ","]
    assert vocabulary_of(captions, "words", min_count=3).whole_words(captions) == ["a", "qx"]


def test_more_words_can_be_a_tokenizers_whole_vocabulary(pieces):
    rows = pieces.backend.get_vocab()
    vocabulary = vocabulary_of(CAPTIONS, pieces, more_words=sorted(rows))
    assert sorted(rows[piece] for piece in vocabulary.words) == list(range(len(rows)))
    assert vocabulary.decode(vocabulary.ids("Zwölf Boxkämpfer")) == "Zwölf Boxkämpfer"


def test_a_tokenizers_own_unknown_token_is_ours_and_its_padding_is_off():
    backend = Tokenizer(models.WordPiece({"[UNK]": 0, "A": 1, "dog": 2, "##s": 3, ".": 4}, unk_token="[UNK]"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    backend.add_special_tokens(["[UNK]"]), backend.enable_padding(length=9), backend.enable_truncation(2)
    vocabulary = vocabulary_of(["A dogs cat."], Pieces("hf:bert", backend.to_str()))
    assert sorted(vocabulary.words) == ["##s", ".", "A", "dog"]
    assert vocabulary.decode(vocabulary.ids("A dogs cat.")) == "A dogs <unk>."


def test_a_folder_without_a_sound_tokenizer_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"a folder that has a tokenizer\.json"):
        Pieces.fetch(f"hf:{tmp_path}")
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(DataError, match="cannot be read"):
        Pieces.fetch(f"hf:{tmp_path}")


def test_ids_are_those_of_a_raw_caption():
    assert Vocabulary(["a", "2", "dogs"]).ids("A zebra, 2 <unk> DOGS!") == [2, UNKNOWN, 3, UNKNOWN, 4]
    assert Vocabulary(["a", "2", "dogs"], "letters").ids("2 dogs") == [4]


IDS = st.lists(st.lists(st.lists(st.integers(1, 9), max_size=4), min_size=1, max_size=3), min_size=1)


@given(IDS, st.data())
def test_selected_references_are_padded_in_order(ids, data):
    places = data.draw(st.lists(st.integers(0, len(ids) - 1), min_size=1))
    tokens, lengths = References.of(ids).select(np.array(places)).padded()
    for place, rows, sizes in zip(places, tokens.tolist(), lengths.tolist(), strict=True):
        expected = ids[place] + [[]] * (len(rows) - len(ids[place]))
        assert rows == [own + [END] * (tokens.shape[2] - len(own)) for own in expected]
        assert sizes == list(map(len, expected))
