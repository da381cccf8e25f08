"""The settings of what release 0.1.0 stored, in today's keys."""

from typing import Any


def migrated(settings: dict[str, Any]) -> dict[str, Any]:
    """Adds the keys that came later, where their defaults are not what the model was trained with."""
    method = str(settings.get("method"))
    if "ltg.words" in settings and (
        "ltg" in method or ":" in method
    ):  # The MIL controls have no guiding network.
        return settings | {"ltg.start": settings.get("ltg.start", "random")}
    return settings
