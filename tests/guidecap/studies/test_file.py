"""A study's file is read by its keys' types."""

import re

import pytest

from guidecap.errors import ExperimentError
from guidecap.studies.file import read_study
from guidecap.studies.plan import plan_study


@pytest.mark.parametrize("text", ["cost in ${x}", "${", "???", "0042", "1.10", "true"])
def test_titles_names_and_settings_stay_text(tmp_path, text):
    (tmp_path / "study.yaml").write_text(
        f"title: {text}\nseeds: [0042]\nrows:\n- preset: fc\n  name: {text}\n  published: {{CIDEr: 1.50}}\n"
        f"settings:\n  wandb.project: {text}"
    )
    study = read_study(str(tmp_path / "study.yaml"))[1]
    assert study.title == study.rows[0].name == study.settings["wandb.project"] == text
    assert (study.seeds, study.rows[0].published) == ([42], {"CIDEr": 1.5})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("presets: [fc]\nbeam: wide", "beam must be a whole number, not 'wide'."),
        ("presets: [fc]\ngrid: [1]", "grid should hold `key: value` lines."),
        ("rows: [fc]", "rows[0] should hold `key: value` lines."),
        ("rows: [{preset: fc}, {preset: fc, ensemble: 3}]", "rows[1].ensemble must be true or false, not 3."),
        ("rows: [{preset: fc, nmae: a}]", "there is no key rows[0].nmae. Did you mean name?"),
    ],
)
def test_a_wrong_value_is_named_with_its_place(tmp_path, text, message):
    (tmp_path / "study.yaml").write_text(text)
    with pytest.raises(ExperimentError, match=re.escape(f"study.yaml: {message}")):
        read_study(str(tmp_path / "study.yaml"))


def test_a_grid_of_tokenizers_gives_each_the_length_that_train_would():
    study = plan_study("fc", ["data=data", "out=out", "size=small", "captions.tokenizer=words,hf:some/name"])
    words, pieces = (job.config.captions.max_length for job in study.runs)
    assert 1.5 * words <= pieces < 1.5 * words + 1
