from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from datamodules.batch import Captions, Images, Rows
from datamodules.dataset import Dataset
from datamodules.features.record import grid_boxes
from datamodules.vocabulary import END, FIRST_WORD
from guidecap.evaluation.loading import describe, load_model
from guidecap.report.attention_plot import attention_figure, spotlight
from guidecap.report.explanation import Explanation, explain
from lightning_modules.blocks.attention import AttentionWeights
from lightning_modules.decoding.search import Search

CAPTIONS = ["a large red ball on the snow", "one <unk>", "on grass a pole"]


@pytest.fixture(scope="module")
def features(scenes_data):
    dataset = Dataset(scenes_data)
    return [dataset.features(index) for index in dataset.indices("test")[:3]]


def sharpened(run):
    """Three steps of training leave attention nearly even, where a mix-up of words would not show."""
    model = load_model(run, device="cpu")
    for module in model.module.modules():
        if isinstance(module, AttentionWeights):
            module.score.weight.mul_(20)
    return model


def recorded(root):
    weights = []
    for module in root.modules():
        if isinstance(module, AttentionWeights):
            module.register_forward_hook(lambda _module, _inputs, output: weights.append(output[0].numpy()))
    return weights


@pytest.mark.parametrize("preset", ["updown-hsg", "ltg-review-net"])
def test_attention_is_what_the_model_used_while_it_chose_each_word(trained, features, preset):
    model = sharpened(trained(preset))
    captioner = model.module.captioner
    words = recorded(captioner.decoder)
    reviews = recorded(captioner.reviewer) if preset == "ltg-review-net" else []
    [[caption]] = describe([model], Images.stack(features[:1]), Search())
    used = np.array(words) @ np.array(reviews) if reviews else np.array(words)

    [found] = explain(model, features[:1], [caption])

    assert found.words[: len(caption.split())] == caption.split()
    np.testing.assert_allclose(found.attention, used[: len(found.words)], atol=1e-5)
    np.testing.assert_allclose(found.attention.sum(axis=1), 1, atol=1e-5)
    assert np.ptp(found.attention, axis=0).max() > 1e-3
    assert found.grid == (2, 2)


@pytest.mark.parametrize("preset", ["updown-hsg", "ltg-review-net"])
def test_an_image_is_explained_the_same_alone_and_among_others_of_other_sizes(trained, features, preset):
    model = sharpened(trained(preset))
    ragged = [
        replace(image, regions=image.regions[:count], boxes=image.boxes[:count])
        for image, count in zip(features, (3, 4, 2), strict=True)
    ]
    references = [["a ball"], ["one red pole", "a never seen word", "a plank"], [""]]

    for at, together in enumerate(explain(model, ragged, CAPTIONS, references)):
        [alone] = explain(model, [ragged[at]], [CAPTIONS[at]], [references[at]])
        assert together.words == [*CAPTIONS[at].split(), "<end>"]
        assert together.attention.shape == (len(together.words), len(ragged[at].regions))
        assert together.guides == alone.guides
        for name in ("attention", "review_attention", "thought_attention", "state_losses"):
            assert getattr(together, name) == pytest.approx(getattr(alone, name), abs=1e-4)


def test_a_caption_that_was_cut_off_has_no_end(trained, features):
    model = load_model(trained("updown-hsg"))
    longest = model.module.shape.max_length
    full, short = explain(model, features[:2], ["a " * longest, "a " * (longest - 1)])
    assert full.words == ["a"] * longest
    assert short.words == ["a"] * (longest - 1) + ["<end>"]


def test_a_word_outside_the_vocabulary_is_shown_as_the_model_reads_it(trained, features):
    [found] = explain(load_model(trained("updown-hsg")), features[:1], ["a zebra"])
    assert found.words == ["a", "<unk>", "<end>"]


def test_a_state_loss_is_the_distance_between_the_states_that_chose_the_word(trained, features):
    model = load_model(trained("fc-hsg"), device="cpu")
    module, images = model.module, model.module.preprocess(Images.stack(features[:1]))

    def tokens(text):
        return [FIRST_WORD + model.vocabulary.words.index(word) for word in text.split()] + [END]

    human = Captions.pack(torch.tensor([[tokens("one blue pole")]]), torch.tensor([[4]]))
    readings = [module.captioner(images), module.teacher(images, human)]
    states, expected = [reading.state for reading in readings], []
    for word in [END, *tokens("a red ball")[:-1]]:
        step = Rows.at(torch.tensor([0]), 1), torch.tensor([word])
        states = [reading.step(*step, state)[1] for reading, state in zip(readings, states, strict=True)]
        expected.append((states[0][0] - states[1][0]).square().sum().item())

    [found] = explain(model, features[:1], ["a red ball"], [["one blue pole"]])

    np.testing.assert_allclose(found.state_losses, expected, rtol=1e-4)
    assert found.attention is None and not found.guides


def test_without_references_the_teacher_is_not_needed(trained, features):
    model = load_model(trained("updown-hsg"))
    del model.module.teacher
    assert [found.state_losses for found in explain(model, features, CAPTIONS)] == [None] * 3


def test_each_guiding_vector_is_named_by_its_own_highest_words(trained, features):
    model = load_model(trained("ltg-review-net"))
    place, captioner = model.vocabulary.words.index, model.module.captioner
    captioner.guide.bias[place("snow")], captioner.guide.bias[place("red")] = 2000, 1000
    captioner.review_guide.bias[place("plank")] = 1000

    [found] = explain(model, features[:1], CAPTIONS[:1])

    assert found.guides["guide"][:2] == ["snow", "red"]
    assert found.guides["review guide"][0] == "plank"


def over(boxes, *attention, words=("dog",)):
    return Explanation(
        list(words),
        np.array(boxes, np.float32),
        np.array(attention),
        None,
        None,
        {},
        None,
        np.zeros(len(words)),
    )


def test_a_grid_is_lit_by_rows_and_columns():
    found = over(grid_boxes(2, 3), [0, 0, 1, 0, 0, 0])
    light = spotlight(found, found.attention[0], (90, 40))
    assert found.grid == (2, 3)
    assert (light[0, -1], light[0, 0], light[-1, -1]) == (1, 0, 0)


def test_overlapping_boxes_add_their_light():
    found = over([(0, 0, 0.6, 1), (0.4, 0, 0.8, 0.5)], [0.75, 0.25])
    assert found.grid is None
    assert spotlight(found, found.attention[0], (10, 4))[0, [0, 5, 7, 9]].tolist() == [0.75, 1, 0.25, 0]


def test_the_figure_has_a_panel_for_each_word_and_words_stay_text():
    found = over(grid_boxes(1, 2), [0.9, 0.1], [0.3, 0.7], words=[r"$\bad$", "<end>"])
    figure = attention_figure(Image.new("RGB", (3000, 2), "black"), found)
    figure.draw_without_rendering()
    assert [panel.get_title() for panel in figure.axes] == ["", r"$\bad$ · 90%", "<end> · 70%"]
    assert [panel.patches[0].get_x() for panel in figure.axes[1:]] == [0, 192]
    lit = figure.axes[1].images[0].get_array()
    assert lit[0, 0, 0] > lit[0, -1, 0] + 0.1  # Even on a black picture.
