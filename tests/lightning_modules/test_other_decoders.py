"""The Transformer against torch's, and Att2in and AoA against their equations, a caption at a time."""

import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from datamodules.batch import Captions
from datamodules.vocabulary import END
from lightning_modules.decoding.beam import beam_search
from lightning_modules.decoding.sampling import generate
from lightning_modules.decoding.word_model import Ensemble
from lightning_modules.options import TransformerOptions
from tests.lightning_modules.generated import (
    CAPTIONS,
    OTHER_DECODERS,
    batch_of,
    build,
    draw_images,
    gradients,
)


def assert_reads_like(plain, module):
    """`plain` takes one image's regions and one caption's inputs, and gives the logits and the attention."""
    batch = batch_of()
    images, captions = module.preprocess(batch.images), batch.captions
    reading = module.captioner(images)
    trace = reading.run(captions)
    ours, attention = captions.unpack(reading.log_probs(trace)), captions.unpack(trace.attention)
    expected = torch.zeros_like(ours)
    for image, own in enumerate(CAPTIONS):
        for place, caption in enumerate(own):
            regions = images.regions[image, images.mask[image]]
            logits, weights = plain(regions, torch.tensor([END, *caption[:-1]]))
            expected[image, place, : len(caption)] = logits.log_softmax(dim=1)
            assert_close(attention[image, place, : len(caption), : len(regions)], weights)
    assert_close(ours, expected)
    return ours.sin().sum(), expected.sin().sum()


def as_torchs(decoder):
    """An nn.Transformer with the decoder's weights."""
    theirs = nn.Transformer(8, 2, 2, 3, 11, dropout=0, norm_first=True, dtype=torch.float64)
    theirs.encoder.norm = theirs.decoder.norm = decoder.norm
    for ours, layer in zip(
        [*decoder.encoder, *decoder.decoder], [*theirs.encoder.layers, *theirs.decoder.layers], strict=True
    ):
        sublayers = [ours.words, ours.regions] if hasattr(ours, "words") else [ours.regions]
        for name, sublayer in zip(("self_attn", "multihead_attn"), sublayers, strict=False):
            attention = getattr(layer, name)
            attention.in_proj_weight.data = torch.cat([sublayer.query.weight, sublayer.key_value.weight])
            attention.in_proj_bias.data = torch.cat([sublayer.query.bias, sublayer.key_value.bias])
            attention.out_proj = sublayer.out[0]
        for number, norm in enumerate([*(each.norm for each in sublayers), ours.feedforward[0]], start=1):
            setattr(layer, f"norm{number}", norm)
        layer.linear1, layer.linear2 = ours.feedforward[1], ours.feedforward[3]
    return theirs


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_the_transformer_is_torchs():
    module = build("transformer").double()
    decoder, asked = module.captioner.decoder, []
    theirs = as_torchs(decoder)
    last = theirs.decoder.layers[-1].multihead_attn
    last.register_forward_pre_hook(lambda _, inputs: asked.append(inputs))
    waves = [
        [(math.sin, math.cos)[i % 2](t / 10_000 ** (i // 2 * 2 / 8)) for i in range(8)] for t in range(6)
    ]

    def plain(regions, words):
        inputs = decoder.embed(words) + torch.tensor(waves[: len(words)], dtype=torch.float64)
        causal = nn.Transformer.generate_square_subsequent_mask(len(words), dtype=torch.float64)
        outputs = theirs(decoder.embed_regions(regions), inputs, tgt_mask=causal)
        return decoder.to_words(outputs), last(*asked[-1])[1]

    losses = assert_reads_like(plain, module)
    for first in (decoder.embed, decoder.embed_regions):
        assert_close(*(gradients(loss, first) for loss in losses))


def test_att2in_gives_the_context_only_to_the_cells_input():
    module = build("att2in").double()
    d = module.captioner.decoder

    def plain(regions, words):
        regions, steps = d.embed_regions(regions), []
        h = c = regions.new_zeros(8)
        for word in words:
            weights = d.attention.weights.score((d.attention.key(regions) + d.attention.query(h)).tanh())
            weights = weights[:, 0].softmax(dim=0)
            i, f, o, *candidates = (d.from_word(d.embed(word)) + d.from_hidden(h)).chunk(5)
            candidate = (torch.stack(candidates) + d.from_context(weights @ regions).view(2, 8)).amax(dim=0)
            c = f.sigmoid() * c + i.sigmoid() * candidate
            h = o.sigmoid() * c.tanh()
            steps.append((d.to_words(h), weights))
        return map(torch.stack, zip(*steps, strict=True))

    assert_close(*(gradients(loss, d) for loss in assert_reads_like(plain, module)))


def test_aoa_gates_what_its_refiner_and_its_decoder_attend_to():
    module = build("aoa").double()
    d = module.captioner.decoder

    def attend(attention, queries, regions):
        k1, k2, v1, v2 = attention.key_value(regions).chunk(4, dim=-1)
        q1, q2 = attention.query(queries).chunk(2, dim=-1)
        w1, w2 = ((q @ k.T / math.sqrt(4)).softmax(dim=-1) for q, k in ((q1, k1), (q2, k2)))
        return torch.cat([w1 @ v1, w2 @ v2], dim=-1), (w1 + w2) / 2

    def gated(aoa, result, query):
        information, gate = aoa.both(torch.cat([result, query], dim=-1)).chunk(2, dim=-1)
        return gate.sigmoid() * information

    def plain(regions, words):
        regions, steps = d.embed_regions(regions), []
        for layer in d.refiners:
            normed = layer.norm(regions)
            regions = regions + gated(layer.aoa, attend(layer.attention, normed, normed)[0], normed)
        regions = d.norm_regions(regions)
        h = c = context = regions.new_zeros(8)
        for word in words:
            gates = d.from_word(d.embed(word)) + d.lstm.from_step(torch.cat([regions.mean(0) + context, h]))
            i, f, o, g = gates.chunk(4)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
            result, weights = attend(d.attention, d.norm_query(h), regions)
            context = gated(d.aoa, result, h)
            steps.append((d.to_words(context), weights))
        return map(torch.stack, zip(*steps, strict=True))

    assert_close(*(gradients(loss, d) for loss in assert_reads_like(plain, module)))


@pytest.mark.parametrize("method", [*OTHER_DECODERS, "transformer-hsg", "ltg-transformer"])
def test_decoding_word_by_word_agrees_with_the_whole_pass(method):
    """So a cache follows its caption as beams are reordered and captions end. The heads divide unevenly."""
    torch.manual_seed(0)
    module = build(method, transformer=TransformerOptions(1, 2, heads=3, feedforward=11)).double()
    module.captioner.decoder.to_words.bias.data[END] += 1
    reading = module(draw_images(5))
    for decoded in (
        generate(reading, 9, samples=4),
        beam_search(reading, 9, beam=4, n_best=3, length_penalty=1),
    ):
        captions = Captions.pack(decoded.tokens, decoded.lengths)
        whole = -captions.unpack(reading.nll(reading.run(captions))).sum(dim=2)
        assert len(decoded.lengths.unique()) > 1
        assert_close(decoded.log_probabilities, whole.float())


def test_a_transformer_joins_an_ensemble_with_an_lstm():
    readings = [build(method)(draw_images(3)) for method in ("transformer", "updown")]
    assert_close(*(beam_search(Ensemble(each), 8, beam=3) for each in (readings, readings[::-1])))


def test_the_transformers_state_loss_is_zero_only_where_the_student_starts_as_its_teacher_does():
    module, batch = build("transformer-hsg").double(), batch_of()
    module.start_stage("transformation")
    batch = batch._replace(images=module.preprocess(batch.images))
    own = module.captioner(batch.images)
    taught = module.captioner(batch.images, module.teacher(batch.images, batch.captions).state)
    assert len(own.run(batch.captions).hidden) == 3
    (first, later), alike = (
        module.state_losses(batch, each, each.run(batch.captions)) for each in (own, taught)
    )
    assert first.all() and later.count_nonzero() == len(batch.captions.targets)
    assert not any(losses.any() for losses in alike)
