"""CLIPScore and RefCLIPScore (Hessel et al. 2021): how well a caption fits the picture itself."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from caption_metrics.errors import ScoringError
from caption_metrics.metric import Corpus, Metric

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor

log = logging.getLogger(__name__)

OPENAI_VIT_B_32 = "timm/vit_base_patch32_clip_224.openai"
PROMPT = "A photo depicts "
WEIGHT = 2.5
BATCH_SIZE = 64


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
            corpus.notes.append("OpenAI's CLIP reads English. Name a multilingual one with clipscore=MODEL.")
        log.info("Computing CLIPScore, which takes minutes for a thousand images on a CPU.")
        clip = _load_clip(self._source)
        pictures, captions = clip.pictures(map(corpus.picture, corpus.ids)), clip.texts(corpus.raw_captions)
        corpus.notes.extend(clip.cut_notes(corpus.raw_captions, "captions"))
        if not all(corpus.raw_references):
            return clip_scores(pictures, captions)
        references = [text for texts in corpus.raw_references for text in texts]
        corpus.notes.extend(clip.cut_notes(references, "references"))
        flat = clip.texts(references)
        ends = np.cumsum([len(texts) for texts in corpus.raw_references])
        return clip_scores(pictures, captions, np.split(flat, ends[:-1]))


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


class _Clip:
    """Remembers its vectors, because every system of a comparison has the same pictures and references."""

    def __init__(self, source: str) -> None:
        import open_clip
        import torch

        from caption_metrics.gpu import has_kernels

        self._device = "cuda" if torch.cuda.is_available() and has_kernels(0) else "cpu"
        try:
            model, self._resize = open_clip.create_model_from_pretrained(source, device=self._device)
            self._tokenize = open_clip.get_tokenizer(source)
        except (OSError, RuntimeError, ValueError) as error:
            raise ScoringError(
                f"CLIP cannot be loaded from {source} ({str(error).splitlines()[0]:.200}). Without a "
                f"network, copy {OPENAI_VIT_B_32} from Hugging Face, and give --metrics clipscore=FOLDER."
            ) from error
        self._model = model.requires_grad_(False).eval()
        self._vectors: dict[bytes, np.ndarray] = {}

    def pictures(self, pictures: Iterable["Image"]) -> np.ndarray:
        return self._encode(map(self._resize, pictures), self._model.encode_image)

    def texts(self, texts: Sequence[str]) -> np.ndarray:
        return self._encode(self._tokenize([PROMPT + text for text in texts]), self._model.encode_text)

    def cut_notes(self, texts: Sequence[str], what: str) -> list[str]:
        """A text is cut if its tokens change when there is room for one more."""
        prompts = [PROMPT + text for text in texts]
        tokens = self._tokenize(prompts)
        length = tokens.size(1)
        cut = int((self._tokenize(prompts, length + 1)[:, :length] != tokens).any(dim=1).sum())
        note = f"{cut:,} of {len(texts):,} {what} were cut at {length} tokens, which is all that CLIP reads."
        return [note] if cut else []

    def _encode(self, inputs: Iterable["Tensor"], encoder: Callable[..., Any]) -> np.ndarray:
        import torch

        keys, remaining = [], iter(inputs)
        while batch := list(islice(remaining, BATCH_SIZE)):
            keys += (digests := [hashlib.sha256(each.numpy().tobytes()).digest() for each in batch])
            if new := {
                key: each for key, each in zip(digests, batch, strict=True) if key not in self._vectors
            }:
                vectors = encoder(torch.stack([*new.values()]).to(self._device), normalize=True)
                self._vectors.update(zip(new, vectors.cpu().numpy(), strict=True))
        return np.array([self._vectors[key] for key in keys], float)


_load_clip = lru_cache(maxsize=1)(_Clip)
