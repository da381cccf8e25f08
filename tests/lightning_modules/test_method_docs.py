"""Settings of the manual's example methods, and what the papers' pages point to."""

import re
import sys
from fnmatch import filter as matching
from pathlib import Path

import pytest

from guidecap import load
from guidecap.config.keys import key_types
from guidecap.config.recipes import resolve
from guidecap.errors import ExperimentError
from guidecap.runs.folder import RunFolder
from tests.manual.pages import ROOT, save_files


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_files("adding-a-method.md")
    save_files("extending.md")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in ("focused", "rewards", "staged", "distilled"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("options.focsu=1", "no setting options.focsu. Did you mean options.focus"),
        ("method=focused:Missing", "cannot be imported"),
        ("method=focused:LateAttentionDecoder", "not a subclass of CaptioningModule"),
        ("options.focus=sharp", "options.focus must be a number"),
        ("method=staged:Staged", "cannot have a stage called 'search'"),
        ("method=staged:Taught", "option `teacher` clashes with"),
        ("self_critical.reward=rewards:missing", "cannot be imported"),
        ("self_critical.samples=1", "at least 2 for Hidden State Guidance"),
    ],
)
def test_a_mistake_in_a_users_method_gets_one_message(setting, message):
    Path("staged.py").write_text(
        "import focused\nclass Staged(focused.Focused): stages = ('search',)\n"
        "class Taught(focused.Focused):\n    def __init__(self, shape, model, hsg, teacher='gpt2'): ..."
    )
    with pytest.raises(ExperimentError, match=message):
        resolve("focused.yaml", [setting])


def test_a_users_stage_has_settings_that_may_change_until_it_begins(guidecap, quick):
    command = ["train", "fc-hsg", "method=distilled:Distilled", *quick, "trainer.max_epochs=null", "out=RUN"]
    command += [f"{stage}.epochs=1" for stage in ("teacher", "transformation", "cross_entropy")]
    assert guidecap(*command, "self_critical.epochs=0", "until=cross_entropy").code == 0
    assert RunFolder("RUN").settings()["options.temperature"] == 2
    outcome = guidecap("train", "RUN", "until=null", "distil.epochs=3", "options.temperature=1.5")
    assert outcome.code == 0, outcome.err
    assert RunFolder("RUN").summary("distil").epochs == 3
    assert "options.temperature: 1.5 there, 3.0 here" in guidecap("train", "RUN", "options.temperature=3").err
    assert "Did you mean distil.epochs?" in guidecap("train", "RUN", "distil.epoch=3").err
    assert load("RUN").module.temperature == 1.5
    assert guidecap("evaluate", "RUN", "--stage", "distil", "--metrics", "cider").code == 0


@pytest.mark.parametrize("page", ["ltg.md", "hsg.md"])
def test_the_papers_pages_name_code_and_settings_that_exist(page):
    text = (ROOT / "docs/methods" / page).read_text(encoding="utf-8")
    places = re.findall(r"((?:`\w+`(?:, )?)+) in `([\w/]+\.py)`", text)
    settings = re.findall(r"`(\w+\.(?!py`)[\w*]+)(?:=[^`]*)?`", text)
    assert len(places) > 8 and len(settings) > 15
    for names, file in places:
        source = (ROOT / "lightning_modules" / file).read_text(encoding="utf-8")
        for name in re.findall(r"\w+", names):
            assert re.search(rf"(class|def) {name}\(", source), name
    for setting in settings:
        assert matching(key_types(), setting), setting
