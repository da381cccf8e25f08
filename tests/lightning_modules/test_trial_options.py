import pytest
import torch
from torch.testing import assert_close

from lightning_modules.options import HsgOptions, LtgOptions
from tests.lightning_modules.generated import batch_of, build, start

OWN = [[[3, 4, 0], [5, 0], [4, 4, 6, 0]], [[6, 0], [3, 5, 0], [4, 0]]]


@pytest.mark.parametrize("method", ["fc-hsg", "updown-hsg"])
@pytest.mark.parametrize("others", [True, False])
def test_a_reading_for_each_caption_is_that_of_the_captions_that_it_reads(method, others):
    teacher = build(method, hsg=HsgOptions(embedding=10, every_step=True)).eval().teacher
    batch = batch_of(OWN)
    images = batch.images._replace(regions=batch.images.regions.float(), pooled=batch.images.pooled.float())
    reading = teacher.for_each(images, batch.captions, others)
    found = batch.captions.unpack(reading.surprise(reading.run(batch.captions))).sum(dim=2)
    for place in range(3):
        read = batch_of([own[:place] + own[place + 1 :] if others else [own[place]] for own in OWN]).captions
        written, plain = batch_of([[own[place]] for own in OWN]).captions, teacher(images, read)
        assert_close(found[:, place], written.unpack(plain.surprise(plain.run(written))).sum(dim=(1, 2)))


@pytest.mark.parametrize(
    ("stage", "option"),
    [
        ("cross_entropy", {"distance": "cosine"}),
        ("cross_entropy", {"distance": "projected"}),
        ("cross_entropy", {"distil": 0.5}),
        ("teacher", {"other_captions": True}),
        ("self_critical", {"other_captions": True}),
        ("self_critical", {"reads_sample": True}),
        ("self_critical", {"self_critical_kl": 1, "reverse_kl": True}),
    ],
)
def test_an_option_changes_its_stage(stage, option):
    def loss(**options):
        module = start(build("fc-hsg", hsg=HsgOptions(embedding=10, **options)), stage, OWN)
        torch.manual_seed(0)
        return module.losses(batch_of(OWN))["loss"]

    assert loss(**option).isfinite()
    assert loss(**option) != loss()


def test_a_detached_guide_learns_only_from_its_own_loss():
    module = start(
        build("ltg-soft-attention", ltg=LtgOptions(weight=0, detach=True, rank=2)), "cross_entropy"
    )
    module.losses(batch_of())["loss"].backward()
    assert not any(each.grad.any() for each in module.captioner.guide.parameters())
