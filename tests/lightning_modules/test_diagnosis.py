"""Each figure of a diagnosis, against the papers' equations or a case whose answer is known."""

import pytest
import torch

from datamodules.vocabulary import END, FIRST_WORD, Vocabulary
from lightning_modules.cider_metric import TextCider
from lightning_modules.diagnosis.measuring import Probe
from lightning_modules.options import DataShape, HsgOptions, LtgOptions
from tests.lightning_modules import equations
from tests.lightning_modules.generated import CAPTIONS, SHAPE, batch_of, build

pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture
def no_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def diagnosed(module, *parts, train=None, shape=SHAPE):
    def seen(captions):
        batch = batch_of(captions, shape)
        return batch._replace(images=module.preprocess(batch.images))

    parts = parts or [CAPTIONS]
    val = [seen(part) for part in parts]
    words = [f"w{token}" for token in range(FIRST_WORD, shape.vocabulary_size)]
    texts = [[" ".join(f"w{token}" for token in each if token != END) for each in own] for own in parts[0]]
    return module.eval().diagnose(
        Probe([seen(train)] if train else val, val, TextCider(texts, Vocabulary(words)))
    )


def test_the_teachers_figures_are_means_over_captions_however_they_are_batched():
    module, parts = build("updown-hsg").double(), [CAPTIONS, CAPTIONS[:2]]
    rows, positions = [], [[] for _ in range(SHAPE.max_length)]
    for part in parts:
        for at, image in enumerate(equations.each_image(batch_of(part).images)):
            student = equations.decoder("updown-hsg", module, image)
            own, other = (equations.teacher("updown-hsg", module, image, part[each]) for each in (at, at - 1))
            for caption in part[at]:
                first, *later = equations.state_losses(student, own, caption)
                nlls = [-decoder.read(caption)[0] for decoder in (own, other, student)]
                rows.append(torch.stack([*nlls, first + sum(later), first]))
                for position, loss in zip(positions, later, strict=False):
                    position.append(loss.item())

    found = diagnosed(module, *parts)["hsg"].figures

    names = "teacher_nll", "teacher_nll_shuffled", "student_nll", "state_loss", "state_loss_start"
    assert [found[name] for name in names] == pytest.approx(torch.stack(rows).mean(dim=0).tolist())
    assert found["state_loss_by_position"] == pytest.approx([sum(each) / len(each) for each in positions])
    assert len(found["state_loss_by_layer"]) == 2
    assert sum(found["state_loss_by_layer"]) == pytest.approx(found["state_loss"] - found["state_loss_start"])


def test_a_teacher_that_ignores_the_captions_is_found_out():
    module = build("fc-hsg")
    module.teacher.encoder.embed.weight.zero_()
    module.teacher.encoder.from_gated_word.bias.fill_(-30)
    found = diagnosed(module)["hsg"]
    assert found.figures["teacher_nll"] == pytest.approx(found.figures["teacher_nll_shuffled"])
    assert "no use of the captions" in found.findings[0]


def test_the_word_reward_favours_short_captions():
    module = build("fc-hsg", hsg=HsgOptions(embedding=10))
    module.captioner.decoder.to_words.bias[END] += 1.5
    reward = diagnosed(module, CAPTIONS * 30)["hsg"].figures["word_reward"]
    assert reward["length_correlation"] < -0.7 and reward["per_extra_word"] < 0


def test_precision_counts_the_top_words_after_the_commonest():
    shape = DataShape(FIRST_WORD + 100, 7, 9, 6)
    module = build("ltg-soft-attention", shape, ltg=LtgOptions(100, use_regions=False, use_attributes=False))
    module.captioner.guide.bias[[0, 30, 31, 32, 33, 34]] = 100
    module.attributes.bias[0, 50:55], module.attributes.weight[:] = 100, 0
    module.attributes.bias[0, 55:] = module.attributes.bias[0, :50] = -100

    def saying(*words):
        return [[FIRST_WORD + word for word in words] + [END]]

    train, val = [saying(30, 31, 32, 50), saying(33, 34, 34)], [saying(0, 30, 20), saying(50, 51, 52)]
    found = diagnosed(module, val, train=train, shape=shape)["ltg"]

    assert found.figures["guide_precision"] == pytest.approx({"train": 0.5, "val": 0.1})
    assert found.figures["attribute_precision"] == pytest.approx({"train": 0.1, "val": 0.3})
    assert found.figures["frequency_precision"] == pytest.approx({"train": 0.0, "val": 0.1})
    assert found.figures["nll_shuffled"] == pytest.approx(found.figures["nll"])  # Every vector is the same.
    for verdict in ("knows no more", "over-fits", "almost ignores"):
        assert verdict in " ".join(found.findings)


@pytest.mark.parametrize(("bias", "loud"), [(1.0, False), (-4.0, True)])
def test_guidance_that_outweighs_the_words_is_found_out(bias, loud):
    module = build(
        "ltg-soft-attention", ltg=LtgOptions(6, use_regions=False, use_attributes=False, start="random")
    )
    module.captioner.guide.bias.fill_(bias)
    module.captioner.embed_guide.weight.fill_(1 / 6)
    module.captioner.decoder.embed.weight.fill_(2)
    found = diagnosed(module)["ltg"]
    assert found.figures["guidance_size"] == pytest.approx(abs(bias) / 2)
    assert ("ltg.unit_length" in " ".join(found.findings)) == loud


@pytest.mark.parametrize("unit_length", [False, True])
@pytest.mark.parametrize("method", ["ltg-soft-attention", "ltg-review-net", "lstm-a5", "ltg-transformer"])
def test_the_shuffled_loss_is_that_of_a_decoder_given_its_neighbours_vector(method, unit_length):
    module = build(method, ltg=LtgOptions(6, unit_length=unit_length)).double()
    found = diagnosed(module)["ltg"].figures
    module.captioner.guide.register_forward_hook(lambda _, __, vector: vector.roll(1, 0))
    assert found["nll_shuffled"] == pytest.approx(diagnosed(module)["decoder"].figures["nll"])
    assert found["nll_shuffled"] != pytest.approx(found["nll"])
