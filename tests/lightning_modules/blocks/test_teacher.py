import torch
from torch.testing import assert_close

from tests.lightning_modules import equations
from tests.lightning_modules.generated import CAPTIONS, batch_of, build, gradients


def test_the_caption_encoder_follows_equations_1_to_3():
    module, batch = build("updown-hsg").double(), batch_of()
    encoder = module.teacher.encoder
    ours = torch.cat(encoder(module.preprocess(batch.images), batch.captions), dim=1)
    pairs = zip(equations.each_image(batch.images), CAPTIONS, strict=True)
    plain = torch.stack([torch.cat(equations.caption_encoder(module, *pair)) for pair in pairs])
    assert_close(ours, plain)
    assert_close(gradients(ours.sin().sum(), encoder), gradients(plain.sin().sum(), encoder))
