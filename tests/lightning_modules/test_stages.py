from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from benchmarks.guides import GeneratedTrainingSet, generated_knowledge
from datamodules.vocabulary import END
from guidecap.config.built_in import preset_names
from guidecap.config.methods import build_module, stages_of
from guidecap.config.recipes import resolve
from lightning_modules.blocks.guiding import GuidingNetwork
from lightning_modules.decoding.search import Search
from lightning_modules.optimiser import build_optimiser, clip_gradients
from lightning_modules.options import DataShape, LtgOptions, ModelOptions, TeacherForcing
from tests.lightning_modules import equations
from tests.lightning_modules.generated import (
    CAPTIONS,
    EVERY_STAGE,
    FOUR_METHODS,
    SHAPE,
    as_lists,
    batch_of,
    build,
    start,
)


def take_steps(module, config, batch, steps):
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    optimiser = build_optimiser(trained, config.stage(module.stage))
    for _ in range(steps):
        optimiser.zero_grad()
        loss = module.losses(batch)["loss"]
        loss.backward()
        if config.trainer.gradient_clip_val:
            clip_gradients(optimiser, config.trainer.gradient_clip_val)
        optimiser.step()
    return loss


def assert_gradients_reach_the_stage(module):
    for name, parameter in module.named_parameters():
        assert parameter.requires_grad == name.startswith(f"{module.trained_in(module.stage)}."), name
        if parameter.requires_grad:
            assert parameter.grad is not None and parameter.grad.isfinite().all(), name
            assert parameter.grad.any(), name
        else:
            assert parameter.grad is None, name


@pytest.mark.parametrize("bf16", [False, True], ids=["fp32", "bf16"])
@pytest.mark.parametrize(("method", "stage"), EVERY_STAGE)
def test_every_trainable_parameter_gets_a_gradient(method, stage, bf16):
    torch.manual_seed(0)
    module = start(build(method, dropout=0.1), stage)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        loss = module.losses(batch_of())["loss"]
    loss.backward()
    assert_gradients_reach_the_stage(module)


@pytest.mark.parametrize("preset", [name for name in preset_names() if name != "language-model"])
def test_each_preset_memorises_a_handful_of_images(preset):
    torch.manual_seed(0)
    captions = [[[2, 5, 2, END]], [[2, 9, END]], [[4, 7, 11, 6, END]], [[4, 7, 3, END]]]
    config, batch = resolve(preset, ["size=tiny", "encoder=null"]), batch_of(captions)
    module = build_module(config, SHAPE)
    with torch.random.fork_rng(), generated_knowledge():
        train = GeneratedTrainingSet(20, replace(SHAPE, max_length=9))
        train.pooled[:4] = batch.images.pooled
        module.guides.fit(train)
    for stage in stages_of(config):
        take_steps(start(module, stage, captions), config, batch, 40 if stage == "cross_entropy" else 10)
    assert as_lists(config.search(module.eval()(batch.images), SHAPE.max_length)) == captions


@pytest.mark.slow
@pytest.mark.parametrize("preset", FOUR_METHODS)
def test_a_paper_size_model_takes_a_step_in_every_stage(preset):
    torch.manual_seed(0)
    config = resolve(preset)
    words, regions, width = (9520, 64, 1280) if "ltg" in preset else (9487, 36, 2048)
    shape = DataShape(words + 2, width, 2048, config.captions.max_length)
    # Frequent words, which are what a new decoder samples: with no reward there is no gradient.
    captions = [[[*torch.randint(2, 100, (8 + k,)).tolist(), END] for k in range(5)] for _ in range(2)]
    module, batch = build_module(config, shape), batch_of(captions, shape, regions)
    for stage in module.stages:
        start(module, stage, captions)
        smallest = min((each for each in module.parameters() if each.requires_grad), key=torch.numel)
        before = smallest.detach().clone()
        assert take_steps(module, config, batch, 1).isfinite()
        assert_gradients_reach_the_stage(module)
        assert not torch.equal(smallest, before)


@pytest.mark.parametrize("method", ["fc-hsg", "updown-ltg-hsg"])
def test_the_student_starts_as_the_teachers_decoder(method):
    module = start(build(method), "transformation")
    student = {key: value for key, value in module.captioner.state_dict().items() if "start." not in key}
    assert_close(student, module.teacher.captioner.state_dict(), rtol=0, atol=0)


def test_dropout_is_on_only_where_the_stage_trains_by_likelihood():
    module = build("updown-hsg", dropout=0.5)
    found = {}
    for stage in ("teacher", "cross_entropy", "self_critical"):
        module.start_stage(stage)
        found[stage] = module.teacher.captioner.decoder.training, module.captioner.decoder.training
    assert found == {
        "teacher": (True, False),
        "cross_entropy": (False, True),
        "self_critical": (False, False),
    }


def test_an_unknown_stage_is_refused():
    with pytest.raises(ValueError, match="cross_entropy, self_critical, not 'teacher'"):
        build("fc").start_stage("teacher")


def test_init_range_covers_the_whole_captioner_and_not_the_attribute_model():
    config = resolve("ltg-review-net", ["size=tiny", "model.init_range=0.01", "ltg.start=random"])
    module = build_module(config, SHAPE)
    assert all(0 < parameter.abs().max() <= 0.01 for parameter in module.captioner.parameters())
    assert module.attributes.bias.max() < -5


def test_label_smoothing_mixes_in_the_uniform_target():
    module, batch = build("fc").double(), batch_of()
    module.start_stage("cross_entropy", forcing=TeacherForcing(label_smoothing=0.2))
    plain = 0
    for image, own in zip(equations.each_image(batch.images), CAPTIONS, strict=True):
        decoder = equations.decoder("fc", module, image)
        for caption in own:
            for h, word in zip(decoder.read(caption)[1][1:], caption, strict=True):
                log_p = decoder.w.affine("to_words", h).log_softmax(dim=0)
                plain -= 0.8 * log_p[word] + 0.2 * log_p.mean()
    assert_close(module.losses(batch)["loss"], plain / batch.caption_count)


def test_scheduled_sampling_ramps_up_and_changes_the_loss():
    forcing = TeacherForcing(scheduled_sampling=0.8, scheduled_sampling_epochs=2)
    assert [forcing.sampling_rate(epoch) for epoch in range(3)] == [0.4, 0.8, 0.8]
    torch.manual_seed(0)
    module, batch = start(build("updown-hsg"), "cross_entropy"), batch_of()
    forced = module.losses(batch)
    module.start_stage("cross_entropy", forcing=forcing)
    mixed = module.losses(batch)
    assert mixed["words"] != forced["words"] and mixed["states"] != forced["states"]
    mixed["loss"].backward()
    assert_gradients_reach_the_stage(module)


@pytest.mark.parametrize("unit_length", [False, True])
@pytest.mark.parametrize("method", ["ltg-soft-attention", "ltg-review-net"])
def test_at_unit_length_a_vectors_scale_and_offset_reach_only_the_ranking_loss(method, unit_length):
    module = start(build(method, ltg=LtgOptions(6, 0.7, unit_length=unit_length)).double(), "cross_entropy")
    before = module.losses(batch_of())
    for guide in (each for each in module.modules() if isinstance(each, GuidingNetwork)):
        guide.register_forward_hook(lambda _, __, vector: 3 * vector - 2)
    after = module.losses(batch_of())
    assert torch.allclose(after["words"], before["words"]) == unit_length
    assert not torch.allclose(after["discriminative"], before["discriminative"])


@pytest.mark.parametrize("use_attributes", [True, False])
@pytest.mark.parametrize("use_regions", [True, False])
@pytest.mark.parametrize("method", ["ltg-soft-attention", "ltg-review-net"])
def test_an_input_ablation_equals_zeroing_that_input(method, use_regions, use_attributes):
    whole = build(method)
    ablated = build(method, ltg=LtgOptions(6, 0.7, use_regions, use_attributes))
    ablated.load_state_dict(whole.state_dict(), strict=False)

    def zeroing(reads_the_encoder):
        def hook(_, inputs):
            keep = use_regions or not reads_the_encoder  # The thought vectors always stay.
            [images] = inputs
            return (
                images._replace(regions=images.regions * keep, attributes=images.attributes * use_attributes),
            )

        return hook

    whole.captioner.guide.register_forward_pre_hook(zeroing(method == "ltg-soft-attention"))
    if method == "ltg-review-net":
        whole.captioner.review_guide.register_forward_pre_hook(zeroing(True))
    assert_close(*(start(module, "cross_entropy").losses(batch_of()) for module in (ablated, whole)))


@pytest.mark.parametrize("method", ["fc-hsg", "updown-hsg", "updown-ltg-hsg"])
def test_validation_and_captioning_never_touch_the_teacher(method):
    module, batch = start(build(method), "self_critical"), batch_of()

    def outputs():
        loss, _ = module.validation_loss(batch._replace(images=module.preprocess(batch.images)))
        return loss, Search(beam=2)(module(batch.images), SHAPE.max_length)

    before = outputs()
    del module.teacher
    assert_close(outputs(), before, rtol=0, atol=0)


def test_standardised_features_ignore_padding():
    module, images = build("fc", model=ModelOptions(5, 8, 4, standardise=True)), batch_of().images
    module.scaler.fit(images._replace(regions=images.regions.masked_fill(~images.mask[..., None], 1000)))
    deviation, mean = torch.std_mean(module.preprocess(images).regions[images.mask], dim=0, correction=0)
    assert_close(mean, torch.zeros_like(mean))
    assert_close(deviation, torch.ones_like(mean))
