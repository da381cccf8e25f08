"""What a user probably meant."""

import difflib
from collections.abc import Iterable

# Other tools' names for our keys, whole or as their last part.
ELSEWHERE = {
    "lr": "learning_rate",
    "optim": "optimiser",
    "optimizer": "optimiser",
    "wd": "weight_decay",
    "bs": "batch_size",
    "num_epochs": "epochs",
    "scheduler": "schedule",
    "lr_scheduler": "schedule",
    "warmup": "warmup_epochs",
    "warmup_steps": "warmup_epochs",
    "num_workers": "loader.workers",
    "beam_size": "search.beam",
    "beam_width": "search.beam",
    "num_beams": "search.beam",
    "gpus": "trainer.devices",
    "grad_clip": "trainer.gradient_clip_val",
    "hidden_size": "model.hidden",
    "rnn_size": "model.hidden",
    "input_encoding_size": "model.embedding",
    "drop_prob_lm": "model.dropout",
    "standardize": "model.standardise",
    "output_dir": "out",
    "checkpoint_path": "out",
    "data_dir": "data",
    "dataset": "data",
}


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence offering the nearest choices, or nothing."""
    choices, (section, _, name) = list(choices), word.rpartition(".")
    name = ELSEWHERE.get(name, name)
    close = [choice for choice in choices if choice == f"{section}.{name}"]
    misspelt = difflib.get_close_matches(f"{section}.{name}", choices, n=1, cutoff=0.85) if section else []
    close = close or misspelt or [choice for choice in choices if f".{choice}".endswith(f".{name}")]
    close = close or difflib.get_close_matches(word, choices, n=1, cutoff=0.5)
    return f" Did you mean {' or '.join(close)}?" if close else ""
