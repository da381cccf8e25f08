import numpy as np
import pytest
from PIL import Image

from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.features.extractors import extractor_options, load_extractor, same_features
from datamodules.images.pictures import open_image

PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8))


def extractor(backbone, **options):
    return load_extractor(extractor_options(backbone, **options))


def random_weights(name, path, seed=0):
    import timm
    import torch

    torch.manual_seed(seed)
    model = timm.create_model(name).eval()
    torch.save(model.state_dict(), path)
    return model


def test_pixel_patches_lie_where_their_boxes_say():
    picture = Image.new("RGB", (80, 40))
    picture.paste("white", (60, 10, 80, 20))
    (features,) = extractor("pixels").extract([picture])
    lit = np.flatnonzero(features.regions.mean(1) > 0)
    assert features.boxes[lit].tolist() == [[0.75, 0.25, 1, 0.5]]
    assert (features.regions.shape, features.pooled.shape) == ((16, 192), (432,))


@pytest.mark.parametrize(
    ("backbone", "options", "message"),
    [
        ("pixels", {"layer": "x"}, "--layer does not apply"),
        ("pixels", {"bf16": True}, "--bf16 does not apply"),
        ("./my/model", {}, "not known"),
        ("resnet18", {"weights": "absent.pt"}, "no such file"),
    ],
)
def test_wrong_options_are_refused_before_loading(backbone, options, message):
    with pytest.raises(DataError, match=message):
        extractor_options(backbone, **options)


@pytest.mark.slow
def test_timm_features_are_the_models_own(tmp_path):
    import torch

    model = random_weights("resnet10t", tmp_path / "w.pt")
    ours = extractor("resnet10t", weights=tmp_path / "w.pt", layer="layer3", image_size=64)
    (features,) = ours.extract([PICTURE])
    pixels = np.asarray(PICTURE.resize((64, 64), Image.Resampling.BICUBIC)) / 255
    pixels = (pixels - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    with torch.no_grad():
        last, maps = model.forward_intermediates(torch.tensor(pixels).float().permute(2, 0, 1)[None])
    np.testing.assert_allclose(features.regions[1 * 4 + 2], maps[3][0, :, 1, 2], atol=2e-3)
    np.testing.assert_allclose(features.pooled, last.mean((0, 2, 3)), atol=2e-3)
    assert features.boxes[1 * 4 + 2].tolist() == [0.5, 0.25, 0.75, 0.5]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backbone", "options", "regions", "pooled"),
    [
        ("resnet101", {"grid": 2, "image_size": 96}, (4, 2048), 2048),
        ("vit_tiny_patch16_224", {"image_size": 64}, (16, 192), 192),
        ("swin_tiny_patch4_window7_224", {}, (49, 768), 768),
    ],
)
def test_every_layout_gives_a_grid(tmp_path, backbone, options, regions, pooled):
    random_weights(backbone, tmp_path / "w.pt")
    (features,) = extractor(backbone, weights=tmp_path / "w.pt", **options).extract([PICTURE])
    assert (features.regions.shape, len(features.pooled)) == (regions, pooled)


@pytest.mark.slow
@pytest.mark.parametrize("in_hardware", [True, False])
def test_bf16_changes_features_only_by_rounding(guidecap, make_album, tmp_path, monkeypatch, in_hardware):
    monkeypatch.setattr("datamodules.features.network.has_bf16", lambda device: in_hardware)
    album, weights = make_album(3), tmp_path / "w.pt"
    random_weights("test_resnet", weights)
    plain = album.prepare("plain", backbone="test_resnet", weights=weights)
    outcome = guidecap(*album.arguments(), "--backbone", "test_resnet", "--weights", weights, "--bf16")
    assert outcome.code == 0, outcome.err
    data = Dataset(tmp_path / "data")
    assert data.manifest.extractor["bf16"] and same_features(data.manifest.extractor, plain.extractor)
    ours, exact = data.features(0).regions, Dataset(tmp_path / "plain").features(0).regions
    assert np.array_equal(ours, exact) != in_hardware
    np.testing.assert_allclose(ours, exact, atol=0.03 * np.abs(exact).max())


def test_a_cpu_with_bf16_speaks_for_no_other_device(monkeypatch):
    import torch

    from datamodules.features.device import has_bf16

    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: including_emulation)
    assert [has_bf16(torch.device(name)) for name in ("cpu", "cuda", "mps")] == [True, False, False]


@pytest.mark.slow
def test_only_the_same_weights_rebuild_an_extractor(make_album, tmp_path, monkeypatch):
    album, weights = make_album(3), tmp_path / "w.pt"
    random_weights("test_resnet", weights)
    description = album.prepare(backbone="test_resnet", weights=weights).extractor
    moved = weights.rename(tmp_path / "moved.pt")
    with pytest.raises(DataError, match="GUIDECAP_WEIGHTS"):
        load_extractor(description)
    random_weights("test_resnet", weights, seed=1)
    with pytest.raises(DataError, match="not those that made"):
        load_extractor(description)
    assert not same_features(description, extractor("test_resnet", weights=weights).description)
    monkeypatch.setenv("GUIDECAP_WEIGHTS", str(moved))
    rebuilt = load_extractor(description)
    assert same_features(description, rebuilt.description) and not same_features(description, None)
    again = rebuilt.extract([open_image(album.images / f"p{number}.png") for number in range(3)])
    assert again[2].to_bytes() == Dataset(album.folder / "data").features(2).to_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "resnet18.a1_in1", "weights": None}, "Did you mean resnet18.a1_in1k"),
        ({"layer": "layer9"}, "no such layer"),
        ({"layer": "global_pool"}, "gives no grid"),
        ({"grid": 30}, "finer than"),
        ({"backbone": "resnet10t"}, "does not hold weights"),
    ],
)
def test_wrong_timm_options_are_refused_before_writing(make_album, tmp_path, options, message):
    random_weights("test_resnet", tmp_path / "w.pt")
    with pytest.raises(DataError, match=message):
        make_album(3).prepare(**{"backbone": "test_resnet", "weights": tmp_path / "w.pt"} | options)
    assert not (tmp_path / "data").exists()


@pytest.mark.slow
def test_dinov2_from_a_local_folder(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained(tmp_path)
    (features,) = extractor("facebook/dinov2-small", weights=tmp_path, grid=4).extract([PICTURE])
    assert (features.regions.shape, features.pooled.shape) == ((16, 16), (16,))


TINY = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VIT = TINY | {"image_size": 32, "patch_size": 8}
DUAL = {"vision_config": VIT, "text_config": TINY | {"vocab_size": 8}}
SQUARE = {"size": {"height": 32, "width": 32}}
CROPPED = {"size": {"shortest_edge": 32}, "crop_size": 32}


def save_model(folder, model, config, processor, settings):
    transformers = pytest.importorskip("transformers")
    model, processor = getattr(transformers, model), getattr(transformers, processor)(**settings)
    model = model(model.config_class(**config)).eval()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "config", "processor", "settings", "others"),
    [
        ("SiglipModel", DUAL, "SiglipImageProcessor", SQUARE | {"resample": 2}, 0),
        ("CLIPModel", DUAL, "CLIPImageProcessor", CROPPED, 1),
        ("Dinov2WithRegistersModel", VIT | {"num_register_tokens": 8}, "BitImageProcessor", CROPPED, 9),
        ("ViTForImageClassification", VIT, "ViTImageProcessor", SQUARE | {"do_normalize": False}, 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_transformers_features_are_the_models_own(tmp_path, model, config, processor, settings, others):
    model, processor = save_model(tmp_path, model, config, processor, settings)
    picture = PICTURE.crop((0, 0, 60, 60))
    tower = getattr(model, "vision_model", model.base_model).requires_grad_(False)
    output = tower(**processor(picture, return_tensors="pt"))
    pooled = output.last_hidden_state[:, 0] if output.pooler_output is None else output.pooler_output
    (features,) = load_extractor(extractor("someone/model", weights=tmp_path).description).extract([picture])
    np.testing.assert_allclose(features.regions, output.last_hidden_state[0, others:], atol=0.03)
    np.testing.assert_allclose(features.pooled, pooled[0], atol=0.03)
    assert (
        len(extractor("someone/model", weights=tmp_path, image_size=48).extract([picture])[0].regions) == 36
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("ViTMAEModel", {}, "drops patches"),
        ("ViTModel", {"rescale_factor": 1}, "does more than resize and normalise"),
    ],
)
def test_a_model_that_would_give_wrong_features_is_refused(tmp_path, model, settings, message):
    save_model(tmp_path, model, VIT, "ViTImageProcessor", SQUARE | settings)
    with pytest.raises(DataError, match=message):
        extractor("someone/model", weights=tmp_path).extract([PICTURE])


def fetched(name, **options):
    try:
        return extractor(name, **options)
    except DataError as error:
        if "Could not fetch" not in str(error):
            raise
        pytest.skip(f"The weights of {name} cannot be fetched")


@pytest.mark.slow
def test_the_ltg_recipe_gets_the_real_inceptions_features():
    import timm

    (features,) = fetched("timm/inception_v3.tv_in1k", layer="Mixed_7a").extract([PICTURE])
    model = timm.create_model("inception_v3.tv_in1k", pretrained=True).eval().requires_grad_(False)
    config = timm.data.resolve_model_data_config(model) | {"crop_pct": 1, "crop_mode": "squash"}
    pixels, maps = timm.data.create_transform(**config)(PICTURE)[None], []
    model.Mixed_7a.register_forward_hook(lambda *call: maps.append(call[2]))
    pooled = model.forward_head(model.forward_features(pixels), pre_logits=True)
    assert features.regions.shape == (64, 1280)
    np.testing.assert_allclose(features.regions, maps[0][0].flatten(1).T, atol=1e-2)
    np.testing.assert_allclose(features.pooled, pooled[0], atol=1e-2)


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        ("550.54.15, 8.0, NVIDIA A100", "whl/cu126"),
        ("580.65.06, 7.0, Tesla V100", "whl/cu126"),
        ("570.86.10, 10.0, NVIDIA B200", "whl/cu128"),
        ("580.65.06, 9.0, NVIDIA H100", "This build of torch supports that GPU"),
        ("No devices were found", ""),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_named_with_its_wheel(tmp_path, monkeypatch, caplog, answer, advice):
    import torch

    from datamodules.features import device

    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{answer}'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    device._warn_of_unused_gpu.cache_clear()
    assert device.best_device().type == "cpu"
    assert advice in caplog.text and bool(caplog.text) == bool(advice)


@pytest.mark.slow
def test_detr_boxes_are_those_of_its_own_pipeline(real_data):
    transformers = pytest.importorskip("transformers")
    name, image = "facebook/detr-resnet-50", open_image(real_data / "coco-sample/val2017/000000017627.jpg")
    ours = fetched(name, image_size=300, regions=10)
    (features,) = ours.extract([image])
    processor = transformers.AutoImageProcessor.from_pretrained(
        name, size={"shortest_edge": 300, "longest_edge": 500}
    )
    output = ours.model(**processor(image, return_tensors="pt").to(ours.device))
    (found,) = processor.post_process_object_detection(output, threshold=0.95)
    surest = found["boxes"][found["scores"].argmax()].cpu().numpy()
    assert np.abs(features.boxes - surest).max(axis=1).min() < 0.01
    assert (features.regions.shape, features.pooled.shape) == ((10, 2304), (2048,))


@pytest.mark.cuda
@pytest.mark.slow
def test_a_gpu_gives_the_features_of_the_cpu(tmp_path, monkeypatch):
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    random_weights("test_resnet", tmp_path / "w.pt")
    on_gpu = extractor("test_resnet", weights=tmp_path / "w.pt")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    on_cpu = load_extractor(on_gpu.description)
    assert (on_gpu.device.type, on_cpu.device.type) == ("cuda", "cpu")
    np.testing.assert_allclose(
        on_gpu.extract([PICTURE])[0].regions, on_cpu.extract([PICTURE])[0].regions, atol=2e-2
    )
