"""What surrounds a step: the loader, and all that `guidecap train` adds."""

import json
from itertools import islice, product
from pathlib import Path
from string import ascii_lowercase
from unittest.mock import patch

import numpy as np

from benchmarks import generated
from benchmarks.measuring import median_seconds, now, seconds
from benchmarks.workloads import LEARNING_RATE, Workloads
from datamodules.karpathy import KarpathyDataModule
from datamodules.preparation.pipeline import prepare
from guidecap.config.recipes import resolve
from guidecap.training.experiment import train
from lightning_modules.base import CaptioningModule
from lightning_modules.options import DataShape

LOADER_BATCH = 64


def make_dataset(folder: Path, images: int, shape: DataShape) -> Path:
    """Every word occurs, so the vocabulary is full, and every image has the same caption lengths in all."""
    words = [
        "".join(letters) for letters in islice(product(ascii_lowercase, repeat=3), shape.vocabulary_size - 2)
    ]
    lengths = [8, 9, 10, 12, 15]
    random, said = np.random.default_rng(0), iter(np.resize(words, (images + 10) * sum(lengths)).tolist())
    (features := folder / "features_att").mkdir()
    records = []
    for number in range(images + 10):
        np.save(
            features / f"{number}.npy", random.random((generated.REGIONS, shape.region_width), np.float32)
        )
        sentences = [{"raw": " ".join(islice(said, length))} for length in lengths]
        split = "train" if number < images else "val"
        records.append(
            {"filename": f"{number}.jpg", "cocoid": number, "split": split, "sentences": sentences}
        )
    (folder / "captions.json").write_text(json.dumps({"images": records}))
    prepare(folder / "data", captions=[folder / "captions.json"], features=[features])
    return folder / "data"


def loader_images_per_second(data: Path, rounds: int) -> float:
    """Warm, in one process."""
    loader = KarpathyDataModule(data, batch_size=LOADER_BATCH, min_count=1).train_dataloader()
    epoch = median_seconds({"epoch": lambda: sum(1 for _ in loader)}, rounds)["epoch"]
    return len(loader) * LOADER_BATCH / epoch


def training_overhead(workloads: Workloads, preset: str, data: Path, steps: int) -> dict[str, float]:
    """A real run's steps, in turn with bare steps of a second model on a batch of the same data."""
    loader = KarpathyDataModule(data, batch_size=workloads.images, min_count=1).train_dataloader()
    bare_step = workloads.step(workloads.module(preset, "cross_entropy"), next(iter(loader)))
    bare, moments = [], []

    def between_steps(*_: object) -> None:
        moments.append(now())
        bare.append(seconds(bare_step))

    settings = [
        *workloads.settings,
        *(f"data={data}", f"out={data.parent / preset}", "until=cross_entropy", "captions.min_count=1"),
        *(f"cross_entropy.batch_size={workloads.images}", f"cross_entropy.learning_rate={LEARNING_RATE}"),
        *("trainer.max_epochs=1", f"trainer.limit_train_batches={steps}", "trainer.log_every_n_steps=10"),
        *("wandb.mode=offline", f"trainer.accelerator={workloads.device.type}"),
    ]
    with (
        patch.object(CaptioningModule, "on_train_batch_end", between_steps),
        patch.object(CaptioningModule, "on_train_end", lambda _: moments.append(now())),
    ):
        train(resolve(preset, settings))
    *real, epoch_end = np.diff(moments) - bare
    return {
        "ratio": float(np.sum(real) / np.sum(bare[1:])),
        "step_ms": 1000 * float(np.mean(real)),
        "bare_ms": 1000 * float(np.mean(bare[1:])),
        "epoch_end_seconds": float(epoch_end),
    }
