"""Searches against every possible caption, scored by the plain transcription."""

import math
from collections import Counter
from itertools import zip_longest

import pytest
import torch
from torch.testing import assert_close

from benchmarks.generated import HeldToLengths
from datamodules.batch import Images
from datamodules.vocabulary import END, UNKNOWN, Vocabulary
from lightning_modules.decoding.beam import beam_search
from lightning_modules.decoding.sampling import generate
from lightning_modules.decoding.search import Search
from lightning_modules.decoding.word_model import Ensemble
from lightning_modules.options import DataShape
from tests.lightning_modules import equations
from tests.lightning_modules.generated import (
    FOUR_METHODS,
    FROM_SCRATCH,
    OTHER_DECODERS,
    as_lists,
    build,
    draw_images,
    never_ending,
)

pytestmark = pytest.mark.usefixtures("no_gradients")

TINY = DataShape(vocabulary_size=3, region_width=7, pooled_width=9, max_length=6)
EVERY_CAPTION = equations.every_caption(TINY.vocabulary_size, TINY.max_length)
SEARCHES = {"greedy": Search(), "beam": Search(beam=3, n_best=2), "sampled": Search(sample=True, n_best=2)}


@pytest.fixture
def no_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def word_chances(method, module, image):
    """For every possible start of a caption, the next word's probabilities."""
    decoder, chances = equations.decoder(method, module, image), {}

    def visit(said, state):
        state = decoder.step(decoder.w["embed.weight"][said[-1] if said else END] + decoder.guidance, state)
        chances[said] = decoder.w.affine("to_words", state[-1][0]).softmax(dim=0).tolist()
        for word in range(1, TINY.vocabulary_size) if len(said) + 1 < TINY.max_length else ():
            visit((*said, word), state)

    visit((), decoder.first)
    return chances


def log_probability(members, caption):
    return sum(
        math.log(sum(member[tuple(caption[:time])][word] for member in members) / len(members))
        for time, word in enumerate(caption)
    )


@pytest.fixture(scope="module")
def tiny():
    """For each of three methods, its reading of three images and their `word_chances`."""
    images, found = draw_images(3), []
    for seed, method in enumerate(["updown-hsg", "ltg-soft-attention", "fc"]):
        module = build(method, TINY, seed).double().requires_grad_(False)
        module.captioner.decoder.to_words.bias[END] -= 1
        found.append(
            (module(images), [word_chances(method, module, each) for each in equations.each_image(images)])
        )
    return found


def repeats_a_trigram(caption):
    trigrams = [tuple(caption[start : start + 3]) for start in range(len(caption) - 2)]
    return len(set(trigrams)) < len(trigrams)


@pytest.mark.parametrize("members", [1, 3], ids=["single", "ensemble"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"n_best": 5},
        {"length_penalty": 0.7},
        {"length_penalty": 2.0, "n_best": 5},
        {"no_unknown": True, "n_best": 5},
        {"no_repeated_trigrams": True, "length_penalty": 2.0, "n_best": 30},
    ],
    ids=str,
)
def test_a_wide_beam_equals_exhaustive_search(tiny, options, members):
    search, (readings, chances) = Search(beam=100, **options), zip(*tiny[:members], strict=True)
    decoded = search(Ensemble(readings) if members > 1 else readings[0], TINY.max_length)
    allowed = [
        caption
        for caption in EVERY_CAPTION
        if caption != [END]
        and not (search.no_unknown and UNKNOWN in caption)
        and not (search.no_repeated_trigrams and repeats_a_trigram(caption))
    ]
    for image, own in enumerate(zip(*chances, strict=True)):
        ranked = sorted(
            allowed, key=lambda each: -log_probability(own, each) / len(each) ** search.length_penalty
        )
        best = ranked[: search.n_best]
        assert as_lists(decoded)[image] == best
        assert_close(
            decoded.log_probabilities[image], torch.tensor([log_probability(own, each) for each in best])
        )


@pytest.mark.parametrize("beam", [2, 3])
def test_a_narrow_beam_equals_one_that_never_stops_early(tiny, beam):
    for reading, chances in tiny:
        for found, own in zip(as_lists(beam_search(reading, 6, beam, n_best=2)), chances, strict=True):
            going, finished = [[]], []
            for _ in range(TINY.max_length):
                longer = [[*said, word] for said in going for word in range(TINY.vocabulary_size)]
                kept = sorted(longer, key=lambda each: -log_probability([own], each))[:beam]
                going = [each for each in kept if each[-1] != END]
                finished += [each for each in kept if each[-1] == END]
            assert found == sorted(finished + going, key=lambda each: -log_probability([own], each))[:2]


def diverse_search(chances, width, groups, diversity):
    """Each group's finished captions, best first."""
    going, finished = [[[]]] * groups, [[] for _ in range(groups)]
    for _ in range(TINY.max_length):
        said = Counter()
        for group in range(groups):
            longer = [[*start, word] for start in going[group] for word in range(TINY.vocabulary_size)]
            longer.sort(key=lambda each: diversity * said[each[-1]] - log_probability([chances], each))
            said.update(each[-1] for each in longer[:width])
            going[group] = [each for each in longer[:width] if each[-1] != END]
            finished[group] += [each for each in longer[:width] if each[-1] == END]
    return [
        sorted(ended + cut, key=lambda each: -log_probability([chances], each))
        for ended, cut in zip(finished, going, strict=True)
    ]


@pytest.mark.parametrize(
    ("width", "groups", "diversity"), [(1, 3, 0.5), (2, 2, 3.0), (2, 3, 0.8), (4, 2, 1.0)]
)
def test_diverse_beams_equal_a_plain_search_that_never_stops_early(tiny, width, groups, diversity):
    beam = width * groups
    for reading, chances in tiny:
        decoded = beam_search(reading, 6, beam, n_best=beam, groups=groups, diversity=diversity)
        for found, totals, own in zip(as_lists(decoded), decoded.log_probabilities, chances, strict=True):
            in_turn = [
                tuple(caption)
                for tier in zip_longest(*diverse_search(own, width, groups, diversity))
                for caption in sorted(filter(None, tier), key=lambda each: -log_probability([own], each))
            ]
            repeats = [caption for at, caption in enumerate(in_turn) if caption in in_turn[:at]]
            expected = [*dict.fromkeys(in_turn), *repeats][:beam]
            assert list(map(tuple, found)) == expected
            assert_close(totals, torch.tensor([log_probability([own], each) for each in expected]))


def test_groups_that_agree_still_give_every_image_all_its_captions():
    reading = build("updown")(draw_images(6))
    decoded = Search(beam=4, groups=4, diversity=0, n_best=4)(reading, 8)
    assert as_lists(decoded) == [captions * 4 for captions in as_lists(Search()(reading, 8))]
    assert decoded.log_probabilities.isfinite().all()


def test_enough_diversity_gives_each_group_its_own_first_word():
    reading = build("updown")(draw_images(6))
    for captions in as_lists(Search(beam=8, groups=4, diversity=50, n_best=4)(reading, 8)):
        assert len({caption[0] for caption in captions}) == 4


def test_a_wide_beam_finds_the_best_captions_that_have_the_prefix(tiny):
    reading, chances = tiny[0]
    decoded = Search(beam=100, n_best=4, prefix="Dog, dog!")(reading, 6, Vocabulary(["dog"]))
    allowed = [caption for caption in EVERY_CAPTION if caption[:2] == [2, 2]]
    for found, own in zip(as_lists(decoded), chances, strict=True):
        assert found == sorted(allowed, key=lambda each: -log_probability([own], each))[:4]


@pytest.mark.parametrize("options", [{}, {"beam": 4, "groups": 2, "n_best": 2}, {"sample": True}], ids=str)
def test_every_kind_of_search_begins_with_the_prefix_whatever_the_rules(options):
    search = Search(**options, prefix="j j j j", no_repeated_trigrams=True)
    decoded = search(build("fc")(draw_images(4)), 8, Vocabulary("abcdefghij"))
    assert (decoded.tokens[..., :4] == 11).all() and (decoded.tokens[..., 4] != 11).all()
    assert decoded.log_probabilities.isfinite().all()


@pytest.mark.parametrize(
    ("prefix", "message"), [("a zebra", "not know: zebra"), ("a a a", "a caption of at most 3")]
)
def test_a_prefix_that_the_model_cannot_say_is_refused(prefix, message):
    with pytest.raises(ValueError, match=message):
        Search(prefix=prefix).prefix_tokens(Vocabulary(["a"]), max_length=3)


@pytest.mark.parametrize(
    "options", [{"n_best": 3}, {"length_penalty": 1.5}, {"n_best": 2, "groups": 3, "diversity": 1.0}], ids=str
)
def test_dropping_finished_images_never_changes_a_result(options, monkeypatch):
    module = build("updown").double()
    module.captioner.decoder.to_words.bias[END] += 2
    reading, found = module(draw_images(40)), []
    for words in (1, 3, 100):
        monkeypatch.setattr("lightning_modules.blocks.backends.choice.WORDS_BETWEEN_CHECKS_ON_A_CPU", words)
        found.append(beam_search(reading, 15, beam=3, **options))
    assert_close(found[:2], found[1:])


def test_a_beam_steps_one_row_for_its_first_word_and_none_for_a_finished_image():
    lengths, stepped = [3, 8, 5, 4], Counter()

    class Counted(HeldToLengths):
        def step(self, rows, words, state):
            stepped.update(rows.image.tolist())
            return super().step(rows, words, state)

    beam_search(Counted(build("updown")(draw_images(4)), torch.tensor(lengths)[:, None]), 12, beam=5)
    assert [stepped[image] for image in range(4)] == [1 + 5 * (length - 1) for length in lengths]


def test_greedy_takes_the_likeliest_word_each_time(tiny):
    for reading, chances in tiny:
        for [caption], own in zip(as_lists(generate(reading, 6, greedy=True)), chances, strict=True):
            assert all(
                own[tuple(caption[:t])][word] == max(own[tuple(caption[:t])])
                for t, word in enumerate(caption)
            )


def test_whole_captions_are_sampled_as_often_as_the_model_says(tiny):
    (reading, chances), count = tiny[0], 4000
    for captions, own in zip(as_lists(generate(reading, 6, samples=count)), chances, strict=True):
        seen = Counter(map(tuple, captions))
        for caption in EVERY_CAPTION:
            expected = count * math.exp(log_probability([own], caption))
            assert abs(seen[tuple(caption)] - expected) < 4 * math.sqrt(expected) + 2


@pytest.mark.parametrize("method", FROM_SCRATCH)
def test_beam_one_equals_greedy(method):
    reading = build(method)(draw_images(12))
    assert_close(beam_search(reading, 10, beam=1), generate(reading, 10, greedy=True))


@pytest.mark.parametrize("search", SEARCHES)
def test_a_model_that_never_ends_still_gives_captions(search):
    decoded = SEARCHES[search](never_ending(build("updown"))(draw_images(3)), 7)
    assert (decoded.lengths == 7).all() and (decoded.tokens != END).all()
    assert (decoded.log_probabilities > -100).all()


@pytest.mark.parametrize("search", SEARCHES)
def test_a_model_that_wants_to_end_at_once_says_one_word(search):
    module = build("fc")
    module.captioner.decoder.to_words.bias[END] = 30
    assert (SEARCHES[search](module(draw_images(3)), 7).lengths == 2).all()


@pytest.mark.parametrize("search", ["greedy", "beam"])
@pytest.mark.parametrize("method", [*FOUR_METHODS, *OTHER_DECODERS, "lstm-a5", "updown-ltg-hsg"])
def test_a_caption_depends_on_neither_its_batch_nor_padded_regions(method, search):
    module, images = build(method).double(), draw_images(6)
    noisy = images._replace(regions=images.regions.masked_fill(~images.mask[..., None], 1000))
    together = SEARCHES[search](module(noisy), 10)
    for image, (regions, mask, pooled) in enumerate(zip(*images[:3], strict=True)):
        alone = SEARCHES[search](module(Images(regions[mask][None], mask[mask][None], pooled[None])), 10)
        assert_close([part[0] for part in alone], [part[image] for part in together])


@pytest.mark.parametrize("options", [{}, {"beam": 3}, {"sample": True}], ids=str)
@pytest.mark.parametrize(
    ("rule", "breaks"),
    [("no_unknown", lambda caption: UNKNOWN in caption), ("no_repeated_trigrams", repeats_a_trigram)],
)
def test_a_rule_holds_in_every_kind_of_search(options, rule, breaks):
    module = never_ending(build("fc"))
    module.captioner.decoder.to_words.bias[UNKNOWN] += 6
    reading = module(draw_images(4))
    free, ruled = (as_lists(Search(**options, **{rule: on})(reading, 12)) for on in (False, True))
    assert any(breaks(caption) for [caption] in free)
    assert not any(breaks(caption) for [caption] in ruled)


@pytest.mark.parametrize("options", [{"top_k": 1}, {"top_p": 1e-6}, {"temperature": 1e-5}], ids=str)
def test_the_narrowest_sampling_is_greedy(options):
    reading = build("updown")(draw_images(4))
    assert as_lists(Search(sample=True, **options)(reading, 8)) == as_lists(Search()(reading, 8))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam": 0}, "at least 1"),
        ({"beam": 10**6}, "beam can be at most 1,024"),
        ({"sample": True, "n_best": 10**6}, "n_best can be at most 1,024"),
        ({"beam": "3"}, "beam must be a whole number, not '3'"),
        ({"prefix": 3}, "prefix must be text"),
        ({"beam": 2, "n_best": 3}, "more than the beam"),
        ({"beam": 2, "length_penalty": 1000.0}, "length_penalty can be at most 10"),
        ({"beam": 2, "sample": True}, "cannot be combined with"),
        ({"top_k": 5}, "only with sample"),
        ({"sample": True, "top_k": -1}, "top_k must be at least 0"),
        ({"sample": True, "temperature": math.nan}, "above 0"),
        ({"sample": True, "top_p": 1.5}, "at most 1"),
        ({"beam": 5, "groups": 2}, "must divide the beam, which is 5"),
        ({"beam": 4, "groups": 0}, "groups must be at least 1"),
        ({"beam": 4, "groups": 2, "diversity": math.inf}, "diversity can be at most 1,000"),
        ({"beam": 4, "diversity": 2.0}, "only with two groups"),
        ({"prefix": "?!"}, "no letters or digits"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Search(**options)
