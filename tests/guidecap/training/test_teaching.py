"""Runs whose teacher comes from outside."""

import json
import shutil
from signal import SIGTERM

import numpy as np
import pytest
import torch
from torch.nn.functional import kl_div

from datamodules.errors import DataError
from datamodules.preparation.pipeline import prepare
from datamodules.teachers_view import teachers_images
from datamodules.trained_pictures import TrainedPictures
from guidecap import load
from guidecap.config.recipes import resolve
from guidecap.config.shaping import has_effect
from guidecap.errors import ExperimentError
from guidecap.evaluation.loading import load_model
from guidecap.runs.checkpoint_files import read_checkpoint
from guidecap.runs.folder import RunFolder
from guidecap.runs.metrics_file import read_metrics
from guidecap.studies.plan import plan_study
from guidecap.training.costs.estimator import Estimator
from guidecap.training.plan import Plan
from lightning_modules.teachers.teacher import OutsideTeacher
from tests.processes import Trap, start_training

LABELLED = 16  # of the 48 training scenes
STEP = "lightning_modules.base.CaptioningModule.losses"


class Constant(OutsideTeacher):
    def __init__(self, student, teacher, value):
        super().__init__(student, teacher)
        self.value = value

    def loss(self, student, trace, teacher, target):
        return torch.full(trace.captions.targets.shape, self.value)


@pytest.fixture(scope="module")
def remade(scenes_data, tmp_path_factory):
    """The scenes with other features, in the opposite order, after `edit` has changed their list."""

    def make(edit, grid=1):
        folder = tmp_path_factory.mktemp("remade")
        content = json.loads((scenes_data.parent / "captions.json").read_text())
        content["images"] = edit(content["images"])[::-1]
        (folder / "captions.json").write_text(json.dumps(content))
        images = scenes_data.parent / "images"
        prepare(
            folder / "data", captions=[folder / "captions.json"], images=images, backbone="pixels", grid=grid
        )
        return folder / "data"

    return make


@pytest.fixture(scope="module")
def few(remade):
    return remade(
        lambda all_: [
            each | {"sentences": []} if LABELLED <= at < 48 else each for at, each in enumerate(all_)
        ]
    )


@pytest.fixture(scope="module")
def teacher(trained):
    return trained("updown", "guides=[neighbours]", "model.hidden=20", "self_critical.epochs=0")


@pytest.fixture(scope="module")
def taught(few, teacher):
    return f"data={few}", f"hsg.teacher={teacher}", "cross_entropy.batch_size=8"


@pytest.fixture
def started(quick, taught, tmp_path):
    def start(*settings):
        plan = Plan(resolve("fc-hsg", [*quick, *taught, f"out={tmp_path / 'run'}", *settings]))
        module = plan.build_module()
        plan.start_stage(module, "cross_entropy")
        return plan, module.eval()

    return start


def weights(run, stage="self_critical", name="last"):
    return read_checkpoint(run / stage / f"{name}.ckpt")[1]["state_dict"]


def same(ours, theirs):
    return ours.keys() == theirs.keys() and all(ours[key].equal(theirs[key]) for key in ours)


def test_at_weight_zero_the_student_is_the_plain_decoder_to_the_bit(trained, teacher):
    control = trained("fc-hsg", f"hsg.teacher={teacher}", "hsg.match=states", "hsg.match_weight=0")
    assert RunFolder(control).record().stages == ["cross_entropy", "self_critical"]
    assert same(weights(control), weights(trained("fc")))


def test_the_word_loss_is_the_divergence_from_the_teacher_on_the_same_pictures(started, teacher, scenes_data):
    plan, module = started("captions.min_count=8")
    batch, model = next(iter(plan.data.train_dataloader())), load_model(teacher, device="cpu")
    ours, theirs = plan.data.vocabulary, model.vocabulary
    shared = [word for word in ours.words if word in theirs]
    assert len(shared) < len(theirs.words) and ours.ids(" ".join(shared)) != theirs.ids(" ".join(shared))

    data = model.datamodule(scenes_data)
    places = {each.id: at for at, each in enumerate(data.dataset.images)}
    images = data.images(places[each] for each in batch.images.ids)
    assert teachers_images(batch.images).regions.equal(images.regions)

    def outcomes(reading, captions, vocabulary):
        known = reading.log_probs(reading.run(captions)).exp()[:, [0, *vocabulary.ids(" ".join(shared))]]
        return torch.cat([known, 1 - known.sum(dim=1, keepdim=True)], dim=1)

    inputs = [token and theirs.ids(ours.label(token))[0] for token in batch.captions.inputs.tolist()]
    p = outcomes(model.module(images), batch.captions._replace(inputs=torch.tensor(inputs)), theirs)
    q = outcomes(module(batch.images), batch.captions, ours)
    losses, expected = module.losses(batch), kl_div(q.log(), p, reduction="sum") / batch.caption_count
    assert expected > 0.1 and losses["match"].item() == pytest.approx(expected.item(), rel=1e-3)
    assert losses["loss"].item() == pytest.approx((losses["words"] + losses["match"]).item())


@pytest.mark.parametrize(("match", "each"), [("states", 1), (f"{{{__name__}:Constant: {{value: 3.0}}}}", 3)])
def test_other_matches_are_summed_over_a_captions_words(started, match, each):
    plan, module = started(f"hsg.match={match}")
    batch = next(iter(plan.data.train_dataloader()))
    tokens = len(batch.captions.targets) / batch.caption_count
    assert module.losses(batch)["match"].item() == pytest.approx(each * tokens, rel=0.02)


def test_labels_are_the_teachers_captions_and_only_cross_entropy_has_them(started, teacher, scenes_data):
    first, _ = started("hsg.labels=1", "hsg.match_weight=0")  # It leaves other captions in the cache.
    shutil.rmtree(first.folder.path)
    plan, module = started("hsg.labels=2", "hsg.match_weight=0", "guides=[neighbours]")
    data, kept = plan.data, json.loads((plan.folder.path / "labels.json").read_text())
    assert sorted(kept["files"]) == [f"train-{at:04}.png" for at in range(LABELLED, 48)]
    pictures = [scenes_data.parent / "images" / file for file in kept["files"]]
    assert [own[0] for own in kept["captions"]] == load(teacher).caption(pictures)
    assert data.references("train").captions_per_image.tolist() == [5] * LABELLED + [2] * (48 - LABELLED)
    assert all(word in data.vocabulary for own in kept["captions"] for word in " ".join(own).split())
    assert len(module.guides.neighbours.images) == LABELLED
    trained_on = TrainedPictures.from_text(module.origin.trained_on)
    assert trained_on.among(data.dataset, range(68)) == data.dataset.indices("train")
    plan.start_stage(module, "self_critical")
    assert data.references("train").captions_per_image.tolist() == [5] * LABELLED


def test_self_training_counts_what_it_labels_and_leaves_held_out_pictures_alone(
    started, remade, trained, few, scenes_data
):
    images = scenes_data.parent / "images"
    copy = shutil.copy(images / "test-0067.png", images / "copy.png")
    extra = {"imgid": 99, "filename": "copy.png", "split": "train", "sentences": []}
    data = remade(lambda all_: [*all_[:LABELLED], all_[20] | {"sentences": []}, *all_[48:], extra])
    copy.unlink()
    plan, _ = started(f"data={data}", f"hsg.teacher={trained('fc', f'data={few}')}", "hsg.labels=1")
    dataset = plan.data.dataset
    assert [dataset.images[at].file for at in plan.data.labels] == ["train-0020.png"]
    assert len(plan.pictures.among(dataset, range(len(dataset)))) == LABELLED + 1
    assert not any(batch.images.extras for batch in plan.data.val_dataloader())


def test_what_trained_the_teacher_is_not_held_out_for_the_student(started, remade):
    plan, _ = started(f"data={remade(lambda all_: [all_[0] | {'split': 'val'}, *all_[1:]])}")
    assert len(plan.data.dataset.indices("val")) == 11 and len(plan.data.indices("val")) == 10


def test_nor_is_it_when_the_features_and_the_captions_differ(started, scenes_data, tmp_path):
    images = json.loads((scenes_data.parent / "captions.json").read_text())["images"]
    images[0]["split"] = "val"
    (tmp_path / "features").mkdir()
    for image in images:
        image["sentences"].append({"raw": "One more."})
        np.save(tmp_path / f"features/{image['imgid']}.npy", np.full((2, 3), image["imgid"], np.float32))
    (tmp_path / "captions.json").write_text(json.dumps({"images": images}))
    prepare(tmp_path / "data", captions=[tmp_path / "captions.json"], features=[tmp_path / "features"])
    plan, _ = started(f"data={tmp_path / 'data'}")
    assert len(plan.data.dataset.indices("val")) == 11 and len(plan.data.indices("val")) == 10


def test_mistakes_are_refused_before_any_work(started, remade, few, scenes_data, tmp_path):
    for settings, message in {
        (f"hsg.teacher_data={remade(lambda all_: all_[2:], grid=2)}",): "lacks 2 of the 16 .* train-000",
        (f"hsg.teacher_data={few}",): "does not fit the teacher",
        (f"hsg.teacher_data={tmp_path}",): "Name the teacher's dataset with hsg.teacher_data",
        (f"hsg.teacher={tmp_path}",): "is not a run",
        ("captions.tokenizer=letters",): "Set captions.tokenizer=words",
        (f"data={scenes_data}", "hsg.labels=1"): "no training images without captions",
        ("hsg.cross_entropy_weight=0",): "set hsg.match_weight",
        ("hsg.teacher=null", "hsg.labels=1"): "Set hsg.teacher too",
        ("until=teacher",): "until must be one of cross_entropy",
    }.items():
        with pytest.raises((ExperimentError, DataError), match=message):
            started(*settings)
    assert not (tmp_path / "run").exists()
    assert started("captions.tokenizer=letters", "hsg.labels=1", "hsg.match_weight=0")[0].data.labels


def test_an_estimate_counts_the_labelled_images(quick, taught):
    estimator, settings = Estimator(), [*quick, *taught, "self_critical.epochs=0", "guides=[neighbours]"]
    for labels, images in ((1, 48), (0, LABELLED)):
        assert estimator.run("", resolve("fc-hsg", [*settings, f"hsg.labels={labels}"])).steps == images // 8


def test_seeds_share_a_teacher_that_is_known_by_content(guidecap, quick, teacher, trained, tmp_path):
    source = shutil.copytree(teacher, tmp_path / "source")
    (tmp_path / "s.yaml").write_text("rows: [{name: Student, preset: fc-hsg}]")
    settings = [*quick, "self_critical.epochs=0", f"hsg.teacher={source}"]
    study = ["study", tmp_path / "s.yaml", *settings, f"out={tmp_path / 'study'}", "seeds=0", "metrics=cider"]
    run = tmp_path / "study/runs/fc-hsg/seed-0"
    assert guidecap("train", "fc-hsg", *settings, f"out={run}").code == 0
    other = trained("fc-hsg", "self_critical.epochs=0", f"hsg.teacher={teacher}", "seed=1")
    outcome = guidecap("compare", run, other, trained("fc"), "--metrics", "cider")
    assert "share one teacher" in " ".join(outcome.out.split()), outcome.out + outcome.err
    assert (outcome := guidecap(*study)).code == 0, outcome.err
    shutil.rmtree(source)
    shutil.copytree(trained("fc"), source)
    assert "hsg.teacher: its content has changed" in guidecap(*study).err


def test_a_students_record_serves_in_another_working_folder(guidecap, quick, teacher, tmp_path, monkeypatch):
    settings = [*quick, "self_critical.epochs=0", "hsg.teacher=source", "metrics=cider"]
    study = ["study", "fc-hsg", *settings, "out=study", "records=records"]
    shutil.copytree(teacher, tmp_path / "first/source")
    monkeypatch.chdir(tmp_path / "first")
    assert guidecap("train", "fc-hsg", *settings[:-1], "out=study/runs/fc-hsg/seed-0").code == 0
    assert (first := guidecap(*study)).code == 0, first.err
    [record] = (tmp_path / "first/records").rglob("*.json")
    assert str(tmp_path) not in record.read_text()
    shutil.copytree(tmp_path / "first/records", tmp_path / "second/records")
    monkeypatch.chdir(tmp_path / "second")
    assert guidecap(*study, "--tables-only").out == first.out
    assert "hsg.teacher" in guidecap(*study, "hsg.teacher=another", "--tables-only").err


def test_a_plain_decoder_refuses_a_teacher_except_as_a_studys_control(guidecap, quick, teacher, tmp_path):
    settings = [*quick, f"hsg.teacher={teacher}", f"out={tmp_path / 'out'}"]
    for extra in ([], ["--dry-run"]):
        assert "fc cannot learn from hsg.teacher" in guidecap("train", "fc", *settings, *extra).err
    plain, student = plan_study("fc,fc-hsg", settings).runs
    assert resolve("fc", plain.train[2:]).hsg.teacher is None and student.config.hsg.teacher == str(teacher)
    assert guidecap("study", "fc,fc-hsg", *settings, "--dry-run").code == 0


def test_a_grid_knows_which_settings_each_teacher_reads():
    papers, outside = resolve("fc-hsg"), resolve("fc-hsg", ["hsg.teacher=run"])
    for key in ("hsg.cross_entropy_weight", "teacher.epochs", "transformation.learning_rate"):
        assert has_effect(key, papers) and not has_effect(key, outside)
    assert has_effect("hsg.match_weight", outside) and not has_effect("hsg.match_weight", papers)


def test_the_student_outlives_its_teacher_and_notices_another(
    guidecap, quick, taught, teacher, trained, scenes_data, tmp_path
):
    source, run = tmp_path / "source", tmp_path / "run"
    assert guidecap("export", teacher, source, "--metrics", "cider").code == 0
    command = ["train", "fc-hsg", *quick, *taught, f"hsg.teacher={source}", f"out={run}", "hsg.match=states"]
    command += ["hsg.labels=1", "guides=[neighbours]", "cuda_graphs=true", "trainer.precision=bf16-mixed"]
    assert "hsg.teacher_data" in guidecap(*command).err
    command.append(f"hsg.teacher_data={scenes_data}")
    outcome = guidecap(*command, "until=cross_entropy")
    assert outcome.code == 0 and "not a tensor" not in outcome.err, outcome.err
    stored = weights(run, "cross_entropy")
    assert [key for key in stored if "teacher" in key] == [
        "outside_teacher.project.weight",
        "outside_teacher.project.bias",
    ]
    assert (
        stored["outside_teacher.project.weight"].shape == (20, 16)
        and stored["outside_teacher.project.weight"].any()
    )

    source.rename(tmp_path / "aside")
    assert guidecap("export", trained("fc"), source, "--metrics", "cider").code == 0
    assert "is not the teacher that this run began with" in guidecap(*command).err
    shutil.rmtree(source)
    (tmp_path / "aside").rename(source)
    assert guidecap(*command).code == 0
    shutil.rmtree(source)

    picture = scenes_data.parent / "images" / "test-0067.png"
    for arguments in (
        command,
        ("diagnose", run),
        ("export", run, tmp_path / "student", "--metrics", "cider"),
        ("caption", tmp_path / "student", picture),
        ("train", "fc-hsg", *quick, taught[0], f"init={run}", f"out={tmp_path / 'next'}", "--dry-run"),
    ):
        assert (outcome := guidecap(*arguments)).code == 0, outcome.err
    assert "teacher: null" in outcome.out
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in (tmp_path / "student").iterdir())


def test_two_ranks_resume_exactly_from_the_kept_labels(quick, taught, tmp_path):
    settings = [*quick, *taught, "hsg.labels=1", "hsg.match=states", "hsg.self_critical_match_weight=0.1"]
    settings += ["self_critical.samples=2", "trainer.log_every_n_steps=1"]

    def launch(name, before=None):
        return start_training("fc-hsg", *settings, f"out={tmp_path / name}", ranks=2, before=before)

    launch("whole").succeed()
    assert any(launch("cut", Trap(STEP, 3, SIGTERM)).wait().codes)
    launch("cut", Trap("guidecap.training.teaching.write_captions", 1, SIGTERM)).succeed()
    assert same(weights(tmp_path / "cut"), weights(tmp_path / "whole"))
    rows = read_metrics(tmp_path / "cut" / "metrics.csv")
    assert {row["stage"] for row in rows if "train/match" in row} == {"cross_entropy", "self_critical"}
