"""A language model as the decoder, beside the ordinary training step and `generate` of `transformers`.

The baseline has the same adapters, projector and short vocabulary, so none of those counts towards the ratio.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, GenerationConfig

from benchmarks import generated
from benchmarks.workloads import BEAM, Work, Workloads, agree
from datamodules.batch import Images
from datamodules.origin import Origin
from datamodules.pieces import Pieces
from datamodules.vocabulary import END, FIRST_WORD, UNKNOWN
from guidecap.config.recipes import resolve
from lightning_modules.base import CaptioningModule
from lightning_modules.blocks.causal_lm import add_lora
from lightning_modules.decoding.search import Search
from lightning_modules.options import DataShape

PRESET, REGIONS = "language-model", 16
SHAPE = replace(generated.COCO, region_width=768, pooled_width=768)  # SigLIP 2's


class Ordinary(nn.Module):
    """Each caption or beam is a padded sequence that begins with its own copy of the image's prefix."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        decoder, options = module.captioner.decoder, module.hparams["language_model"]
        model: Any = AutoModelForCausalLM.from_pretrained(options["name"], dtype=torch.float32)
        if options["train"] == "lora":
            add_lora(model, options["rank"])
        model.load_state_dict(decoder.model.state_dict())
        whole, ids = options["train"] == "whole", decoder.embed.ids.cpu()
        if options["train"] == "frozen":
            model.requires_grad_(False)
        head = nn.Linear(decoder.width, len(ids)).requires_grad_(whole)
        head.weight.data = model.get_output_embeddings().weight.detach()[ids]
        head.bias.data = torch.zeros(len(ids)).index_fill(0, torch.tensor(UNKNOWN), -1e4)
        embeddings = decoder.embed(torch.arange(len(ids), device=module.device)).detach()
        model.set_input_embeddings(nn.Embedding.from_pretrained(embeddings, freeze=not whole))
        model.set_output_embeddings(head)
        model.config.vocab_size, model.generation_config = len(ids), GenerationConfig()
        self.model, self.projector = model.to(module.device).eval(), decoder.projector
        self.start, self.preprocess = (
            decoder.embed.table.weight[decoder.start_token].detach(),
            module.preprocess,
        )

    def prefix(self, images: Images) -> Tensor:
        regions, first = self.projector(self.preprocess(images))
        return torch.cat([self.start.expand(len(first), 1, -1), regions, first[:, None]], dim=1)

    def cross_entropy(self, images: Images, tokens: Tensor, lengths: Tensor) -> Tensor:
        prefix, tokens = self.prefix(images).repeat_interleave(tokens.size(1), dim=0), tokens.flatten(0, 1)
        inputs = torch.cat([prefix, self.model.get_input_embeddings()(tokens[:, :-1])], dim=1)
        logits = self.model(inputs_embeds=inputs, use_cache=False, logits_to_keep=tokens.size(1)).logits
        inside = torch.arange(tokens.size(1), device=tokens.device) < lengths.view(-1, 1)
        total = nn.functional.cross_entropy(logits[inside].float(), tokens[inside], reduction="sum")
        return total / (lengths > 0).sum()

    @torch.no_grad()
    def generate(self, images: Images, beam: int, max_length: int, lengths: Tensor | None = None) -> Tensor:
        """With `lengths`, each image's caption is held to its own."""

        def held(said: Tensor, scores: Tensor) -> Tensor:
            return scores if lengths is None else generated.hold(scores, lengths[rows // beam], said.size(1))

        prefix = self.prefix(images)
        rows = torch.arange(len(prefix) * beam, device=prefix.device)
        search = {"num_beams": beam, "length_penalty": 0.0} if beam > 1 else {}
        ends = {"eos_token_id": END, "pad_token_id": END, "min_new_tokens": 1, "max_new_tokens": max_length}
        tokens = self.model.generate(inputs_embeds=prefix, logits_processor=[held], **search, **ends)
        ended = (tokens == END).cummax(dim=1).values
        return nn.functional.pad(tokens.masked_fill(ended, END), (0, max_length - tokens.size(1)), value=END)


def with_pieces(shape: DataShape, tokenizer: str) -> DataShape:
    """Its vocabulary is the tokenizer's first pieces."""
    pieces = Pieces.fetch(tokenizer)
    words = pieces.every_piece()[: shape.vocabulary_size - FIRST_WORD]
    origin = Origin("", 1, words, "", None, tokenizer=tokenizer, tokenizer_json=pieces.definition)
    return replace(shape, vocabulary_size=FIRST_WORD + len(words), origin=origin)


def _prepared(work: Workloads) -> tuple[Workloads, CaptioningModule, Ordinary]:
    settings = ["size=small", *work.settings]
    shape = with_pieces(SHAPE, resolve(PRESET, settings).captions.tokenizer)
    work = replace(work, settings=settings, shape=shape, regions=REGIONS)
    module = work.module(PRESET, "cross_entropy")
    return work, module, Ordinary(module)


def cross_entropy(work: Workloads) -> dict[str, Work]:
    work, module, ordinary = _prepared(work)
    tokens = work.batch.captions.unpack(work.batch.captions.targets)

    def loss() -> Tensor:
        return ordinary.cross_entropy(work.batch.images, tokens, work.lengths)

    with torch.no_grad():  # Neither has dropout.
        agree(module.eval().losses(work.batch)["loss"], loss())
    return {"ours": work.step(module), "baseline": work.plain_step(ordinary, loss)}


def beam(work: Workloads) -> dict[str, Work]:
    work, module, ordinary = _prepared(work)
    images, lengths, limit = work.batch.images, work.lengths[:, :1], work.shape.max_length
    module.eval()

    @torch.no_grad()
    def ours() -> Tensor:
        return Search(beam=BEAM)(generated.HeldToLengths(module(images), lengths), limit).tokens[:, 0]

    def theirs() -> Tensor:
        return ordinary.generate(images, BEAM, limit, lengths[:, 0])

    agree(ours(), theirs())
    return {"ours": work.autocast(ours), "baseline": work.autocast(theirs)}
