"""CLIPScore for a first system and for the next, beside open_clip called in the ordinary way.

`python -m benchmarks.clipscore --captions FILE --images FOLDER` measures it on real pictures.
"""

import json
import os
import random
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated
from unittest.mock import patch

import numpy as np
import torch
import typer

from caption_metrics.clip_encoder import ClipEncoder
from caption_metrics.clipscore import OPENAI_VIT_B_32, PROMPT, ClipScore, clip_scores
from caption_metrics.metric import Corpus
from datamodules.captions.reading import read_captions
from datamodules.images.pictures import open_image
from guidecap.scenes import draw_scenes

BATCH_SIZE = 64
TOLERANCE = 1e-5
WORDS = ("man", "woman", "dog", "child", "red", "small", "runs", "sits", "on", "in", "the", "grass", "street")
PerImage = dict[str, list[float]]


def ordinary_scores(clip: ClipEncoder, corpus: Corpus) -> PerImage:
    """Encodes every picture and text in batches, with each text padded to the model's full length."""

    @torch.inference_mode()
    def embed(inputs: torch.Tensor, encode: Callable[..., torch.Tensor]) -> np.ndarray:
        batches = [encode(batch.to(clip.device), normalize=True) for batch in inputs.split(BATCH_SIZE)]
        return torch.cat(batches).cpu().double().numpy()

    def texts(captions: Sequence[str]) -> np.ndarray:
        return embed(clip.tokenizer([PROMPT + caption for caption in captions]), clip.model.encode_text)

    pixels = torch.stack([clip.preprocess(corpus.picture(image)) for image in corpus.ids])
    references = texts([text for each in corpus.raw_references for text in each])
    ends = np.cumsum([len(each) for each in corpus.raw_references])
    pictures = embed(pixels, clip.model.encode_image)
    return clip_scores(pictures, texts(corpus.raw_captions), np.split(references, ends[:-1]))


def two_systems(captions: Path, images: Path, count: int) -> tuple[Corpus, Corpus]:
    """A sample of images with their references. Each system's captions are borrowed from other images."""
    drawn = random.Random(0).sample(read_captions([captions]), 3 * count)
    scored, first, second = (drawn[at::3] for at in range(3))
    corpus = Corpus(
        ids=[image.file for image in scored],
        captions=(),
        references=(),
        candidates=(),
        raw_captions=[image.captions[0] for image in first],
        raw_references=[image.captions for image in scored],
        picture=lambda file: open_image(images / file),
    )
    return corpus, replace(corpus, raw_captions=[image.captions[0] for image in second])


def speed_ups(captions: Path, images: Path, count: int, model: str = OPENAI_VIT_B_32) -> dict[str, float]:
    """By CPU time, with the model already loaded. `ratio` is the first system's, from an empty cache."""
    first, second = two_systems(captions, images, count)
    metric, start = ClipScore(model), time.process_time()
    clip = metric.encoder()
    seconds = {"loading": time.process_time() - start}
    ordinary_scores(clip, two_systems(captions, images, 1)[0])  # The first calls are slow on either side.

    def timed(name: str, work: Callable[[], PerImage]) -> np.ndarray:
        start = time.process_time()
        scores = work()
        seconds[name] = time.process_time() - start
        return np.array([*scores.values()])

    differences = []
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, GUIDECAP_CACHE=cache):
        for name, corpus in (("first", first), ("next", second)):
            ours = timed(name, partial(metric.per_image, corpus))
            theirs = timed(f"{name}_baseline", partial(ordinary_scores, clip, corpus))
            differences.append(float(np.abs(ours - theirs).max()))
    if max(differences) > TOLERANCE:
        raise RuntimeError(f"A CLIPScore differs from the baseline's by {max(differences):.1e}.")
    return {
        "ratio": seconds["first_baseline"] / seconds["first"],
        "next_ratio": seconds["next_baseline"] / seconds["next"],
        **{f"{name}_seconds": each for name, each in seconds.items()},
        "largest_difference": max(differences),
    }


def on_generated(folder: Path, count: int = 40, model: str = OPENAI_VIT_B_32) -> dict[str, float]:
    """Needs no dataset. The scenes' own captions repeat, which would flatter us, so words are drawn."""
    draw_scenes(folder, train=count, val=count, test=count)
    draw = random.Random(0)
    lines = [
        f"{picture.name}#{number}\tA {' '.join(draw.choices(WORDS, k=draw.randint(6, 14)))} .\n"
        for picture in sorted((folder / "images").iterdir())
        for number in range(5)
    ]
    (folder / "captions.txt").write_text("".join(lines))
    return speed_ups(folder / "captions.txt", folder / "images", count, model)


def main(
    captions: Annotated[Path, typer.Option(help="A caption file, in any format that `prepare` reads.")],
    images: Annotated[Path, typer.Option(help="The folder of its pictures.")],
    count: Annotated[int, typer.Option(min=1, help="How many images to score.")] = 40,
) -> None:
    torch.set_num_threads(1)
    print(json.dumps(speed_ups(captions, images, count), indent=2))


if __name__ == "__main__":
    typer.run(main)
