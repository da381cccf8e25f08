"""Methods such as a user writes, with frozen, pretrained and added parts."""

from pathlib import Path
from string import ascii_lowercase

import torch
from torch import nn
from transformers import AutoModel, BertConfig, BertModel, BertTokenizer

from lightning_modules.base import CaptioningModule, Stage, Term
from lightning_modules.fc import Fc, fc
from lightning_modules.hsg import HiddenStateGuidance

WIDTH = 8


def save_encoder(folder, seed=0, pooler=True):
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "max_position_embeddings": 64}
    config = BertConfig(vocab_size=200, num_hidden_layers=2, num_attention_heads=2, **sizes)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        BertModel(config, add_pooling_layer=pooler).save_pretrained(folder)
    return str(folder)


def save_tokenizer(folder):
    """One that spells every word."""
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *ascii_lowercase]
    Path(folder, "vocab.txt").write_text("\n".join([*pieces, *(f"##{each}" for each in ascii_lowercase)]))
    BertTokenizer.from_pretrained(folder, model_max_length=64).save_pretrained(folder)


class Headed(Fc):
    """A frozen encoder gives the targets of a head, which only cross-entropy uses."""

    def __init__(self, shape, model, encoder="", freeze=True):
        super().__init__(shape, model)
        self.encoder = AutoModel.from_pretrained(encoder).requires_grad_(not freeze)
        self.head = nn.Linear(model.hidden, WIDTH)

    def trace_terms(self, batch, reading, trace):
        target = self.encoder(trace.captions.targets[:, None]).last_hidden_state[:, 0]
        distance = (self.head(trace.hidden[-1]) - target).square().sum(dim=1)
        return {"distance": Term(trace.captions.masked(distance).sum() / batch.caption_count)}


class Inside(HiddenStateGuidance):
    """The pretrained part is in the decoder, tied to one of its layers, and its last block learns slowly."""

    def __init__(self, shape, model, hsg, encoder=""):
        captioner = fc(shape, model)
        bert = captioner.decoder.bert = AutoModel.from_pretrained(encoder).requires_grad_(False)
        captioner.decoder.tied = bert.embeddings.word_embeddings
        bert.encoder.layer[-1].requires_grad_(True)
        super().__init__(shape, captioner, model=model, hsg=hsg)

    def cross_entropy_stage(self):
        return Stage(self.cross_entropy_terms, trains={"captioner": 1, "captioner.decoder.bert": 0.1})

    def trace_terms(self, batch, reading, trace):
        states = self.captioner.decoder.bert(trace.captions.targets[:, None]).last_hidden_state
        return {"size": Term(states[..., 0].square().mean())}


class Probed(CaptioningModule):
    """A stage of its own after cross-entropy, with no `probe_terms`."""

    stages = ("cross_entropy", "probe")

    def __init__(self, shape, model, trains="probe"):
        super().__init__(shape, fc(shape, model), model=model)
        self.probe, self.trains = nn.Linear(shape.pooled_width, 1), trains

    def probe_stage(self):
        return Stage(self.length_error, trains=self.trains)

    def length_error(self, batch):
        error = self.probe(batch.images.pooled)[:, 0] - batch.captions.lengths.amax(dim=1)
        return {"error": Term(error.square().sum() / batch.image_count)}
