"""Builds an extractor from the user's options, or again from a saved description."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from datamodules.features.clip_activation import QUICK_GELU, activation_of, uses_quick_gelu
from datamodules.features.extractor import Extractor
from datamodules.features.pixels import PixelExtractor

# Version 2 adds `activation`, which an older guidecap would overlook. A description without it stays at 1.
DESCRIPTION_VERSIONS = (1, 2)
OPTIONS_OF_KIND = {
    "pixels": {"grid"},
    "timm": {"layer", "grid", "image_size", "weights", "bf16", "activation"},
    "transformers": {"grid", "image_size", "weights", "bf16"},
    "dinov2": {"grid", "image_size", "weights", "bf16"},  # The same, under the name that datasets record.
    "detr": {"regions", "image_size", "weights"},
}


def extractor_options(backbone: str, begun: dict[str, Any] | None = None, **given: Any) -> dict[str, Any]:
    """The part of a description that the user chooses. Loads no weights.

    `begun` is the settings of a dataset that is being carried on, which keeps its activation.
    """
    backbone = short_name(backbone)
    kind = _kind_of(backbone)
    given = {name: value for name, value in given.items() if value is not None}
    for name in sorted(given.keys() - OPTIONS_OF_KIND[kind]):
        raise DataError(f"--{name.replace('_', '-')} does not apply to --backbone {backbone}; leave it out.")
    if "weights" in given:
        if not Path(given["weights"]).exists():
            raise DataError(f"--weights {given['weights']}: no such file or folder.")
        given["weights"] = str(Path(given["weights"]).absolute())
    activation = given.pop("activation", None)
    options = {"version": 1, "kind": kind, "backbone": backbone} | given
    if kind == "timm" and uses_quick_gelu(options, activation, begun):
        options |= {"version": 2, "activation": QUICK_GELU}
    return options


def short_name(backbone: str) -> str:
    return backbone.removeprefix("https://huggingface.co/").removeprefix("timm/")


def _kind_of(backbone: str) -> str:
    if backbone == "pixels":
        return "pixels"
    if "/" not in backbone or ":" in backbone:
        return "timm"
    for kind in ("dinov2", "detr"):
        if kind in backbone.lower():
            return kind
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", backbone):
        return "transformers"
    raise DataError(
        f"--backbone {backbone} is not known. Give a Hugging Face name (google/siglip-base-patch16-224), "
        "a timm name (resnet50.a1_in1k) or pixels. Local weights go in --weights."
    )


def load_extractor(description: dict[str, Any] | None) -> Extractor:
    """Refuses weights other than those described: a model would read their features as noise."""
    if description is None:
        raise DataError(
            "The training features were imported, so there is no extractor to make them for new images. "
            "Import the new images' features with `guidecap prepare --features`, then use `evaluate --data`."
        )
    if (
        description.get("version") not in DESCRIPTION_VERSIONS
        or description.get("kind") not in OPTIONS_OF_KIND
    ):
        raise DataError("These features were made by a newer guidecap. Upgrade guidecap to use them.")
    expected = description.get("weights_checksum")
    if expected and (moved := os.environ.get("GUIDECAP_WEIGHTS")):
        description = description | {"weights": moved}
    if (weights := description.get("weights")) and not Path(weights).exists():
        raise DataError(f"The extractor's weights are not at {weights}. Set GUIDECAP_WEIGHTS to their path.")
    extractor = _build(description)
    if expected and extractor.description["weights_checksum"] != expected:
        raise DataError(
            f"The weights of {weights or description['backbone']} are not those that made the training "
            "features. Set GUIDECAP_WEIGHTS to the path of the original ones."
        )
    return extractor


def _build(description: dict[str, Any]) -> Extractor:
    if description["kind"] == "pixels":
        return PixelExtractor(description)
    if description["kind"] == "timm":
        from datamodules.features.timm_grid import TimmExtractor

        return TimmExtractor(description)
    if not find_spec("transformers"):
        raise DataError(f"{description['backbone']} needs transformers. Install it: pip install transformers")
    from datamodules.features.transformer_models import AutoExtractor, DetrExtractor

    return DetrExtractor(description) if description["kind"] == "detr" else AutoExtractor(description)


def check_trainable(description: dict[str, Any] | None, owner: str) -> None:
    """Refuses features whose extractor cannot become a model's encoder."""
    if description is None or description["kind"] in ("pixels", "detr"):
        source = f"come from {description['backbone']}" if description else "are imported"
        raise DataError(
            f"The features of {owner} {source}, so there is no encoder that could be trained. "
            "Make a dataset with a timm or transformers backbone: "
            "guidecap prepare NEW --captions FILE --images FOLDER --backbone NAME --store-images"
        )


def same_features(a: dict[str, Any] | None, b: dict[str, Any] | None) -> bool:
    """Two sets of imported features count as the same: nothing is known that could tell them apart."""
    return _identity(a) == _identity(b)


def _identity(description: dict[str, Any] | None) -> dict[str, Any] | None:
    if not description:
        return None
    # The checksum, the transform and the activation say all that these do, but for rounding.
    spelling = ("version", "weights", "backbone", "image_size", "bf16")
    kept = {key: value for key, value in description.items() if key not in spelling}
    return kept | {"activation": activation_of(description)}
