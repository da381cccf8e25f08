"""A model of open_clip's, which turns pictures and tokens into unit vectors."""

import json
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np
import open_clip
import torch
import xxhash
from torch import Tensor
from torch.nn.functional import normalize

from caption_metrics.gpu import has_kernels

TEXTS_IN_A_PASS = 32  # More would share more prefixes, but attention's cost grows with their square.

Tokens = tuple[int, ...]


class ClipEncoder:
    def __init__(self, source: str) -> None:
        """`source` is open_clip's `hf-hub:NAME` or `local-dir:FOLDER`."""
        self.device = "cuda" if torch.cuda.is_available() and has_kernels(0) else "cpu"
        model, self.preprocess = open_clip.create_model_from_pretrained(source)
        self.tokenizer = open_clip.get_tokenizer(source)
        self.digest = _digest(model, open_clip.get_model_config(source), self.device)
        self.model = model.requires_grad_(False).eval().to(self.device)

    @torch.inference_mode()
    def encode_pictures(self, pixels: list[Tensor]) -> np.ndarray:
        return self.model.encode_image(torch.stack(pixels).to(self.device), normalize=True).cpu().numpy()

    @torch.inference_mode()
    def encode_texts(self, texts: Sequence[Tokens]) -> np.ndarray:
        """From the tokenizer's padded rows. It is fastest if they are sorted."""
        model = self.model
        # Other text towers, such as SigLIP's, read their padding too.
        causal = type(model) is open_clip.CLIP and model.attn_mask is not None
        encode = self._encode_packed if causal and model.text_pool_type == "argmax" else self._encode_padded
        passes = (texts[at : at + TEXTS_IN_A_PASS] for at in range(0, len(texts), TEXTS_IN_A_PASS))
        return normalize(torch.cat([encode(each) for each in passes]), dim=-1).cpu().numpy()

    def _encode_padded(self, texts: Sequence[Tokens]) -> Tensor:
        return self.model.encode_text(torch.tensor(texts, device=self.device))

    def _encode_packed(self, texts: Sequence[Tokens]) -> Tensor:
        """As `encode_text`, with all the texts in one sequence that has a position for each distinct prefix.

        A causal model's state at a token depends only on the prefix that ends there. So nothing after the end
        token is computed, and a shared opening such as "A photo depicts a man" is computed once.
        """
        prefixes: dict[Tokens, int] = {}
        paths = []
        for text in texts:
            length = text.index(max(text)) + 1  # The end token has the highest id.
            paths.append([prefixes.setdefault(text[: at + 1], len(prefixes)) for at in range(length)])
        mask = np.full((len(prefixes), len(prefixes)), -np.inf, np.float32)
        for path in paths:
            queries, keys = np.tril_indices(len(path))
            mask[np.take(path, queries), np.take(path, keys)] = 0
        tokens, positions = torch.tensor(
            [(each[-1], len(each) - 1) for each in prefixes], device=self.device
        ).T

        model = self.model
        x = model.token_embedding(tokens) + model.positional_embedding[positions]  # (prefixes, width)
        x = model.transformer(x[None], attn_mask=torch.from_numpy(mask).to(self.device))[0]
        x = model.ln_final(x[[path[-1] for path in paths]])  # (texts, width)
        if (projection := model.text_projection) is None:
            return x
        return projection(x) if isinstance(projection, torch.nn.Linear) else x @ projection


def _digest(model: torch.nn.Module, config: object, device: str) -> str:
    """Of all that decides an embedding, including how Pillow resizes and how the device rounds."""
    libraries = [version(name) for name in ("open_clip_torch", "pillow")]
    settings = [config, open_clip.get_model_preprocess_cfg(model), libraries, device]
    digest = xxhash.xxh3_128(json.dumps(settings, sort_keys=True, default=str).encode())
    for weights in model.state_dict().values():
        digest.update(weights.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
