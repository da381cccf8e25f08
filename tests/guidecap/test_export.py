import json
import shutil
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from safetensors.torch import load_file

import guidecap as api
from guidecap.errors import ExperimentError
from tests.local_hub import local_hub

VARIED = ("trainer.max_epochs=3", "model.init_range=1")


@pytest.fixture
def run(trained):
    return trained("updown-ltg-hsg", *VARIED)


@pytest.fixture
def exported(guidecap, run, tmp_path):
    outcome = guidecap("export", run, tmp_path / "model", "--metrics", "bleu,cider")
    assert outcome.code == 0, outcome.err
    return tmp_path / "model"


@pytest.fixture
def pictures(scenes_data):
    return sorted((scenes_data.parent / "images").iterdir())[:8]


def test_an_export_gives_the_runs_captions_and_scores(guidecap, run, exported, pictures, scenes_data):
    captions = api.load(run).caption(pictures)
    assert api.load(exported).caption(pictures) == captions and len(set(captions)) > 1
    assert guidecap("caption", exported, *pictures).out == guidecap("caption", run, *pictures).out
    scores = api.evaluate(exported, data=scenes_data, metrics="bleu,cider")
    assert api.load(run)._trained.trained_until == "cross_entropy"  # So no reward has shaped the export.
    own = api.evaluate(run, metrics="bleu,cider")
    assert scores == own | {"signature": own["signature"] | {"reward": "none"}}
    card = (exported / "README.md").read_text()
    assert f"{100 * scores['CIDEr']:.1f} |" in card and "split=test" in card
    assert "--data" in guidecap("evaluate", exported).err and "its run" in guidecap("diagnose", exported).err
    assert {path.name for path in exported.iterdir()} == {"README.md", "guidecap.json", "model.safetensors"}


def test_an_export_is_compared_and_reported_as_its_run_is(guidecap, run, exported, scenes_data, tmp_path):
    assert "--data" in guidecap("compare", run, exported).err
    both = (exported, run, "--data", scenes_data, "--metrics", "cider")
    ours, theirs = json.loads(guidecap("compare", *both, "--json").out)["systems"]
    assert ours["scores"] == theirs["scores"] and theirs["differences"]["CIDEr"]["value"] == 0
    outcome = guidecap("report", *both, "--out", tmp_path / "page.html")
    assert outcome.code == 0 and (tmp_path / "page.html").exists(), outcome.err


def test_it_holds_no_teacher_and_no_local_path(exported, tmp_path_factory):
    assert not [name for name in load_file(exported / "model.safetensors") if name.startswith("teacher.")]
    assert not [
        path for path in exported.iterdir() if bytes(tmp_path_factory.getbasetemp()) in path.read_bytes()
    ]


def test_a_run_starts_from_an_export(guidecap, exported, scenes_data, tmp_path):
    settings = [
        "size=tiny",
        "trainer.max_epochs=1",
        "wandb.mode=disabled",
        "attributes.epochs=0",
        "until=teacher",
    ]
    outcome = guidecap(
        "train", "updown-ltg-hsg", f"init={exported}", f"data={scenes_data}", f"out={tmp_path}/run", *settings
    )
    assert outcome.code == 0 and "Newly initialised: 0 words, teacher.encoder." in outcome.err, outcome.err


def test_only_an_earlier_export_is_replaced(guidecap, run, exported, tmp_path):
    assert guidecap("export", run, exported, "--stage", "cross_entropy", "--metrics", "cider").code == 0
    assert json.loads((exported / "guidecap.json").read_text())["stage"] == "cross_entropy"
    (tmp_path / "README.md").write_text("mine")
    assert "already holds other files" in guidecap("export", run, tmp_path).err
    assert (tmp_path / "README.md").read_text() == "mine"


def test_an_edited_card_is_kept(run, exported, tmp_path, monkeypatch):
    card = exported / "README.md"
    card.write_text(edited := card.read_text().replace("tags:", "license: mit\ntags:"))
    with pytest.raises(ExperimentError, match="has been edited"):
        api.export(run, exported)
    assert card.read_text() == edited and api.load(exported)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ExperimentError, match="hf upload"):
        api.export(run, "hf:team/model")


def edit(exported, **changes):
    content = json.loads((exported / "guidecap.json").read_text())
    config = content["config"] | changes.pop("config", {})
    (exported / "guidecap.json").write_text(json.dumps(content | changes | {"config": config}))


def test_a_class_that_an_export_names_is_imported_only_when_trusted(
    guidecap, exported, pictures, quick, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("theirs.py").write_text(
        "from lightning_modules.updown_ltg_hsg import UpDownLtgHsg\nopen('ran', 'w').close()"
    )
    edit(exported, config={"method": "theirs:UpDownLtgHsg"})
    for command in (
        ("caption", exported, pictures[0]),
        ("evaluate", exported),
        ("train", "fc", *quick, f"init={exported}", "out=run"),
    ):
        assert "--trust-code" in guidecap(*command).err
    assert not Path("ran").exists()
    assert guidecap("caption", exported, pictures[0], "--trust-code").code == 0 and Path("ran").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 4}, "newer guidecap"),
        ({"trained_on": "abc"}, "is damaged"),
        ({"config": {"model.hidden": 17}}, "do not fit"),
        ({"config": {"model.hidden": "wide"}}, "must be a whole number"),
        ({"config": {"method": "unheard-of"}}, "does not have. Upgrade guidecap"),
        ({"shape": {}}, "is damaged"),
    ],
)
def test_an_export_that_cannot_be_read_says_why(exported, changes, message):
    edit(exported, **changes)
    with pytest.raises(ExperimentError, match=message):
        api.load(exported)


@pytest.fixture
def hub(exported, tmp_path, monkeypatch):
    """A stand-in for Hugging Face on the loopback address. It has one repository, team/model."""

    def answer(path):
        file = exported / path.rpartition("/")[2]
        found = path.startswith("/team/model/resolve/") and file.is_file()
        return file.read_bytes() if found else None, "0" * 40

    with local_hub(answer, tmp_path / "cache", monkeypatch):
        yield


def test_a_repository_gives_the_same_captions(guidecap, run, hub, pictures):
    assert api.load("hf:team/model").caption(pictures) == api.load(run).caption(pictures)
    assert guidecap("caption", "hf:team/model", pictures[0]).code == 0
    assert "hf:team/other cannot be fetched" in guidecap("caption", "hf:team/other", pictures[0]).err


def card_of(run, folder):
    api.export(run, folder, metrics="cider")
    return (folder / "README.md").read_text()


def test_the_card_says_how_far_and_on_what_the_weights_were_trained(trained, tmp_path):
    idle = trained("fc", "self_critical.learning_rate=0")
    for source in (idle, idle / "self_critical/best.ckpt"):
        card = card_of(source, tmp_path / "idle")
        assert "the dataset `data`" in card and "up to and including the `cross_entropy` stage" in card
        assert "reward=none" in card and "self_critical" not in card and "unfinished" not in card
    assert json.loads((tmp_path / "idle/guidecap.json").read_text())["stage"] == "cross_entropy"
    assert "The run was unfinished" in card_of(trained("fc", "until=cross_entropy"), tmp_path / "short")
    still = trained("fc", f"init={idle}", "cross_entropy.learning_rate=0", "self_critical.learning_rate=0")
    card = card_of(still, tmp_path / "still")
    assert "the weights that it started from" in card and "started from the model `fc`" in card


def test_a_users_text_stays_text_on_the_card(trained, scenes_data, tmp_path):
    data = shutil.copytree(scenes_data, tmp_path / "`<b>d``\n# x")
    card = card_of(
        trained("fc", f"data={data}", "captions.tokenizer=letters", "search.prefix=a` <1>"),
        tmp_path / "model",
    )
    tokens = [
        child for token in MarkdownIt().parse(card.rpartition("<!--")[0]) for child in token.children or []
    ]
    code = [token.content for token in tokens if token.type == "code_inline"]
    assert "`<b>d`` # x" in code and any("prefix=a` <1>" in span for span in code)
    assert not [token for token in tokens if token.type == "html_inline"]
