"""What surrounds a step: the loader, and all that `guidecap train` adds."""

import json
import statistics
from collections.abc import Sequence
from itertools import islice, product
from pathlib import Path
from string import ascii_lowercase

import numpy as np

from benchmarks import generated
from benchmarks.measuring import median_seconds
from benchmarks.workloads import LEARNING_RATE, Workloads
from datamodules.karpathy import KarpathyDataModule
from datamodules.preparation import prepare
from experiments.metrics_file import read_metrics
from experiments.recipes import resolve
from experiments.training import train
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
    seconds = median_seconds({"epoch": lambda: sum(1 for _ in loader)}, rounds)["epoch"]
    return len(loader) * LOADER_BATCH / seconds


def training_overhead(workloads: Workloads, preset: str, data: Path, steps: int) -> dict[str, float]:
    """A real run's steps, by its own metrics, beside bare steps on a batch of the same data."""
    settings: Sequence[str] = [
        *workloads.settings,
        *(f"data={data}", f"out={data.parent / preset}", "until=cross_entropy", "captions.min_count=1"),
        *(f"cross_entropy.batch_size={workloads.images}", f"cross_entropy.learning_rate={LEARNING_RATE}"),
        *("trainer.max_epochs=1", f"trainer.limit_train_batches={steps}", "wandb.mode=offline"),
        *(f"trainer.log_every_n_steps={steps // 4}", f"trainer.accelerator={workloads.device.type}"),
    ]
    run = train(resolve(preset, settings))
    rates = [row["train/images_per_second"] for row in read_metrics(run.metrics) if "train/loss" in row]
    summary = run.summary("cross_entropy")
    assert summary
    loader = KarpathyDataModule(data, batch_size=workloads.images, min_count=1).train_dataloader()
    step = workloads.step(workloads.module(preset, "cross_entropy"), next(iter(loader)))
    bare, real = (
        median_seconds({"bare": step}, steps // 2)["bare"],
        workloads.images / statistics.median(rates),
    )
    return {
        "step_ms": 1000 * real,
        "bare_ms": 1000 * bare,
        "ratio": real / bare,
        "rest_of_epoch_seconds": summary.seconds
        - sum(steps // 4 * workloads.images / rate for rate in rates),
    }
