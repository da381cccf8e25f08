import re

import pytest

from guidecap.config.built_in import preset_names
from guidecap.config.keys import as_overrides, flat_config
from guidecap.config.recipes import resolve
from guidecap.config.schema import SIZES
from guidecap.errors import ExperimentError
from lightning_modules.catalogue import METHODS

CONTROLS = {
    "ltg-soft-attention": "soft-attention",
    "mil-soft-attention": "soft-attention",
    "ltg-review-net": "review-net",
    "mil-review-net": "review-net",
    "fc-hsg": "fc",
    "updown-hsg": "updown",
    "transformer-hsg": "transformer",
    "ltg-transformer": "transformer",
}


def test_every_method_has_a_preset_in_every_size():
    assert {resolve(name, [f"size={size}"]).method for name in preset_names() for size in SIZES} == {*METHODS}


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("method", "control"), CONTROLS.items())
def test_a_method_and_its_control_share_every_other_setting(method, control, size):
    ours, theirs = (flat_config(resolve(name, [f"size={size}"])) for name in (method, control))
    assert {key for key in ours if ours[key] != theirs[key]} == {"method"}


def test_the_size_beats_the_preset_the_file_beats_the_size_and_the_command_line_beats_all(tmp_path):
    mine = tmp_path / "mine.yaml"
    mine.write_text("preset: updown\nsize: small\nmodel: {embedding: 7, attention: 8}\n")
    config = resolve(str(mine), ["model.attention=9"])
    assert (config.search.beam, config.model.hidden) == (5, 256)
    assert (config.model.embedding, config.model.attention) == (7, 9)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_is_read_however_it_was_saved(tmp_path, encoding):
    mine = tmp_path / "mine.yaml"
    text = "preset: fc\r\nwandb.name: café\r\ncross_entropy:\r\n  learning_rate: 1e-3\r\n"
    mine.write_bytes(text.encode(encoding))
    config = resolve(str(mine))
    assert (config.wandb.name, config.cross_entropy.learning_rate) == ("café", 0.001)


@pytest.mark.parametrize("text", ["007", "1e3", "true", "a b, c: [d]", "${oc.env:HOME}", "$(x) 'y'", "???"])
def test_names_and_paths_stay_as_typed(text):
    config = resolve("fc", [f"out={text}", f"wandb.name={text}"])
    assert config.out == config.wandb.name == text


def test_a_config_survives_being_written_as_a_command_line():
    config = resolve("updown-ltg-hsg", ["size=small", "wandb.tags=a b,c", "data=some where"])
    assert resolve("fc", as_overrides(flat_config(config))) == config


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "preset: fc\nmodel:\n  hiden: 3\n",
            "mine.yaml: there is no setting model.hiden. Did you mean model.hidden?",
        ),
        ("preset: fc\nseed: 1\nseed: 2\n", "mine.yaml, line 3: not valid YAML"),
        ("preset: fc\nmodel: [\n", "not valid YAML"),
        ("- fc\n", "should hold `key: value` lines"),
        ("seed: 1\n", "names no preset or method"),
        ("preset: mine.yaml\n", "builds on itself"),
        ("preset: fc\nseed: 1.5\n", "seed must be a whole number"),
    ],
)
def test_a_wrong_file_is_named_with_its_fault(tmp_path, content, message):
    (tmp_path / "mine.yaml").write_text(content)
    with pytest.raises(ExperimentError, match=re.escape(message)):
        resolve(str(tmp_path / "mine.yaml"))


def test_a_later_layer_replaces_a_whole_value_and_leaves_its_neighbours(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "preset: fc\nwandb: {name: first, group: '${'}\n"
        "self_critical: {optimiser: {sgd: {momentum: 0.9}}, reward: {cider: 1, bleu: 0.5}, samples: 3}"
    )
    later = ["self_critical.optimiser={adam: {eps: 0.1}}", "self_critical.reward={bleu: 1}", "wandb.name=???"]
    config = resolve(str(tmp_path / "mine.yaml"), later)
    stage = config.self_critical
    assert (stage.optimiser, stage.reward, stage.samples) == ({"adam": {"eps": 0.1}}, {"bleu": 1}, 3)
    assert (config.wandb.name, config.wandb.group) == ("???", "${")


def test_a_choice_that_looks_like_a_number_is_text(tmp_path):
    (tmp_path / "mine.yaml").write_text("preset: fc\ntrainer: {precision: 32}")
    for config in (resolve(str(tmp_path / "mine.yaml")), resolve("fc", ["trainer.precision=32"])):
        assert config.trainer.precision == "32"
