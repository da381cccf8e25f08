"""The text half of a CLIP or SigLIP model, whose image half made a dataset's global vectors."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
import xxhash
from torch import Tensor
from torch.nn.functional import normalize

from datamodules.errors import DataError
from datamodules.io.progress import Progress
from lightning_modules.guides.cache import cached
from lightning_modules.guides.training_set import TrainingSet

log = logging.getLogger(__name__)

TEXTS_IN_A_BATCH, TEXTS_IN_A_FILE = 64, 1024  # A killed launch loses at most one file's work.
IMAGES_TO_CHECK, LEAST_AGREEMENT = 128, 0.7


class Towers(NamedTuple):
    encode_text: Callable[[list[str]], Tensor]
    image_projection: Tensor  # (the image tower's width, embedding width)


class TextTower:
    """Embeds text in the space of the training images. The model is loaded only if the cache lacks something.

    Args:
        train: Its backbone gives the tower, unless `name` does.
        name: A model of `transformers` or its folder, or a CLIP by its name in timm.
    """

    def __init__(self, train: TrainingSet, name: str | None = None) -> None:
        own, self._device = train.extractor or {}, train.device
        self.name = (
            name or (own.get("weights") if own.get("kind") == "transformers" else None) or own.get("backbone")
        )
        if not name and not any(kind in own.get("backbone", "").lower() for kind in ("clip", "siglip")):
            raise DataError(
                f"These features come from {own.get('backbone', 'imported files')}, which has no text tower. "
                "Use guides=[neighbours], which needs none. If their global vectors are a CLIP's or "
                "SigLIP's, name that model: 'guides=[words: {text_tower: NAME}, neighbours]'."
            )
        folder = Path(str(self.name)).expanduser()
        files = sorted(folder.glob("*.safetensors")) + sorted(folder.glob("*.bin"))
        self._identity = [xxhash.xxh3_64_hexdigest(file.read_bytes()) for file in files] or self.name
        self.image_projection = self._projection_from(train.pooled.size(1))
        if name or "weights" in own:
            self._check_agreement(train)

    def embed(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors, (texts, embedding width), in half precision."""
        embeddings = torch.empty(len(texts), self.image_projection.size(1), dtype=torch.half)
        with Progress(f"Reading text with {self.name}", len(texts)) as progress:
            for start in range(0, len(texts), TEXTS_IN_A_FILE):
                part = list(texts[start : start + TEXTS_IN_A_FILE])
                found = cached(partial(self._encode, part), "text", self._identity, part)
                embeddings[start : start + len(part)] = found["embeddings"]
                progress.advance(len(part))
        return embeddings

    @torch.no_grad()
    def _encode(self, texts: list[str]) -> dict[str, Tensor]:
        batches = (
            texts[start : start + TEXTS_IN_A_BATCH] for start in range(0, len(texts), TEXTS_IN_A_BATCH)
        )
        return {
            "embeddings": torch.cat([normalize(self._towers.encode_text(each)) for each in batches]).half()
        }

    def _projection_from(self, width: int) -> Tensor:
        """Stored vectors may be from before the image tower's last layer or after it."""
        found = cached(lambda: {"matrix": self._towers.image_projection}, "projection", self._identity)
        if width not in (sizes := found["matrix"].shape):
            raise DataError(f"The images' global vectors are {width} wide, and {self.name}'s are {sizes[1]}.")
        return found["matrix"] if width == sizes[0] else torch.eye(width)

    def _check_agreement(self, train: TrainingSet) -> None:
        """Another model's vectors may have the right width, and would give scores that mean nothing."""
        chosen = torch.linspace(0, len(train) - 1, min(len(train), IMAGES_TO_CHECK)).long()
        images = normalize(train.pooled[chosen].float() @ self.image_projection)
        texts = self.embed([train.captions[each][0] for each in chosen]).float()
        similarity = (images - images.mean(dim=0)) @ (texts - texts.mean(dim=0)).T
        own = similarity.diagonal()[:, None]
        wins, losses = (own > similarity).sum(), (own < similarity).sum()
        if (agreement := wins / (wins + losses)) < LEAST_AGREEMENT:
            raise DataError(
                f"{self.name} did not make these images' global vectors, or cannot read their captions: it "
                f"prefers an image's own caption to another's {agreement:.0%} of the time, and chance is 50%."
            )

    @cached_property
    def _towers(self) -> Towers:
        name = str(self.name).removeprefix("timm/")
        library, extra, load = (
            ("transformers", "transformers", _from_transformers)
            if "/" in name or Path(name).is_dir()
            else ("open_clip", "clip", _from_open_clip)
        )
        if not find_spec(library):
            raise DataError(f"{name}'s text tower needs {library}: pip install 'guidecap[{extra}]'")
        try:
            with torch.random.fork_rng(devices=[]):  # A run must not depend on what the cache held.
                return load(name, self._device)
        except (OSError, RuntimeError, ValueError, AttributeError) as error:
            raise DataError(
                f"The text tower of {name} cannot be loaded ({' '.join(str(error).split()):.200}). Name a "
                "CLIP or SigLIP model or its folder: 'guides=[words: {text_tower: NAME}, neighbours]'."
            ) from error


def _from_transformers(name: str, device: torch.device) -> Towers:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    source = str(Path(name).expanduser())
    model: Any = transformers.AutoModel.from_pretrained(source, trust_remote_code=False).float().eval()
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    text, length = model.text_model.to(device), model.config.text_config.max_position_embeddings
    is_clip = hasattr(model, "visual_projection")
    head = model.text_projection.to(device) if is_clip else torch.nn.Identity()

    def encode(texts: list[str]) -> Tensor:
        # SigLIP was trained on lower-case text that is padded to its full length, and reads the padding.
        padding = "longest" if is_clip else "max_length"
        lower = [each.lower() for each in texts]
        tokens = tokenizer(lower, padding=padding, truncation=True, max_length=length, return_tensors="pt")
        return head(text(input_ids=tokens["input_ids"].to(device)).pooler_output)

    width = model.config.vision_config.hidden_size
    return Towers(encode, model.visual_projection.weight.detach().T if is_clip else torch.eye(width))


def _from_open_clip(name: str, device: torch.device) -> Towers:
    import open_clip

    source = f"hf-hub:timm/{name.replace('_quickgelu', '')}"
    model = open_clip.create_model_from_pretrained(source, device=device, return_transform=False).eval()
    tokenize = open_clip.get_tokenizer(source)
    return Towers(lambda texts: model.encode_text(tokenize(texts).to(device)), model.visual.proj.detach())
