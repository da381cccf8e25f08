import numpy as np
import pytest
import timm
import torch
from torch.testing import assert_close

from datamodules.features.extractors import extractor_options, load_extractor
from guidecap.training.stage_trainer import restoring_torch_flags
from lightning_modules.blocks.pixel_encoder import PixelEncoder


def from_timm(name, **options):
    def save(folder):
        torch.save(timm.create_model(name).state_dict(), folder / "weights.pt")
        return extractor_options(name, weights=folder / "weights.pt", image_size=64, **options)

    return save


def siglip(folder):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 3}
    config = transformers.SiglipVisionConfig(image_size=64, **sizes)
    transformers.SiglipVisionModel(config).save_pretrained(folder)
    transformers.SiglipImageProcessor(size={"height": 64, "width": 64}).save_pretrained(folder)
    return extractor_options("own/siglip", weights=folder, grid=2)


@pytest.mark.parametrize(
    ("save", "blocks", "trained"),
    [
        (from_timm("test_resnet", layer="layer3", grid=2), 4, ("layer4.",)),
        (from_timm("test_vit"), 6, ("blocks.5.", "norm.")),
        (siglip, 3, ("encoder.layers.2.", "post_layernorm.", "head.")),
    ],
)
def test_it_gives_the_stored_features_even_in_training(save, blocks, trained, tmp_path):
    torch.manual_seed(0)
    extractor = load_extractor(save(tmp_path))
    pictures = np.random.default_rng(0).integers(0, 256, (3, 64, 64, 3), np.uint8)
    stored, encoder = extractor.encode(list(pictures)), PixelEncoder(extractor.description).train()
    encoder.checkpoint_blocks()
    regions, pooled = encoder(torch.from_numpy(pictures))
    for ours, name in ((regions, "regions"), (pooled, "pooled")):
        theirs = torch.from_numpy(np.stack([getattr(each, name) for each in stored])).float()
        assert_close(ours, theirs, rtol=1e-3, atol=1e-5)  # At most one step of half precision
        assert torch.equal(ours, ours.half().float())

    names = [name.removeprefix("network.") for name in encoder.last_weights(1)]
    assert len(encoder.blocks) == blocks
    assert names == [name for name, _ in encoder.network.named_parameters() if name.startswith(trained)]
    (1e-12 * pooled.square().sum()).backward()  # Half precision would lose this gradient.
    assert encoder.network.get_parameter(names[-1]).grad.any()


def test_deterministic_training_pools_to_the_same_grid(tmp_path):
    encoder = PixelEncoder(from_timm("test_resnet", layer="layer2", grid=3)(tmp_path))
    pixels = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
    usual = encoder.extractor.grid(pixels)[0]
    with restoring_torch_flags():
        torch.use_deterministic_algorithms(True)
        ours = encoder.extractor.grid(pixels)[0]
    assert_close(ours, usual)
    assert "Pool" in usual.grad_fn.name() and "Pool" not in ours.grad_fn.name()
