"""Values of the wrong type, or past a limit, from Python and from config keys."""

import numpy as np
import pytest

import guidecap as api
from datamodules.dataset import Dataset
from datamodules.errors import DataError
from guidecap.errors import ExperimentError


@pytest.mark.parametrize(
    "key",
    [
        *("search.beam", "search.n_best", "self_critical.samples", "captions.max_length", "loader.workers"),
        *("model.hidden", "model.embedding", "model.attention", "hsg.embedding", "transformer.feedforward"),
        *("transformer.heads", "transformer.encoder_layers", "transformer.decoder_layers"),
        *("aoa.layers", "aoa.heads", "review.steps", "ltg.folds", "trainer.devices"),
    ],
)
def test_a_size_in_the_millions_is_refused_before_any_data_is_read(guidecap, key):
    outcome = guidecap("train", "fc", "data=absent", f"{key}=2000000", "--dry-run")
    assert outcome.code == 1 and f"{key} can be at most" in outcome.err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: api.evaluate("run", beam="3"), "beam must be a whole number, not '3'"),
        (lambda: api.evaluate("run", beam=10**6), "beam can be at most 1,024"),
        (lambda: api.evaluate("run", bean=3), "no option bean. Did you mean beam?"),
        (lambda: api.evaluate("run", trust_code="no"), "trust_code must be True or False"),
        (lambda: api.evaluate("run", seed=2**70), "seed can be at most"),
        (lambda: api.evaluate(None), "Expected a path or a list of paths, but got None"),
        (lambda: api.evaluate("run", metrics=None), "None is neither a metric's name"),
        (lambda: api.score({1: "a dog"}), "predictions must be a path"),
        (lambda: api.score("a.json", {1: ["a dog"]}), "Expected a path or a list of paths"),
        (lambda: api.score("a.json", caption_field=2), "caption_field must be text"),
        (lambda: api.prepare("data", captions="a.csv", grid="7"), "grid must be a whole number"),
        (lambda: api.prepare("data", captions="a.csv", image_size=10**6), "image_size can be at most 2,048"),
        (lambda: api.prepare("data", captions="a.csv", image="photos"), "Did you mean images?"),
        (lambda: api.train("fc", "data", "run", ["seed=1"]), "settings must be a dict"),
        (lambda: api.load(None), "run must be a path"),
        (lambda: api.load("run", device="gpu"), "device='gpu' cannot be used"),
        (lambda: api.load("run", device="cuda:99"), "device='cuda:99' cannot be used"),
        (lambda: api.export("run", None), "folder must be a path"),
        (lambda: api.compare(["a", "b"], beam=0), "beam must be at least 1"),
        (lambda: api.compare(["a", "b"], captions_field="x"), "Did you mean caption_field?"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_model_names_what_it_cannot_take(trained, scenes_data):
    model, features = api.load(trained("fc")), Dataset(scenes_data).features(0)
    for wrong in (None, 42, b"\xff\xd8", [None], {"image": "a.jpg"}):
        with pytest.raises(DataError, match="An image must be a path, a PIL image or an array"):
            model.caption(wrong)
    with pytest.raises(ExperimentError, match="beam must be a whole number"):
        model.caption(features, beam="3")
    with pytest.raises(ExperimentError, match="caption must be text, not None"):
        model.log_probability(features, None)
    with pytest.raises(DataError, match="can have 10,000 characters"):
        model.explain(features, "a " * 10**6)
    assert model.caption(features, beam=np.int64(2)) == model.caption(features, beam=2)
