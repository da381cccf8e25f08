import json
import re

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from datamodules.errors import DataError
from datamodules.features.extractors import extractor_options, load_extractor, same_features

CLIP = "vit_base_patch32_clip_224.openai"
TWIN = "vit_base_patch32_clip_quickgelu_224.openai"
PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (7, 7, 3), np.uint8)).resize((224, 224))
# open_clip keeps these under another owner's name.
DFN = {
    "apple/DFN2B-CLIP-ViT-B-16/": "vit_base_patch16_clip_224.dfn2b",
    "apple/DFN2B-CLIP-ViT-L-14/": "vit_large_patch14_clip_224.dfn2b",
    "apple/DFN2B-CLIP-ViT-L-14-39B/": "vit_large_patch14_clip_224.dfn2b_s39b",
    "apple/DFN5B-CLIP-ViT-H-14/": "vit_huge_patch14_clip_224.dfn5b",
    "apple/DFN5B-CLIP-ViT-H-14-378/": "vit_huge_patch14_clip_378.dfn5b",
}


def activation(backbone, **options):
    return extractor_options(backbone, **options).get("activation")


@pytest.fixture
def small_clip(tmp_path):
    """A folder in timm's format, with OpenAI's name and a narrow tower's random weights."""
    sizes = {"embed_dim": 16, "depth": 2, "num_heads": 2}
    torch.manual_seed(0)
    model = timm.create_model(CLIP, **sizes)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    (folder := tmp_path / "tower").mkdir()
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    config = {
        key: model.pretrained_cfg[key] for key in ("tag", "fixed_input_size", "num_classes", "classifier")
    }
    config = {"architecture": CLIP.partition(".")[0], "model_args": sizes, "pretrained_cfg": config}
    (folder / "config.json").write_text(json.dumps(config))
    return f"local-dir:{folder}"


def test_every_tower_has_the_activation_that_open_clip_gives_it():
    open_clip, known = pytest.importorskip("open_clip"), timm.list_pretrained("vit_*_clip_*")
    expected = {}
    for pair in open_clip.list_pretrained():
        config = open_clip.get_pretrained_cfg(*pair)
        name = DFN.get(config["hf_hub"]) or config["hf_hub"].removeprefix("timm/").rstrip("/")
        if name in known:
            expected[name] = "quick_gelu" if config.get("quick_gelu") else None
    assert {name: activation(name) for name in expected} == expected
    assert expected.keys() >= {CLIP, *DFN.values()} and None in expected.values()


@pytest.mark.parametrize(
    ("backbone", "expected"),
    [
        (f"https://huggingface.co/timm/{CLIP}", "quick_gelu"),
        (TWIN, "quick_gelu"),
        ("vit_huge_patch14_clip_378", "quick_gelu"),  # timm's first tag for it is DFN's.
        ("vit_base_patch32_clip_224", None),
        ("vit_base_patch32_clip_224.openai_ft_in1k", None),  # Fine-tuned in timm, with GELU
        ("resnet50_clip.openai", None),
    ],
)
def test_only_a_description_with_an_activation_has_the_new_version(backbone, expected):
    options = extractor_options(backbone)
    assert (options.get("activation"), options["version"]) == (expected, 2 if expected else 1)


def test_local_weights_follow_the_name_or_the_option():
    bare = CLIP.partition(".")[0]
    assert activation(CLIP, weights=__file__) == "quick_gelu"
    assert activation(bare, weights=__file__, activation="quick_gelu") == "quick_gelu"
    assert activation(bare, weights=__file__, activation="gelu") is None
    with pytest.raises(DataError, match=re.escape(f"as in --backbone {CLIP}")):
        activation(bare, weights=__file__)


@pytest.mark.parametrize(
    ("backbone", "chosen", "message"),
    [("resnet18", "gelu", "does not apply"), (TWIN, "gelu", "does not apply"), (CLIP, "relu", "must be")],
)
def test_a_wrong_activation_is_refused(backbone, chosen, message):
    with pytest.raises(DataError, match=message):
        activation(backbone, activation=chosen)


def test_a_saved_description_keeps_its_activation(small_clip):
    new = load_extractor(extractor_options(small_clip, image_size=64))
    old = {key: value for key, value in new.description.items() if key != "activation"} | {"version": 1}
    chosen = load_extractor(extractor_options(small_clip, image_size=64, activation="gelu"))
    assert chosen.description == old and not same_features(old, new.description)
    for description, layer in ((old, torch.nn.GELU), (new.description, timm.layers.activations.QuickGELU)):
        assert all(isinstance(block.mlp.act, layer) for block in load_extractor(description).model.blocks)
    (quick,), (plain,) = new.extract([PICTURE]), chosen.extract([PICTURE])
    assert quick.regions.shape == (4, 16) and not np.array_equal(quick.regions, plain.regions)


def test_an_old_description_has_the_activation_of_its_name():
    plain, twin = ({"version": 1, "kind": "timm", "backbone": name} for name in (CLIP, TWIN))
    assert same_features(twin, extractor_options(CLIP)) and not same_features(twin, plain)


@pytest.mark.parametrize("backbone", [CLIP, TWIN])
def test_a_dataset_is_carried_on_as_it_was_begun(backbone, caplog):
    old, new = {"version": 1, "kind": "timm", "backbone": backbone}, extractor_options(backbone)
    assert extractor_options(backbone, begun=new) == new and not caplog.text
    assert extractor_options(backbone, begun=old) == old
    assert ("started with GELU and keeps it" in caplog.text) == (backbone == CLIP)


@pytest.mark.slow
@pytest.mark.parametrize(("prefix", "size"), [("timm/", None), ("hf-hub:timm/", 128)])
def test_openais_features_are_open_clips(prefix, size):
    open_clip = pytest.importorskip("open_clip")
    try:
        ours = load_extractor(extractor_options(prefix + CLIP, image_size=size))
    except DataError as error:
        if "Could not fetch" not in str(error):
            raise
        pytest.skip(f"The weights of {CLIP} cannot be fetched")
    model, transform = open_clip.create_model_from_pretrained(f"hf-hub:timm/{CLIP}", force_image_size=size)
    tower, picture = model.visual.requires_grad_(False).eval(), PICTURE.resize((size or 224,) * 2)
    tower.proj, tower.output_tokens = None, True
    pooled, tokens = tower(transform(picture)[None])
    (features,) = ours.extract([picture])
    np.testing.assert_allclose(features.regions, tokens[0], atol=0.01, rtol=2e-3)
    np.testing.assert_allclose(features.pooled, pooled[0], atol=0.01, rtol=2e-3)


def test_prepare_keeps_an_old_datasets_gelu_and_can_make_more_like_it(make_album, small_clip, caplog):
    album = make_album(3)
    old = album.prepare("old", backbone=small_clip, activation="gelu")
    assert old.extractor["version"] == 1 and "activation" not in old.settings  # As format 1 has it
    assert (
        album.prepare("old", backbone=small_clip) == old and "started with GELU and keeps it" in caplog.text
    )
    (album.folder / "old/manifest.json").unlink()
    assert album.prepare("old", backbone=small_clip).fingerprint == old.fingerprint
    new = album.prepare("new", backbone=small_clip)
    assert new.extractor["activation"] == "quick_gelu" and new.fingerprint != old.fingerprint
    with pytest.raises(DataError, match="--activation was not given, now quick_gelu"):
        album.prepare("old", backbone=small_clip, activation="quick_gelu")
