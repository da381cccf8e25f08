"""The settings of what release 0.1.0 stored, in today's keys."""

from typing import Any


def migrated(settings: dict[str, Any]) -> dict[str, Any]:
    """Adds the keys that came later, where their defaults are not what the model was trained with."""
    earlier, method = {"captions.tokenizer": "letters"}, str(settings.get("method"))
    if "ltg.words" in settings and ("ltg" in method or ":" in method):  # The MIL controls never read it.
        earlier["ltg.start"] = "random"
    return settings | {key: value for key, value in earlier.items() if key not in settings}
