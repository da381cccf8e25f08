"""Image captioning with guided decoders: `guidecap.load(run).caption(images)`."""

# ruff: noqa: E402
from guidecap.hidden_packages import check_packages

check_packages()  # Before the imports that a hidden package would break.

from guidecap.datasets import prepare
from guidecap.scores import compare, evaluate, score
from guidecap.trained_models import export, load, train

__all__ = ["compare", "evaluate", "export", "load", "prepare", "score", "train"]
