"""CLIPScore and RefCLIPScore (Hessel et al. 2021): how well a caption fits the picture itself."""

import logging
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from caption_metrics.cache import cache_folder
from caption_metrics.embedding_cache import EmbeddingCache
from caption_metrics.errors import ScoringError
from caption_metrics.metric import Corpus, Metric

if TYPE_CHECKING:
    from PIL.Image import Image

    from caption_metrics.clip_encoder import ClipEncoder, Tokens

log = logging.getLogger(__name__)

OPENAI_VIT_B_32 = "timm/vit_base_patch32_clip_224.openai"
PROMPT = "A photo depicts "
WEIGHT = 2.5
CACHE_FORMAT = 1
PICTURES_IN_A_BATCH, TEXTS_IN_A_BATCH = 64, 512


class ClipScore(Metric):
    labels = {"CLIPScore": "CLIPScore", "RefCLIPScore": "RefCLIPScore"}
    needs_references = False
    needs_pictures = True

    def __init__(self, model: str = OPENAI_VIT_B_32) -> None:
        """`model` is a Hugging Face repository, or a folder, in open_clip's format."""
        folder = Path(model).expanduser()
        self._source = f"local-dir:{folder.absolute()}" if folder.is_dir() else f"hf-hub:{model}"
        self.signature = model
        self.reads_files = folder.is_dir()

    def check(self) -> None:
        if not find_spec("open_clip"):
            raise ScoringError("clipscore needs open_clip. Install it with `pip install 'guidecap[clip]'`.")

    def per_image(self, corpus: Corpus) -> dict[str, list[float]]:
        if not corpus.latin and self.signature == OPENAI_VIT_B_32:
            corpus.notes.append(
                "OpenAI's CLIP understands only English. Name a multilingual model with --metrics "
                "clipscore=MODEL."
            )
        log.info("Computing CLIPScore. On a CPU, a thousand images take a few minutes the first time.")
        clip = self.encoder()
        cache = EmbeddingCache(cache_folder("clipscore") / f"{CACHE_FORMAT}-{clip.digest}")
        pictures = _embed_pictures(clip, map(corpus.picture, corpus.ids), cache)
        # A system's own captions are not kept, or the cache would grow with every system.
        captions = _embed_texts(clip, _tokenize(clip, corpus.raw_captions, "captions", corpus.notes))
        if not all(corpus.raw_references):
            return clip_scores(pictures, captions)
        texts = [text for each in corpus.raw_references for text in each]
        references = _embed_texts(clip, _tokenize(clip, texts, "references", corpus.notes), cache)
        ends = np.cumsum([len(each) for each in corpus.raw_references])
        return clip_scores(pictures, captions, np.split(references, ends[:-1]))

    def encoder(self) -> "ClipEncoder":
        return _load_encoder(self._source)


def clip_scores(
    pictures: np.ndarray, captions: np.ndarray, references: Sequence[np.ndarray] = ()
) -> dict[str, list[float]]:
    """From unit vectors (images, width), and each image's (references, width)."""
    fit = WEIGHT * (pictures * captions).sum(axis=1).clip(min=0)
    if not references:
        return {"CLIPScore": fit.tolist()}
    pairs = zip(captions, references, strict=True)
    nearest = np.array([(truths @ caption).max() for caption, truths in pairs]).clip(min=0)
    harmonic_mean = 2 * fit * nearest / (fit + nearest).clip(min=1e-12)
    return {"CLIPScore": fit.tolist(), "RefCLIPScore": harmonic_mean.tolist()}


@lru_cache(maxsize=1)  # Every system of a comparison uses the same one.
def _load_encoder(source: str) -> "ClipEncoder":
    from caption_metrics.clip_encoder import ClipEncoder  # It imports torch.

    try:
        return ClipEncoder(source)
    except (OSError, RuntimeError, ValueError) as error:
        raise ScoringError(
            f"CLIP cannot be loaded from {source} ({str(error).splitlines()[0]:.200}). Without a "
            f"network, copy {OPENAI_VIT_B_32} from Hugging Face, and give --metrics clipscore=FOLDER."
        ) from error


def _tokenize(clip: "ClipEncoder", texts: Sequence[str], what: str, notes: list[str]) -> list["Tokens"]:
    prompts = [PROMPT + text for text in texts]
    tokens = clip.tokenizer(prompts)
    length = tokens.size(1)
    # A text is cut if its tokens change when there is room for one more.
    if cut := int((clip.tokenizer(prompts, length + 1)[:, :length] != tokens).any(dim=1).sum()):
        notes.append(
            f"{cut:,} of {len(texts):,} {what} were truncated to {length} tokens, which is CLIP's limit."
        )
    return [tuple(row) for row in tokens.tolist()]


def _embed_pictures(clip: "ClipEncoder", pictures: Iterable["Image"], cache: EmbeddingCache) -> np.ndarray:
    items = (
        (xxhash.xxh3_128_hexdigest(each.tobytes(), seed=each.width), partial(clip.preprocess, each))
        for each in (picture.convert("RGB") for picture in pictures)
    )
    return cache.embed(items, clip.encode_pictures, PICTURES_IN_A_BATCH).astype(float)


def _embed_texts(
    clip: "ClipEncoder", texts: list["Tokens"], cache: EmbeddingCache | None = None
) -> np.ndarray:
    distinct = sorted(set(texts))
    if cache:
        items = ((xxhash.xxh3_128_hexdigest(repr(text).encode()), partial(tuple, text)) for text in distinct)
        embeddings = cache.embed(items, clip.encode_texts, TEXTS_IN_A_BATCH)
    else:
        embeddings = clip.encode_texts(distinct)
    by_text = dict(zip(distinct, embeddings, strict=True))
    return np.array([by_text[text] for text in texts], float)
