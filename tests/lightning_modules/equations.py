"""The papers' equations, for one image, one caption and one word at a time.

Nothing here calls the package's models. It only looks their weights up by name, and joins the matrices that
they keep apart into the single ones that the papers write.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import cat

START = END = 0
FIRST_WORD = 2
SCALE, GAIN = 30, 0.025  # of the guiding network, as docs/methods/ltg.md gives them


class Weights:
    def __init__(self, module, prefix=""):
        self.module, self.prefix = module, prefix

    def under(self, name):
        return Weights(self.module, f"{self.prefix}{name}.")

    def __getitem__(self, name):
        return self.module.get_parameter(self.prefix + name)

    def joined(self, *names):
        return cat([self[f"{name}.weight"] for name in names], dim=1)

    def affine(self, name, x):
        return self[f"{name}.weight"] @ x + self[f"{name}.bias"]


@dataclass
class Image:
    regions: list  # a(1) … a(k), with no padding
    pooled: torch.Tensor  # a(0)


def each_image(images):
    parts = images.regions.double(), images.mask, images.pooled.double()
    return [Image(list(regions[mask]), pooled) for regions, mask, pooled in zip(*parts, strict=True)]


def maximum(vectors):
    return torch.stack(list(vectors)).max(dim=0).values


def lstm(transform, bias, inputs, h, c):
    """LTG Eqs. 1 to 3."""
    i, f, o, g = (transform @ cat([*inputs, h]) + bias).chunk(4)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def f_att(w, annotations, h):
    scores = [
        w["weights.score.weight"] @ (w.affine("key", a) + w["query.weight"] @ h).tanh() for a in annotations
    ]
    return sum(alpha * a for alpha, a in zip(cat(scores).softmax(dim=0), annotations, strict=True))


# Learning to Guide Decoding


def mil(module, image):
    """Fang et al. 2015: 1 − Π(1 − p)."""
    w = Weights(module, "attributes.")
    absent = [1 - (w["weight"][0] @ a + w["bias"][0]).sigmoid() for a in image.regions]
    return 1 - torch.stack(absent).prod(dim=0)


def guiding_network(w, annotations, e):
    """A linear layer on b(i) = [a(i); e], then max-pooling. It starts as SCALE × e."""
    start = cat([torch.zeros(len(e), len(annotations[0])), SCALE * torch.eye(len(e))], dim=1)
    matrix = start + GAIN * w.joined("from_regions", "from_attributes")
    return maximum(matrix @ cat([a, e]) + GAIN * w["bias"] for a in annotations)


def discriminative(s, caption):
    """Eq. 6."""
    inside = {word - FIRST_WORD for word in caption} & set(range(len(s)))
    outside = set(range(len(s))) - inside
    return sum((1 - (s[j] - s[i])).clamp(min=0) for j in inside for i in outside) / len(s)


def review(w, image, v, options):
    h = c = w.affine("start", image.pooled)
    thoughts = []
    for step in range(options.steps):
        unit = w.under(f"units.{0 if options.shared else step}")
        z = f_att(unit.under("attention"), image.regions, h)
        if v is None:  # A zero input adds nothing.
            h, c = lstm(unit["lstm.from_step.weight"], unit["lstm.from_step.bias"], [z], h, c)
        else:
            h, c = lstm(
                unit.joined("from_guide", "lstm.from_step"), unit["lstm.from_step.bias"], [v, z], h, c
            )
        thoughts.append(h)
    return thoughts, [(h, c)]


# Decoders. A state is a list with (h, c) for each layer.


def soft_attention_step(w, annotations):
    """LTG Eq. 4."""

    def step(x, state):
        [(h, c)] = state
        z = f_att(w.under("attention"), annotations, h)
        return [lstm(w.joined("from_word", "lstm.from_step"), w["from_word.bias"], [x, z], h, c)]

    return step


def plain_step(w):
    return lambda x, state: [
        lstm(w.joined("from_word", "lstm.from_step"), w["from_word.bias"], [x], *state[0])
    ]


def fc_step(w, image):
    v = w.affine("embed_image.0", image.pooled).relu()
    transform = w.joined("from_word", "from_image", "lstm.from_step")
    return lambda x, state: [lstm(transform, w["from_word.bias"], [x, v], *state[0])]


def updown_step(w, image):
    """Anderson et al. 2018."""
    mean = w.affine("embed_image.0", image.pooled).relu()
    regions = [w.affine("embed_regions.0", v).relu() for v in image.regions]
    first, second = w.joined("from_word", "from_image", "attention_lstm.from_step"), w.under("language_lstm")

    def step(x, state):
        (h1, c1), (h2, c2) = state
        h1, c1 = lstm(first, w["from_word.bias"], [x, mean, h2], h1, c1)
        attended = f_att(w.under("attention"), regions, h1)
        return [(h1, c1), lstm(second["from_step.weight"], second["from_step.bias"], [attended, h1], h2, c2)]

    return step


@dataclass
class Decoder:
    w: Weights
    step: Callable
    first: list
    guidance: torch.Tensor | float  # W·v of LTG Eq. 5
    learned_vectors: list

    def read(self, caption):
        """log p(caption), and the hidden states at t = 0 … T."""
        states, total = [self.first], 0
        for previous, word in zip([START, *caption], caption, strict=False):
            states.append(self.step(self.w["embed.weight"][previous] + self.guidance, states[-1]))
            total = total + self.w.affine("to_words", states[-1][-1][0]).softmax(dim=0)[word].log()
        return total, [cat([h for h, _ in state]) for state in states]


def decoder(method, module, image, review_options=None, name="captioner", first_hidden=None):
    captioner = Weights(module, f"{name}.")
    w, learned, annotations = captioner.under("decoder"), [], image.regions
    zero = torch.zeros(w["to_words.weight"].size(1), dtype=torch.double)

    def guiding_vector(guide, annotations):
        if "ltg" in method:
            learned.append(guiding_network(captioner.under(guide), annotations, mil(module, image)))
            return learned[-1] / SCALE  # Whatever matrix reads it is that much smaller.
        return mil(module, image) if "mil" in method or method == "lstm-a5" else None

    if "review-net" in method:
        v = guiding_vector("review_guide", annotations)
        annotations, first = review(captioner.under("reviewer"), image, v, review_options)
        step = soft_attention_step(w, annotations)
    elif "soft-attention" in method:
        step, first = soft_attention_step(w, annotations), [(captioner.affine("start", image.pooled),) * 2]
    elif method == "lstm-a5":
        step = plain_step(w)
        first = step(w.affine("embed_image", image.pooled), [(zero, zero)])
    elif "updown" in method:
        step, first = updown_step(w, image), [(zero, zero)] * 2
    else:
        step, first = fc_step(w, image), [(zero, zero)]
    if "hsg" in method:
        hidden = state_transformation(module, image) if first_hidden is None else first_hidden
        first = [(h, zero) for h in hidden.chunk(len(first))]
    v = guiding_vector("guide", annotations)
    return Decoder(w, step, first, 0.0 if v is None else captioner["embed_guide.weight"] @ v, learned)


# Hidden State Guidance


def caption_encoder(module, image, captions):
    """Eqs. 1 to 3: each LSTM's final state, max-pooled over the captions."""
    w, finals = Weights(module, "teacher.encoder."), []
    word_lstm = w.joined("from_word", "word_lstm.from_step"), w["from_word.bias"]
    caption_lstm = w.joined("from_gated_word", "caption_lstm.from_step"), w["from_gated_word.bias"]
    for caption in captions:
        h1 = c1 = h2 = c2 = torch.zeros(w["query.weight"].size(1), dtype=torch.double)
        for word in caption:
            embedded = w["embed.weight"][word]
            h1, c1 = lstm(*word_lstm, [embedded], h1, c1)
            scores = [w.affine("query", h1) * (w["key.weight"] @ v) for v in image.regions]
            alpha = torch.stack(scores).softmax(0)
            h2, c2 = lstm(*caption_lstm, [maximum(alpha) * embedded], h2, c2)
        finals.append((h1, h2))
    return maximum(h1 for h1, _ in finals), maximum(h2 for _, h2 in finals)


def teacher(method, module, image, captions):
    h1, h2 = caption_encoder(module, image, captions)
    first = cat([h1, h2]) if "updown" in method else h2
    return decoder(method, module, image, name="teacher.captioner", first_hidden=first)


def state_transformation(module, image):
    w = Weights(module, "captioner.start.network.")
    return w.affine("2", w.affine("0", image.pooled).relu())


def state_losses(student, teacher, caption):
    """L(s,t) for t = 0 … T."""
    pairs = zip(student.read(caption)[1], teacher.read(caption)[1], strict=True)
    return [(ours - theirs).square().sum() for ours, theirs in pairs]


# Objectives


def image_losses(method, module, stage, image, captions, review_options):
    """A stage's loss for each of an image's captions, or its one loss if the stage is about images."""
    if stage == "attributes":
        e, said = mil(module, image), {word - FIRST_WORD for caption in captions for word in caption}
        return [-sum((p if word in said else 1 - p).log() for word, p in enumerate(e))]
    model = decoder(method, module, image, review_options)
    guide = teacher(method, module, image, captions) if "hsg" in method else None
    if stage == "transformation":
        return state_losses(model, guide, [])
    if stage == "teacher":
        model, guide = guide, None
    return [
        -model.read(caption)[0]
        + sum(module.ltg.weight * discriminative(v, caption) for v in model.learned_vectors)  # Eqs. 7 and 8
        + (module.hsg.cross_entropy_weight * sum(state_losses(model, guide, caption)) if guide else 0)
        for caption in captions
    ]


def stage_loss(method, module, stage, images, captions, review_options=None):
    losses = [
        loss
        for image, own in zip(each_image(images), captions, strict=True)
        for loss in image_losses(method, module, stage, image, own, review_options)
    ]
    return sum(losses) / len(losses)


def every_caption(vocabulary_size, max_length):
    """Those that end, and those that are cut off."""
    words = range(1, vocabulary_size)
    ended = [[*said, END] for length in range(max_length) for said in itertools.product(words, repeat=length)]
    return ended + [list(said) for said in itertools.product(words, repeat=max_length)]
