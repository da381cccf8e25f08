"""The fixed-shape switch, as `replayed.py` and `self_critical.py` import it."""

from lightning_modules.blocks.backends.choice import _FIXED_SHAPES as FIXED_SHAPES
from lightning_modules.blocks.backends.choice import _switched_on as switched_on

__all__ = ["FIXED_SHAPES", "switched_on"]
