"""Where the presets and studies of `experiments/` lie."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the folder inside the package, where it cannot hide a user's own `experiments`.
EXPERIMENTS = (
    _PACKAGE / "experiments" if (_PACKAGE / "experiments").is_dir() else _PACKAGE.parent / "experiments"
)
PRESETS, STUDIES = EXPERIMENTS / "presets", EXPERIMENTS / "studies"


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))
