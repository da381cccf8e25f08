"""The activation of a CLIP image tower. timm builds GELU under names whose weights need QuickGELU."""

import logging
from typing import Any

from datamodules.errors import DataError

log = logging.getLogger(__name__)

GELU, QUICK_GELU = "gelu", "quick_gelu"
# open_clip lists these as QuickGELU, and timm has no `quickgelu` name for them.
UNMARKED = ("vit_base_patch16_clip_224.dfn2b", "vit_base_patch32_clip_224.laion400m_e31")


def uses_quick_gelu(options: dict[str, Any], chosen: str | None, begun: dict[str, Any] | None) -> bool:
    """Whether to ask timm for QuickGELU. `begun` is the settings of a dataset that is being carried on."""
    backbone = options["backbone"]
    if chosen not in (None, GELU, QUICK_GELU):
        raise DataError(f"--activation must be {GELU} or {QUICK_GELU}, not {chosen}.")
    architecture, tag = (
        _architecture_and_tag(backbone) if "_clip_" in backbone or ":" in backbone else ("", "")
    )
    built_in = "quickgelu" in architecture
    if not (architecture.startswith("vit_") and "_clip_" in architecture) or (built_in and chosen == GELU):
        if chosen:
            raise DataError(f"--activation {chosen} does not apply to --backbone {backbone}; leave it out.")
        return False
    needing = _names_needing_quick_gelu(architecture)
    needed = built_in or f"{architecture}.{tag}" in needing
    if chosen:
        return chosen == QUICK_GELU
    if begun and begun.get("backbone") == backbone:
        kept = begun.get("activation") == QUICK_GELU
        if needed and not (kept or built_in):
            log.warning(
                "This dataset was started with GELU and keeps it, but %s was trained with QuickGELU. For "
                "correct CLIP features, prepare a new dataset folder and train again.",
                backbone,
            )
        return kept
    if needing and "weights" in options and backbone == architecture:
        raise DataError(
            f"--weights for {backbone} may have been trained with GELU or with QuickGELU. Add the weights' "
            f"tag to the name, as in --backbone {needing[-1]}, or give --activation {GELU} or --activation "
            f"{QUICK_GELU}."
        )
    return needed


def activation_of(description: dict[str, Any]) -> str | None:
    """A description of version 1 has QuickGELU only where its backbone's name says so."""
    return description.get(
        "activation", QUICK_GELU if "_quickgelu_" in description.get("backbone", "") else None
    )


def _names_needing_quick_gelu(architecture: str) -> list[str]:
    import timm

    twins = timm.list_pretrained(architecture.replace("_clip_", "_clip_quickgelu_") + ".*")
    names = [*UNMARKED, *(name.replace("_quickgelu", "") for name in twins)]
    return [name for name in names if name.startswith(f"{architecture}.")]


def _architecture_and_tag(backbone: str) -> tuple[str, str]:
    from datamodules.features.timm_grid import pretrained_config

    config = pretrained_config(backbone)
    return config["architecture"], config.get("tag") or ""
