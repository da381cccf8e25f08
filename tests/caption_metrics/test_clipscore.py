"""CLIPScore's shortcuts and its cache, with small real CLIP models that have random weights."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from caption_metrics import clipscore
from caption_metrics.clipscore import ClipScore
from caption_metrics.embedding_cache import EmbeddingCache
from caption_metrics.metric import Corpus

open_clip = pytest.importorskip("open_clip")

COLOURS = ["red", "green", "blue", "yellow", "black"]


def small_clip(folder, seed=0, **text):
    config = {
        "embed_dim": 16,
        "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 16},
        "text_cfg": {"width": 16, "heads": 2, "layers": 2} | text,
    }
    folder.mkdir(exist_ok=True)
    torch.manual_seed(seed)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return str(folder)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return small_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GUIDECAP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def corpus(caption="A dog.", picture=lambda colour: Image.new("RGB", (40, 30), colour)):
    references = [[f"A {colour} wall.", "A wall"] for colour in COLOURS]
    return Corpus(COLOURS, (), (), (), [caption] * len(COLOURS), references, picture)


@pytest.mark.parametrize("text", [{}, {"proj_bias": True}, {"no_causal_mask": True}, {"pool_type": "last"}])
def test_texts_get_the_embeddings_of_open_clips_padded_pass(tmp_path, text):
    clip = ClipScore(small_clip(tmp_path / "clip", **text)).encoder()
    odd = [
        "",
        "a dog",
        "a dog",
        "a dog runs",
        "the dog runs",
        "a ! b!",
        "dog " * 90,
        "a <end_of_text> b",
        "犬",
    ]
    tokens = clip.tokenizer([*odd, *(f"{count} dogs" for count in range(40))])
    expected = clip.model.encode_text(tokens.to(clip.device), normalize=True).cpu().numpy()
    assert clip.encode_texts([tuple(row) for row in tokens.tolist()]) == pytest.approx(expected, abs=1e-5)


def test_a_killed_scoring_carries_on_and_the_next_system_encodes_only_its_captions(model, cache, monkeypatch):
    metric, encoded = ClipScore(model), []
    expected = metric.per_image(corpus())
    shutil.rmtree(cache)

    def counting(encode, items):
        encoded.append(len(items))
        return encode(items)

    def killed_at_the_fourth(colour):
        if colour == COLOURS[3]:
            raise KeyboardInterrupt
        return corpus().picture(colour)

    monkeypatch.setattr(clipscore, "PICTURES_IN_A_BATCH", 2)
    for name in ("encode_pictures", "encode_texts"):
        monkeypatch.setattr(metric.encoder(), name, partial(counting, getattr(metric.encoder(), name)))
    with pytest.raises(KeyboardInterrupt):
        metric.per_image(corpus(picture=killed_at_the_fourth))
    resumed = metric.per_image(corpus())
    assert encoded == [2, 2, 1, 1, 6]  # Each picture once, one distinct caption and six references.
    assert all(resumed[key] == pytest.approx(expected[key], abs=1e-5) for key in expected)
    encoded.clear()
    metric.per_image(corpus("A cat."))
    metric.per_image(corpus(picture=lambda colour: Image.new("RGB", (30, 40), colour)))
    assert encoded == [1, 2, 2, 1, 1]  # Other pictures under the same ids are new.


def test_other_weights_or_settings_in_the_same_folder_get_their_own_embeddings(tmp_path, cache):
    for options in ({}, {"seed": 1}, {"heads": 1}, {}):
        clipscore._load_encoder.cache_clear()  # As in a new process.
        ClipScore(small_clip(tmp_path / "clip", **options)).per_image(corpus())
    assert len(list((cache / "clipscore").iterdir())) == 3


def embed(cache, numbers, encoded):
    def encode(batch):
        encoded.extend(batch)
        return np.array(batch, np.float32)[:, None] * np.ones(64, np.float32)

    return cache.embed(((str(each), partial(int, each)) for each in numbers), encode, 2)[:, 0].tolist()


def test_concurrent_jobs_both_keep_their_work_and_damaged_files_are_passed_over(cache):
    one, other, encoded = EmbeddingCache(cache), EmbeddingCache(cache), []
    embed(one, [1, 2], [])
    embed(other, [2, 3], [])
    assert embed(EmbeddingCache(cache), [3, 1, 2, 1], encoded) == [3, 1, 2, 1] and not encoded
    cut, flipped = cache.iterdir()
    cut.write_bytes(cut.read_bytes()[:300])
    flipped.write_bytes(flipped.read_bytes().replace(np.float32(2).tobytes(), np.float32(7).tobytes()))
    (cache / "empty.npz").touch()
    assert embed(EmbeddingCache(cache), [1, 2, 3], encoded) == encoded == [1, 2, 3]


def test_a_cache_that_cannot_be_written_costs_one_warning(cache, caplog):
    cache.touch()
    assert embed(EmbeddingCache(cache / "model"), [1, 2, 3], []) == [1, 2, 3]
    assert caplog.text.count("Set GUIDECAP_CACHE") == 1


def test_the_benchmark_gets_the_same_scores_on_both_sides(model, tmp_path):
    from benchmarks.clipscore import on_generated

    assert on_generated(tmp_path, count=3, model=model)["largest_difference"] < 1e-5
