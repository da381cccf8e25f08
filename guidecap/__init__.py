"""Image captioning with guided decoders: `guidecap.load(run).caption(images)`."""

from guidecap.datasets import prepare
from guidecap.scores import compare, evaluate, score
from guidecap.trained_models import export, load, train

__all__ = ["compare", "evaluate", "export", "load", "prepare", "score", "train"]
