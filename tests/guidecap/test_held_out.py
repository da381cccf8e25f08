"""Training images are never test images."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pytorch_lightning import Trainer

import guidecap as api
from datamodules.dataset import Dataset
from datamodules.karpathy import KarpathyDataModule
from datamodules.preparation.pipeline import prepare
from datamodules.trained_pictures import TrainedPictures
from guidecap.errors import ExperimentError
from guidecap.evaluation.captioning import evaluate
from guidecap.evaluation.held_out import check_source
from guidecap.runs.folder import RunFolder
from guidecap.runs.metrics_file import read_metrics
from lightning_modules.fc import Fc

CIDER = ("--metrics", "cider")
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


def resplit(source, folder, moves, copies=()):
    """The pictures of `source` under new names. `moves` and `copies` give some of them another split."""
    images = json.loads((source / "captions.json").read_text())["images"]
    images += [images[at] | {"split": split} for at, split in dict(copies).items()]
    (folder / "images").mkdir(parents=True)
    for at, image in enumerate(images):
        shutil.copy(source / "images" / image["filename"], folder / "images" / f"{at}.png")
        image.update(imgid=at, filename=f"{at}.png", split=moves.get(at, image["split"]))
    (folder / "captions.json").write_text(json.dumps({"images": images}))
    options = {"images": folder / "images", "backbone": "pixels", "grid": 2}
    prepare(folder / "data", captions=[folder / "captions.json"], **options)
    return folder / "data"


@pytest.fixture(scope="module")
def mixed(scenes_data, tmp_path_factory):
    """Three of its 13 test images and two of its 12 validation images are training images of the scenes."""
    moves = {0: "test", 1: "test", 2: "test", 3: "val", 4: "val"}
    return resplit(scenes_data.parent, tmp_path_factory.mktemp("mixed"), moves)


@pytest.fixture(scope="module")
def tuned(trained, mixed):
    return trained("fc", f"init={trained('fc')}", f"data={mixed}")


def scores(runs, **options):
    return evaluate(runs, metrics="cider", **options).scores


def test_seen_images_are_refused_with_their_count_and_the_rest_can_be_scored(
    guidecap, trained, mixed, tmp_path
):
    run = trained("fc")
    for command in (["evaluate"], ["compare"], ["report", "--out", tmp_path / "page.html"]):
        outcome = guidecap(*command, run, "--data", mixed, *CIDER)
        assert outcome.code == 1 and "3 of the 13 test images" in outcome.err, command
        assert "--unseen-only" in outcome.err and not outcome.out
    with pytest.raises(ExperimentError, match="2 of the 12 val images"):
        api.evaluate(run, data=mixed, split="val", metrics="cider")
    rest = scores([run], data=mixed, unseen_only=True)
    assert (rest.signature["images"], rest.signature["seen_left_out"]) == (10, 3)
    assert rest.values == pytest.approx(scores([run]).values)


def test_a_source_is_checked_before_any_training(trained, mixed, scenes_data):
    check_source(trained("fc"), Dataset(scenes_data), "test")
    with pytest.raises(ExperimentError, match="3 of the 13 test images"):
        check_source(trained("fc"), Dataset(mixed), "test")


def test_the_training_split_is_scored_on_purpose(trained):
    signature = api.evaluate(trained("fc"), split="train", metrics="cider")["signature"]
    assert (signature["split"], signature["images"]) == ("train", 48)


def test_a_model_remembers_what_trained_its_sources(guidecap, trained, tuned, mixed, tmp_path):
    api.export(trained("fc"), tmp_path / "export", metrics="cider")
    lone = shutil.copy(RunFolder(tuned).best("self_critical"), tmp_path)
    second = trained("fc", f"init={tmp_path / 'export'}", f"data={mixed}", "until=cross_entropy")
    for model in (tuned, lone, tmp_path / "export", second):
        assert "3 of the 13 test" in guidecap("evaluate", model, "--data", mixed, *CIDER).err, model


def test_a_borrowed_stage_brings_what_trained_it(guidecap, trained, quick, mixed, tmp_path):
    source, settings = tmp_path / "source", [*quick, f"data={mixed}", f"init={tmp_path / 'source'}"]
    shutil.copytree(trained("fc"), source)
    assert guidecap("train", "fc", *settings, f"out={tmp_path}/lender", "until=cross_entropy").code == 0
    shutil.rmtree(source)
    shutil.copytree(trained("fc", f"data={mixed}"), source)  # This one has seen none of the test images.
    lender = f"cross_entropy.source={tmp_path}/lender"
    assert guidecap("train", "fc", *settings, f"out={tmp_path}/run", lender).code == 0
    assert "3 of the 13 test" in guidecap("evaluate", tmp_path / "run", *CIDER).err


def test_an_ensemble_and_a_comparison_leave_out_what_any_member_saw(trained, scenes_data, tmp_path):
    data = resplit(scenes_data.parent, tmp_path, {0: "test"})
    clean, other = (trained("fc", f"data={each}", "captions.min_count=1") for each in (data, scenes_data))
    assert scores([clean], unseen_only=True).signature["images"] == 11
    assert scores([clean], unseen_only=True, peers=[other]).signature["images"] == 10
    member = shutil.copy(RunFolder(clean).best("self_critical"), tmp_path)
    content = torch.load(member, weights_only=True)
    content["guidecap"]["trained_on"] = TrainedPictures.of(Dataset(scenes_data)).to_text()
    torch.save(content, member)
    with pytest.raises(ExperimentError, match="1 of the 11 test images"):
        scores([clean, Path(member)])


def test_fine_tuning_validates_only_on_images_that_are_new(
    guidecap, trained, tuned, mixed, quick, scenes_data, tmp_path
):
    honest = RunFolder(trained("fc")).summary("self_critical").best
    first = next(row for row in read_metrics(RunFolder(tuned).metrics) if "val/cider" in row)
    assert (first["step"], first["val/cider"]) == (0, pytest.approx(honest))
    assert guidecap("diagnose", tuned).code == 0
    command = ["train", "fc", *quick, f"init={trained('fc')}", f"out={tmp_path}/run"]
    assert "2 of the 12 val images" in guidecap(*command, f"data={mixed}", "--dry-run").err
    swapped = resplit(
        scenes_data.parent, tmp_path, {0: "val", 1: "val"} | dict.fromkeys(range(48, 58), "train")
    )
    assert "All 2 val images" in guidecap(*command, f"data={swapped}").err
    assert not (tmp_path / "run").exists()


def test_a_card_has_no_score_of_seen_images(guidecap, tuned, tmp_path):
    assert "3 of the 13 test" in guidecap("export", tuned, tmp_path / "model", *CIDER).err
    assert not (tmp_path / "model").exists()
    assert guidecap("export", tuned, tmp_path / "model", *CIDER, "--unseen-only").code == 0
    assert "used in training are left out: 3." in (tmp_path / "model/README.md").read_text()


def test_given_splits_that_hold_copies_are_trained_and_scored_whole(guidecap, trained, scenes_data, tmp_path):
    data = resplit(scenes_data.parent, tmp_path, {}, {0: "test", 1: "test", 2: "val"})
    assert "1 val image also in train, 2 test images also in train" in guidecap("info", data).out
    for run in (first := trained("fc", f"data={data}"), trained("fc", f"data={data}", f"init={first}")):
        outcome = guidecap("evaluate", run, *CIDER, "--json")
        signature = json.loads(outcome.out)["signature"]
        assert (signature["images"], signature["training_copies"]) == (12, 2)
        assert "a copy of 2 of the 12 test images" in outcome.err
    assert scores([first], unseen_only=True).signature["images"] == 10


def test_imported_features_are_known_by_their_content(guidecap, quick, scenes_data, tmp_path):
    dataset, captions = Dataset(scenes_data), [scenes_data.parent / "captions.json"]
    (tmp_path / "features").mkdir()
    for index, image in enumerate(dataset.images):
        np.save(tmp_path / f"features/{image.id}.npy", dataset.features(index).regions)
    prepare(tmp_path / "given", captions=captions, features=[tmp_path / "features"])
    prepare(tmp_path / "drawn", captions=captions, features=[tmp_path / "features"], random_split=True)
    assert guidecap("train", "fc", *quick, f"data={tmp_path}/given", f"out={tmp_path}/run").code == 0
    drawn = Dataset(tmp_path / "drawn")
    seen = sum(drawn.images[index].id < 48 for index in drawn.indices("test"))
    assert f"{seen} of the 6 test" in guidecap("evaluate", tmp_path / "run", "--data", drawn.path, *CIDER).err


def test_a_users_own_trainer_is_protected_too(trained, mixed):
    module = Fc.load_from_checkpoint(RunFolder(trained("fc")).best("cross_entropy"))
    data = KarpathyDataModule(mixed, min_count=999, more_words=module.origin.words)
    with pytest.raises(ValueError, match="3 of the 13 test images"):
        Trainer(**QUIET).test(module, datamodule=data)
    data.leave_out(module.origin)
    assert Trainer(**QUIET).test(module, datamodule=data, verbose=False)
    assert len(data.references("test").captions_per_image) == 10


def test_a_run_of_the_first_release_is_checked_by_its_dataset(guidecap, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "release/0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    run = RunFolder(tmp_path / "runs/hsg")
    record = run.record()
    record.data = str(tmp_path / "data")
    run.write_record(record)
    data = resplit(tmp_path, tmp_path / "again", {0: "test", 1: "test"})
    assert "2 of the 10 test images" in guidecap("evaluate", run.path, "--data", data, *CIDER).err


def test_the_digests_of_cocos_training_images_take_under_three_megabytes():
    digests = np.random.default_rng(0).integers(2**64, size=(2, 113_287), dtype=np.uint64)
    text = TrainedPictures(digests).to_text()
    assert len(text) < 3e6 and set(TrainedPictures.from_text(text).digests) == set(digests.ravel())


def test_a_resized_training_picture_is_known_by_its_name_and_captions(
    guidecap, trained, scenes_data, tmp_path
):
    images = json.loads((scenes_data.parent / "captions.json").read_text())["images"]
    for at, image in enumerate(images):
        picture = Image.open(scenes_data.parent / "images" / image["filename"]).resize((50, 50))
        image.update(
            filename=image["filename"].replace("png", "jpg"), split="test" if at < 3 else image["split"]
        )
        picture.save(tmp_path / image["filename"])
    (tmp_path / "captions.json").write_text(json.dumps({"images": images}))
    prepare(
        tmp_path / "data", captions=[tmp_path / "captions.json"], images=tmp_path, backbone="pixels", grid=2
    )
    outcome = guidecap("evaluate", trained("fc"), "--data", tmp_path / "data", *CIDER)
    assert outcome.code and "3 of the 13" in outcome.err
