"""The language model's decoder, against `transformers`' own."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import torch
import transformers
from torch.testing import assert_close

from benchmarks import language_model as benchmark
from benchmarks.workloads import Workloads
from datamodules.batch import Captions, Rows
from datamodules.errors import DataError
from datamodules.vocabulary import END, FIRST_WORD, UNKNOWN
from lightning_modules.blocks.backends.choice import forced_cuda_backend
from lightning_modules.blocks.shared_prefix import SharedPrefixDecoder
from lightning_modules.decoding.search import Search
from lightning_modules.language_model import LanguageModel
from lightning_modules.options import LanguageModelOptions, ModelOptions
from tests.lightning_modules.generated import DEVICES, SHAPE, batch_of, draw_images, gradients, padded, start
from tests.tiny_language_models import save_language_model
from tests.tiny_tokenizer import save_tokenizer

SHARING, OTHERS = ["gpt2", "llama", "gemma2"], ["bloom", "lfm2"]
# They begin alike, part and meet again. One is the start of another, two are the same, and one is cut off.
CAPTIONS = [
    [[2, 5, 7, 3, END], [2, 5, END], [2, 9, 7, 3, END]],
    [[2, 5, 7, 11, 6, 3]],
    [[10, END], [6, 2, END], [6, 2, END]],
]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return cache(lambda family: save_language_model(tmp_path_factory.mktemp(family), family))


def build(name, train="lora", words=12, tokenizer=None, **options):
    torch.manual_seed(0)
    shape = benchmark.with_pieces(replace(SHAPE, vocabulary_size=words), tokenizer or f"hf:{name}")
    module = LanguageModel(shape, ModelOptions(dropout=0), LanguageModelOptions(name, train, **options))
    for key, parameter in module.named_parameters():
        if "lora_B" in key:  # They start at zero, where mistakes would not show.
            torch.nn.init.normal_(parameter, std=0.1)
    return module


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("words", [12, 250])
@pytest.mark.parametrize("family", SHARING + OTHERS)
def test_the_logits_are_the_models_own_in_a_run_and_word_by_word(saved, family, words, device):
    module = build(saved(family), "frozen", words).to(device)
    own = transformers.AutoModelForCausalLM.from_pretrained(saved(family), attn_implementation="eager").to(
        device
    )
    reading, (tokens, lengths) = (
        module(draw_images(3).on(device)),
        (each.to(device) for each in padded(CAPTIONS)),
    )
    decoder, prefix, vocabulary = reading.decoder, reading.memory, module.origin.vocabulary
    assert isinstance(decoder, SharedPrefixDecoder) == (family in SHARING)
    ids = torch.tensor([0, 0, *map(vocabulary.pieces.backend.token_to_id, vocabulary.words)], device=device)
    known = torch.arange(words) != UNKNOWN
    runs = [
        each.unpack(decoder.logits(reading.run(each).hidden[-1]))
        for each in (Captions.pack(tokens, lengths), Captions.pad(tokens, lengths))
    ]
    rows, steps = Rows.every(3, 3, device), []
    state = tuple(part[rows.image] for part in reading.state)
    for words_before in tokens.flatten(0, 1).roll(1, dims=1).T:
        logits, state = decoder.step(prefix, rows, words_before, state)
        steps.append(logits.unflatten(0, (3, 3)))
    for image, captions in enumerate(CAPTIONS):
        for place, caption in enumerate(captions):
            said = own.get_input_embeddings()(ids[caption[:-1]])
            inputs = torch.cat([prefix.inputs[image, prefix.mask[image]], prefix.first[image, None], said])
            expected = own(inputs_embeds=inputs[None]).logits[0, -len(caption) :, ids[known]]
            for found in (*runs, torch.stack(steps, dim=2)):
                assert_close(found[image, place, : len(caption), known], expected, rtol=1e-4, atol=1e-4)
                assert_close(
                    found[image, place, : len(caption), UNKNOWN], expected.amin(1), rtol=0, atol=2e-4
                )


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_the_loss_gradients_and_captions_are_those_of_transformers(saved, family):
    module = start(build(saved(family), words=60), "cross_entropy")
    ordinary, images, batch = benchmark.Ordinary(module), draw_images(12), batch_of(CAPTIONS)
    images, batch.images.mask[:] = images._replace(mask=torch.ones_like(images.mask)), True
    ours, theirs = module.losses(batch)["loss"], ordinary.cross_entropy(batch.images, *padded(CAPTIONS))
    assert_close(ours, theirs, rtol=1e-3, atol=0)  # Only ours leaves the unknown token a chance.
    assert_close(gradients(ours, module.captioner.decoder), gradients(theirs, ordinary), rtol=1e-2, atol=1e-2)
    found = [Search(beam=beam)(module(images), 10).tokens[:, 0] for beam in (1, 5)]
    assert_close(found, [ordinary.generate(images, beam, 10) for beam in (1, 5)])
    assert not torch.equal(*found) and len(found[1].unique(dim=0)) > 3


def test_the_benchmark_times_only_the_same_work(saved, monkeypatch):
    work = Workloads(torch.device("cpu"), 2, [f"language_model.name={saved('gpt2')}"])
    for make in (benchmark.cross_entropy, benchmark.beam):
        for step in make(work).values():
            step()
        with monkeypatch.context() as patch, pytest.raises(AssertionError, match="The baseline differs"):
            patch.setattr(benchmark.Ordinary, "prefix", lambda *_: torch.ones(2, 3, 16))
            make(work)


def test_a_prefix_and_a_shared_beginning_are_read_once_and_padding_never(saved):
    module, counts = build(saved("llama")), []
    module.captioner.decoder.model.model.norm.register_forward_hook(
        lambda _, __, out: counts.append(out.size(1))
    )
    module.losses(batch_of(CAPTIONS))
    assert counts == [3 + (4 + 3 + 2), 8 + 6 + 4]


@pytest.mark.parametrize("stage", LanguageModel.stages)
@pytest.mark.parametrize(("train", "rate"), [("frozen", None), ("lora", 1), ("whole", 0.1)])
def test_what_learns_is_what_is_stored_and_bf16_reaches_all_of_it(saved, train, rate, stage):
    module = start(build(saved("llama"), train), stage)
    with torch.autocast("cpu", torch.bfloat16), forced_cuda_backend():
        module.losses(batch_of())["loss"].backward()
    rates, stored = module.parameters_in(stage), module.stored_weights()
    for name, weight in module.named_parameters():
        inside = ".model." in name
        learns = not inside or train == "whole" or "lora_" in name
        assert rates.get(weight) == ((rate if inside else 1) if learns else None), name
        assert (name in stored) == learns == (weight.grad is not None), name
        assert not learns or weight.grad.isfinite().all()


def test_lower_precision_for_products_does_not_upset_the_trial(saved):
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        assert isinstance(build(saved("gpt2")).captioner.decoder, SharedPrefixDecoder)
    finally:
        torch.set_float32_matmul_precision(before)


def test_what_cannot_be_the_decoder_is_refused(saved, tmp_path):
    with pytest.raises(DataError, match="not a causal language model: it reads later words"):
        build(saved("bert"))
    with pytest.raises(DataError, match=r"needs its own tokenizer.* Set captions\.tokenizer="):
        build(saved("gpt2"), tokenizer=save_tokenizer(tmp_path / "other", ["Other words, other pieces"]))
    build(saved("gpt2"), tokenizer=f"hf:{saved('llama')}")  # The same pieces by another name.

    name = save_language_model(tmp_path / "short", max_position_embeddings=8)
    with pytest.raises(DataError, match="reads at most 8 tokens"):
        build(name).losses(batch_of())
    config, marker = Path(name, "config.json"), tmp_path / "ran"
    Path(name, "own.py").write_text(f"open({str(marker)!r}, 'w')")
    usual = json.loads(config.read_text())
    for change, complaint in (
        ({"model_type": "t5"}, "must name a causal language model.* It is a t5 model"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Own"}}, "needs its own Python code"),
        ({"n_layer": 3}, "lacks some weights"),
        ({"eos_token_id": None}, "cannot end a caption"),
    ):
        config.write_text(json.dumps(usual | change))
        with pytest.raises(DataError, match=complaint):
            build(name)
    assert not marker.exists()


def test_the_unknown_token_is_never_said_and_has_a_finite_loss(saved):
    module = build(saved("gpt2"), words=FIRST_WORD + 3)
    for search in ({}, {"beam": 5}, {"sample": True, "n_best": 50, "temperature": 9}):
        assert (
            UNKNOWN
            not in replace(module.search, **search)(
                module(draw_images(8)), 8, module.origin.vocabulary
            ).tokens
        )
    assert module.losses(batch_of([[[2, UNKNOWN, END]]]))["loss"] < 100
