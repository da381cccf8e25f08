"""Runs with an encoder, from `prepare --store-images` to the commands that use the trained model."""

import json
import shutil
import signal
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.preparation.pipeline import prepare
from guidecap import load
from guidecap.config.recipes import resolve
from guidecap.config.shaping import settings_until, shaping_settings
from guidecap.evaluation.loading import load_model
from guidecap.runs.checkpoint_files import read_checkpoint
from guidecap.runs.folder import RunFolder
from guidecap.scenes import draw_scenes
from guidecap.training.costs.total import cost_of_run
from guidecap.training.experiment import train
from guidecap.training.plan import Plan
from lightning_modules.blocks.pixel_encoder import PixelEncoder
from lightning_modules.fc import Fc
from tests.processes import Trap, start_training

STEP = "lightning_modules.base.CaptioningModule.losses"
RATE = "end_to_end.encoder_learning_rate=0.01"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pixels")
    captions = draw_scenes(folder, train=24, val=4, test=4)
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", zero_init_last=False)
    torch.save(network.state_dict(), weights := folder / "weights.pt")
    options = {"backbone": "test_resnet", "weights": weights, "image_size": 64, "store_images": True}
    prepare(folder / "data", captions=[captions], images=folder / "images", **options)
    return folder / "data"


@pytest.fixture(scope="module")
def bare(data):
    """The same dataset without its pixels."""
    return Path(shutil.copytree(data, data.with_name("bare"), ignore=shutil.ignore_patterns("pixels")))


@pytest.fixture(scope="module")
def settings(data, quick):
    return [*quick, f"data={data}", "end_to_end.batch_size=8", "encoder=test_resnet", RATE]


@pytest.fixture(scope="module")
def run(settings, tmp_path_factory):
    """The last end_to_end checkpoint stands for the best, as a model this small may never beat its start."""
    out = tmp_path_factory.mktemp("run") / "run"
    folder = train(resolve("updown", [*settings, f"out={out}", "until=end_to_end"]))
    shutil.copy(folder.last("end_to_end"), folder.best("end_to_end"))
    return train(resolve("updown", [*settings, f"out={out}", "self_critical.kl=0.1"]))


def weights(path):
    return read_checkpoint(path)[1]["state_dict"]


def encoders(stored):
    return {name: each for name, each in stored.items() if name.startswith("pixel_encoder.")}


def started(preset, settings, stage, tmp_path):
    plan = Plan(resolve(preset, [*settings, f"out={tmp_path / 'run'}"]))
    plan.start_stage(module := plan.build_module(), stage)
    module.ask_for_pixels(plan.data)
    return module, plan.data


@pytest.fixture
def encoded(monkeypatch):
    """For each call of an encoder, its last weight."""
    seen, forward = [], PixelEncoder.forward

    def noting(encoder, pixels):
        seen.append(list(encoder.parameters())[-1].detach().clone())
        return forward(encoder, pixels)

    monkeypatch.setattr(PixelEncoder, "forward", noting)
    return seen


@pytest.mark.parametrize("preset", ["transformer", "updown-ltg-hsg"])
def test_an_untrained_encoder_gives_the_loss_of_stored_features(preset, settings, tmp_path):
    module, data = started(
        preset, [*settings, "model.dropout=0", "guides=[neighbours]"], "cross_entropy", tmp_path
    )
    module.scaler.fit(data.sample_images("train", 24))
    [stored] = data.sample_batches("train", 8)
    data.serve_pixels()
    [batch] = data.sample_batches("train", 8)
    assert stored.images.pixels is None and module.train().preprocess(batch.images).stored
    assert_close(module.losses(batch), module.losses(stored), rtol=1e-5, atol=0)


def test_only_the_last_blocks_get_gradients_at_their_own_rate(settings, tmp_path):
    gradients = []
    for checkpointing in ("false", "true"):
        own = [*settings, "model.dropout=0", f"gradient_checkpointing={checkpointing}"]
        module, data = started("fc", own, "end_to_end", tmp_path)
        network, kept, calls = module.pixel_encoder.network, [], []
        network.layer2.register_forward_hook(lambda *call, kept=kept: kept.append(call[2].requires_grad))
        network.layer4[0].conv1.register_forward_hook(lambda *_, calls=calls: calls.append(1))
        module.losses(data.sample_batches("train", 4)[0])["loss"].backward()
        gradients.append({name: each.grad for name, each in network.named_parameters() if each.requires_grad})
        assert kept == [False] and len(calls) == 1 + (checkpointing == "true")
    assert_close(*gradients)
    assert {name.partition(".")[0] for name in gradients[0]} == {"layer3", "layer4"}
    rates = module.parameters_in("end_to_end")
    assert rates[network.layer4[0].conv1.weight] * module.learning_rate == pytest.approx(0.01)


def test_what_was_fitted_to_stored_features_keeps_reading_them(settings, tmp_path):
    module, data = started("updown-ltg-hsg", [*settings, "guides=[neighbours]"], "end_to_end", tmp_path)
    [batch], seen = data.sample_batches("val", 4), []
    with torch.no_grad():
        for _ in range(2):
            images = module.eval().preprocess(batch.images)
            taught = module.teacher(images, batch.captions).run(batch.captions).hidden
            seen.append((images.regions, images.guides, images.attributes, taught))
            module.pixel_encoder.network.layer4[0].conv1.weight.mul_(2)
    assert not torch.equal(seen[0][0], seen[1][0])
    assert_close(seen[0][1:], seen[1][1:], rtol=0, atol=0)


def test_the_first_stage_is_that_of_a_run_without_an_encoder(run, settings, tmp_path):
    plain = [each for each in settings if "encoder" not in each and "end_to_end" not in each]
    without, with_one = (
        resolve("updown", [*own, f"out={tmp_path / 'run'}", "until=cross_entropy"])
        for own in (plain, settings)
    )
    assert settings_until(without, "cross_entropy") == settings_until(with_one, "cross_entropy")
    assert not [key for key in shaping_settings(without) if "encoder" in key or "end_to_end" in key]
    assert_close(*(weights(each.last("cross_entropy")) for each in (run, train(without))), rtol=0, atol=0)


def test_checkpoints_hold_what_was_trained_and_the_estimate_says_so(run, settings, tmp_path):
    assert run.record().stages == ["cross_entropy", "end_to_end", "self_critical"]
    trained = encoders(weights(run.best("end_to_end")))
    assert {name.split(".")[2] for name in trained} == {"layer3", "layer4"}
    assert_close(encoders(weights(run.last("self_critical"))), trained, rtol=0, atol=0)
    pretrained = PixelEncoder(load_model(run.path).header.extractor).state_dict(prefix="pixel_encoder.")
    assert not any(torch.equal(each, pretrained[name]) for name, each in trained.items())

    costs = [
        cost_of_run(resolve("updown", [*settings, f"out={tmp_path}/new", *more]))
        for more in (["self_critical.kl=0.1"], ["end_to_end.encoder_blocks=all"])
    ]
    # The fixture has replaced one best.ckpt, which had the same weights as the next.
    kept = [*map(run.last, run.record().stages), run.best("cross_entropy"), *[run.best("self_critical")] * 2]
    assert costs[0].disk.end == pytest.approx(sum(path.stat().st_size for path in kept), rel=0.1)
    assert costs[1].host_memory > costs[0].host_memory


def test_every_command_uses_the_trained_encoder(guidecap, run, data, encoded, tmp_path):
    last = list(encoders(weights(run.best("end_to_end"))).values())[-1]
    photo, export, cider = (
        next(data.with_name("images").iterdir()),
        tmp_path / "export",
        ("--metrics", "cider"),
    )
    for command in (
        ("caption", run.path, photo),
        ("evaluate", run.path, "--stage", "end_to_end", *cider),
        ("evaluate", run.best("cross_entropy"), run.best("self_critical"), *cider),
        ("diagnose", run.path),
        ("report", run.path, "--out", tmp_path / "report.html", *cider),
        ("export", run.best("end_to_end"), export, *cider),
    ):
        encoded.clear()
        outcome = guidecap(*command)
        assert outcome.code == 0, outcome.err
        assert encoded and all(torch.equal(each, last) for each in encoded), command
    assert_close(encoders(load_file(export / "model.safetensors")), encoders(weights(run.best("end_to_end"))))


def test_a_new_image_is_read_as_the_dataset_has_it(guidecap, run, data, tmp_path, monkeypatch):
    export = tmp_path / "export"
    assert guidecap("export", run.path, export, "--metrics", "cider").code == 0
    monkeypatch.setenv("GUIDECAP_WEIGHTS", str(data.with_name("weights.pt")))
    model, trained = load(export), load_model(run.path)
    [batch] = trained.datamodule(data).sample_batches("val", 1)
    image = next(each for each in Dataset(data).images if each.id == batch.images.ids[0])
    reading = trained.module(batch.images)
    nll = batch.captions.unpack(reading.nll(reading.run(batch.captions)))[0, 0].sum().item()
    photo = data.with_name("images") / image.file
    assert model.log_probability(photo, image.captions[0]) == pytest.approx(-nll, rel=1e-4)
    with pytest.raises(DataError, match="features alone are not enough"):
        model.caption(Dataset(data).features(0))


@pytest.mark.parametrize("given", ["init={}", "self_critical.source={}", "hsg.teacher={}"])
def test_a_trained_encoder_comes_with_its_model(given, guidecap, run, data, bare, quick, encoded, tmp_path):
    preset = "updown-hsg" if "teacher" in given else "updown"
    command = "train", preset, *quick, given.format(run.path), f"out={tmp_path / 'new'}"
    if "source" in given:  # Or it would count as a seed of runs that have no encoder.
        assert "Give encoder=auto" in guidecap(*command, f"data={data}").err
        command += ("encoder=auto",)
    outcome = guidecap(*command, f"data={bare}")
    assert outcome.code == 1 and f"guidecap prepare {bare} --store-images" in outcome.err
    assert not (tmp_path / "new").exists()
    outcome = guidecap(*command, f"data={data}", f"loader.local_folder={tmp_path / 'node'}")
    assert outcome.code == 0, outcome.err
    trained = encoders(weights(run.best("self_critical")))
    assert (encoded or "source" in given) and all(
        torch.equal(each, [*trained.values()][-1]) for each in encoded
    )
    kept = encoders(weights(RunFolder(tmp_path / "new").best("self_critical")))
    assert_close(kept, {} if "teacher" in given else trained, rtol=0, atol=0)


def test_a_checkpoint_loads_with_lightnings_own_call(settings, tmp_path):
    own = [*settings, f"out={tmp_path / 'run'}", "until=end_to_end", "end_to_end.encoder_blocks=all"]
    last = train(resolve("fc", [*own, "cuda_graphs=true", "trainer.precision=bf16-mixed"])).last("end_to_end")
    module = Fc.load_from_checkpoint(last)
    assert module.needs_pixels
    assert_close(encoders(module.stored_weights()), encoders(weights(last)), rtol=0, atol=0)


def test_an_encoder_that_kept_its_start_counts_as_untrained(settings, tmp_path):
    module, _ = started("fc", settings, "end_to_end", tmp_path)
    loaded = Fc(module.shape, resolve("fc", settings).model)
    loaded.load_state_dict(stored := module.stored_weights())
    assert encoders(stored) and not encoders(loaded.stored_weights()) and not loaded.needs_pixels


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["encoder=resnet50"], "--backbone resnet50 --store-images"),
        (["data={bare}"], "guidecap prepare {bare} --store-images"),
        (["data={scenes}"], "--backbone NAME --store-images"),
        (["encoder=null"], "needs an encoder"),
        (["end_to_end.encoder_blocks=5"], "end_to_end.encoder_blocks can be at most 4"),
        (["self_critical.encoder_learning_rate=0.1"], "Set self_critical.encoder_blocks too"),
        (["data={bare}", "loader.local_folder={bare}-node"], "guidecap prepare {bare} --store-images"),
        (["teacher.encoder_blocks=1"], "only the stages from cross_entropy on"),
        (["self_critical.encoder_blocks=1", "self_critical.kl=0.1"], "kl needs encoder_blocks=0"),
        (["end_to_end.augment=[torchvision.transforms.v2:Grayscale]"], "uint8 tensor of shape (3, 64, 64)"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(
    more, message, guidecap, settings, bare, scenes_data, tmp_path
):
    more = [each.format(bare=bare, scenes=scenes_data) for each in more]
    outcome = guidecap("train", "fc-hsg", *settings, *more, f"out={tmp_path / 'run'}")
    assert outcome.code == 1 and message.format(bare=bare) in outcome.err, outcome.err
    assert not (tmp_path / "run").exists()


def test_another_dataset_needs_its_pixels_only_for_a_trained_encoder(guidecap, run, bare):
    command = "evaluate", run.path, "--data", bare, "--split", "val", "--metrics", "cider", "--json"
    assert f"guidecap prepare {bare} --store-images" in guidecap(*command).err
    assert "CIDEr" in json.dumps(json.loads(guidecap(*command, "--stage", "cross_entropy").out))


def test_augmentation_depends_on_the_seed_and_the_step_alone(settings, tmp_path):
    _, data = started("fc", settings, "end_to_end", tmp_path)

    def epoch(number, workers=0, ranks=1):
        data.workers, found = workers, {}
        for rank in range(ranks):
            sampler = data._sampler(None, 1, rank, ranks)
            sampler.set_epoch(number)
            for batch in data._loader(data._split("train"), sampler):
                found |= dict(zip(batch.images.ids, batch.images.pixels, strict=True))
        return found

    state, first = torch.get_rng_state(), epoch(0)
    assert torch.equal(torch.get_rng_state(), state)
    assert_close(epoch(0, ranks=2), first, rtol=0, atol=0)
    assert_close(epoch(0, workers=2), first, rtol=0, atol=0)
    assert not any(torch.equal(each, first[name]) for name, each in epoch(1).items())
    plain = next(iter(data.val_dataloader())).images.pixels[0]
    assert (plain.numpy() == data.dataset.pixels(data.indices("val")[0])).all()


@pytest.mark.slow
def test_it_resumes_exactly_on_two_ranks(settings, tmp_path):
    whole, stopped = (RunFolder(tmp_path / name) for name in ("whole", "stopped"))
    own = "fc", *settings, "until=end_to_end", "gradient_checkpointing=true"
    start_training(*own, f"out={whole.path}", ranks=2).succeed()
    start_training(*own, f"out={stopped.path}", ranks=2, before=Trap(STEP, 2, signal.SIGTERM)).wait()
    assert stopped.last("end_to_end").exists() and not stopped.summary("end_to_end")
    start_training(*own, f"out={stopped.path}", "loader.workers=1", ranks=2).succeed()
    assert_close(*(weights(run.last("end_to_end")) for run in (whole, stopped)), rtol=0, atol=0)
