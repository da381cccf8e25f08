import json
import shutil
from unittest.mock import ANY

import pytest
from PIL import ExifTags, Image

from datamodules.dataset import Dataset
from guidecap import load
from guidecap.errors import ExperimentError
from guidecap.evaluation.captioning import evaluate

LEARNED = (
    "model.init_range=0.25",
    "trainer.max_epochs=10",
    "cross_entropy.epochs=10",
    "cross_entropy.learning_rate=0.05",
)


@pytest.fixture(scope="module")
def run(trained):
    return trained("soft-attention", *LEARNED)


@pytest.fixture
def checkpoint(run, tmp_path):
    return shutil.copy(run / "cross_entropy" / "best.ckpt", tmp_path / "alone.ckpt")


@pytest.fixture
def pictures(scenes_data, tmp_path):
    (tmp_path / "new").mkdir()
    return [
        shutil.copy(file, tmp_path / "new" / file.name)
        for file in sorted(scenes_data.parent.glob("images/test-*"))
    ]


def test_a_lone_checkpoint_says_of_image_files_what_the_run_says_of_their_stored_features(
    guidecap, run, checkpoint, pictures, scenes_data, monkeypatch
):
    expected = list(evaluate([run], metrics=["bleu"]).predictions.values())
    assert len(set(expected)) > 2
    monkeypatch.delattr(Dataset, "__init__")  # The dataset is not to be opened.

    done = guidecap("caption", checkpoint, pictures[0].parent, "--json")

    rows = [{"file": str(file), "caption": text} for file, text in zip(pictures, expected, strict=True)]
    assert json.loads(done.out) == [row | {"log_probability": ANY} for row in rows]
    assert guidecap("caption", checkpoint, pictures[1]).out == f"{pictures[1]}\t{expected[1]}\n"
    model = load(checkpoint)
    assert model.caption(iter(pictures * 2)) == expected * 2
    assert model.caption(str(pictures[2])) == model.caption(Image.open(pictures[2])) == expected[2]
    assert model.caption([]) == []


def test_a_picture_is_captioned_upright_from_a_file_and_from_pillow(run, pictures, tmp_path):
    turned = [tmp_path / file.name for file in pictures]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for file, copy in zip(pictures, turned, strict=True):
        wide = Image.open(file).crop((30, 0, 96, 96))
        wide.save(file)
        wide.transpose(Image.Transpose.ROTATE_90).convert("RGBA").save(copy, exif=exif)
    model = load(run)
    assert model.caption(turned) == model.caption(map(Image.open, turned)) == model.caption(pictures)


def test_n_best_lists_different_captions_with_the_best_first(guidecap, run, pictures):
    rows = json.loads(guidecap("caption", run, *pictures[:2], "--beam", 4, "--n-best", 3, "--json").out)
    assert [row["file"] for row in rows] == [str(pictures[0])] * 3 + [str(pictures[1])] * 3
    assert len({row["caption"] for row in rows[:3]}) == 3
    assert [row["caption"] for row in rows[::3]] == load(run).caption(pictures[:2], beam=4)


def test_a_run_whose_beam_has_a_length_penalty_can_be_sampled(guidecap, trained, pictures):
    run = trained("fc", "self_critical.epochs=0", "search.length_penalty=0.5")
    assert guidecap("caption", run, *pictures, "--sample").code == 0
    assert (
        "cannot be combined with" in guidecap("caption", run, *pictures, "--sample", "--length-penalty=1").err
    )


def test_samples_follow_the_seed(guidecap, run, pictures):
    first, again, other = (
        guidecap("caption", run, *pictures, "--sample", "--seed", n).out for n in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("a.PDF", b"%PDF"), ("a.svg", b"<?xml")])
def test_plot_saves_a_figure_and_may_replace_its_own(guidecap, checkpoint, pictures, tmp_path, name, start):
    plot = tmp_path / "plots" / name
    done = guidecap("caption", checkpoint, pictures[0], "--plot", plot, "--json")
    assert json.loads(done.out)[0]["caption"] == load(checkpoint).caption(pictures[0])
    first = plot.read_bytes()
    load(checkpoint).plot(pictures[0], plot, caption="ball")
    assert first.startswith(start) and plot.read_bytes() != first


def test_a_model_without_attention_has_nothing_to_plot(trained, pictures, tmp_path):
    with pytest.raises(ExperimentError, match="fc-hsg, which has no attention"):
        load(trained("fc-hsg")).plot(pictures[0], tmp_path / "plot.png")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["alone.ckpt", "absent.png"], "absent.png: no such file"),
        (["alone.ckpt", "empty"], "No images"),
        (["alone.ckpt", "good.png", "text.png"], "text.png is not an image"),
        (["alone.ckpt", "cut.png"], "cut.png cannot be read"),
        (["good.png", "good.png"], "good.png is damaged, or is not a checkpoint"),
        (["empty", "good.png"], "empty is not a run"),
        (["alone.ckpt", "good.png", "--beam", 2, "--n-best", 3], "n_best cannot be more than the beam"),
        (["alone.ckpt", "new", "--plot", "plot.png"], "--plot takes one image, but 10 were given"),
        (["alone.ckpt", "good.png", "--plot", "plot.gif"], "must end in .png"),
        (["alone.ckpt", "good.png", "--plot", "good.png"], "good.png exists, and guidecap did not make it"),
    ],
)
def test_a_mistake_gives_one_message(
    guidecap, checkpoint, pictures, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    good = pictures[0].read_bytes()
    for name, content in {"good.png": good, "cut.png": good[: len(good) // 2], "text.png": b"hello"}.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "empty").mkdir()

    done = guidecap("caption", *arguments, "--json")

    assert (done.code, done.out) == (1, "") and message in done.err
    assert (tmp_path / "good.png").read_bytes() == good


def test_groups_give_different_captions_that_all_begin_with_the_prefix(guidecap, run, pictures):
    flags = "--beam", 3, "--groups", 3, "--diversity", 20, "--n-best", 3, "--prefix", "A red"
    rows = json.loads(guidecap("caption", run, pictures[0], *flags, "--json").out)
    assert all(row["caption"].split()[:2] == ["a", "red"] for row in rows)
    assert len({tuple(row["caption"].split()[:3]) for row in rows}) == 3
    refused = guidecap("caption", run, pictures[0], "--prefix", "a zebra")
    assert refused.code == 1 and "does not know: zebra" in refused.err


def test_skip_bad_warns_of_each_unreadable_file_and_captions_the_rest(guidecap, run, pictures):
    expected = guidecap("caption", run, *pictures[1:]).out
    pictures[0].write_bytes(b"hello")
    done = guidecap("caption", run, pictures[0].parent, "gone.jpg", "--skip-bad")
    assert "gone.jpg cannot be read: No such file" in done.err
    assert (done.code, done.out) == (0, expected) and f"{pictures[0]} is not an image" in done.err
    none = guidecap("caption", run, pictures[0], "--skip-bad")
    assert (none.code, none.out) == (1, "") and "None of the images" in none.err


def test_only_evaluate_says_unk_unless_it_is_asked_for(guidecap, trained, pictures):
    run = trained("fc", "self_critical.epochs=0", "captions.min_count=90", "cross_entropy.learning_rate=0.05")
    assert "<unk>" in " ".join(evaluate([run], metrics=["bleu"]).predictions.values())
    assert "<unk>" in guidecap("caption", run, *pictures, "--allow-unknown").out
    assert "<unk>" in load(run).caption(pictures[0], no_unknown=False)
    done = guidecap("caption", run, *pictures)
    assert done.code == 0 and "<unk>" not in done.out + " ".join(load(run).caption(pictures))
