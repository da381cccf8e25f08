"""`python -m benchmarks.scale`: prepare, info and train on generated data of COCO's shape, and on a tenth.

Linux only: memory is read from /proc.
"""

import base64
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, product
from pathlib import Path
from string import ascii_lowercase
from typing import Annotated, Any

import numpy as np
import typer

IMAGES, CAPTIONS, HELD_OUT = 123_287, 616_767, 5_000
REGIONS, WIDTH = 36, 16
WORDS, MEAN_LENGTH = 28_000, 10.5
ZIPF_EXPONENT = 1.35  # About 14,500 words are then seen five times, somewhat more than in COCO.
ONE_STEP = ("trainer.limit_train_batches=1", "trainer.limit_val_batches=1", "trainer.max_epochs=1")


def generated_images(images: int, captions: int, held_out: int) -> Iterator[dict[str, Any]]:
    """Karpathy's records with all their fields, because the fields that go unread still cost memory."""
    random = np.random.default_rng(0)
    words = ["".join(letters) for letters in islice(product(ascii_lowercase, repeat=4), WORDS)]
    weights = np.arange(1, WORDS + 1) ** -ZIPF_EXPONENT
    lengths = 7 + random.poisson(MEAN_LENGTH - 7, captions)
    drawn = np.split(random.choice(WORDS, lengths.sum(), p=weights / weights.sum()), lengths.cumsum()[:-1])
    for number, sentence_ids in enumerate(np.array_split(np.arange(captions), images)):
        sentences = []
        for sentence_id in sentence_ids.tolist():
            tokens = [words[word] for word in drawn[sentence_id]]
            raw = " ".join(tokens).capitalize() + "."
            sentences.append({"tokens": tokens, "raw": raw, "imgid": number, "sentid": sentence_id})
        yield {
            "filepath": "train2014",
            "filename": f"COCO_train2014_{number:012}.jpg",
            "imgid": number,
            "cocoid": number,
            "split": "val" if number < held_out else "test" if number < 2 * held_out else "train",
            "sentids": sentence_ids.tolist(),
            "sentences": sentences,
        }


def write_inputs(folder: Path, images: int, captions: int, held_out: int) -> None:
    records = ", ".join(map(json.dumps, generated_images(images, captions, held_out)))
    (folder / "captions.json").write_text(f'{{"images": [{records}]}}')
    random = np.random.default_rng(1)
    boxes = base64.b64encode(np.tile(np.array([0, 0, 320, 240], np.float32), REGIONS).tobytes())
    with (folder / "features.tsv").open("wb") as file:
        for number in random.permutation(images):
            features = base64.b64encode(random.random((REGIONS, WIDTH), np.float32).tobytes())
            file.write(b"%d\t640\t480\t%d\t%s\t%s\n" % (number, REGIONS, boxes, features))


def usage(pid: int) -> tuple[float, int]:
    """CPU seconds and private bytes of a process and its children.

    Memory leaves out mapped files, and counts pages shared by a fork once.
    """
    ticks = private = 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # It may have just ended.
            fields = (process / "stat").read_bytes().rpartition(b")")[2].split()
            if pid in (int(fields[1]), int(process.name)):
                ticks += sum(map(int, fields[11:15]))  # User and system time, also of ended children.
                lines = (process / "smaps_rollup").read_text().splitlines()
                private += sum(1024 * int(line.split()[1]) for line in lines if line.startswith("Pss_Anon"))
    return ticks / os.sysconf("SC_CLK_TCK"), private


def measure(*arguments: object, until: Path | None = None) -> dict[str, float]:
    """Time until the command ends, or until it has made that file. Memory is the whole command's peak."""
    command = [sys.executable, "-m", "guidecap", *map(str, arguments)]
    started, cost, peak, reached = time.monotonic(), {}, 0, False
    with subprocess.Popen(command, stdout=sys.stderr, env=os.environ | {"WANDB_MODE": "offline"}) as process:
        while process.poll() is None:
            time.sleep(0.2)  # A process that ends meanwhile stays in /proc until it is polled.
            cpu_seconds, private = usage(process.pid)
            peak = max(peak, private)
            if not reached:
                cost = {"seconds": time.monotonic() - started, "cpu_seconds": cpu_seconds}
                reached = until is not None and until.exists()
    if process.returncode:
        sys.exit(f"guidecap {arguments[0]} failed.")
    return cost | {"private_gb": peak / 1e9}


def measure_size(folder: Path, fraction: float, train: bool) -> dict[str, dict[str, float]]:
    write_inputs(folder, *(round(count * fraction) for count in (IMAGES, CAPTIONS, HELD_OUT)))
    data, run = folder / "data", folder / "run"
    inputs = ("--captions", folder / "captions.json", "--features", folder / "features.tsv")
    results = {"prepare": measure("prepare", data, *inputs), "verify": measure("info", data, "--verify")}
    if train:  # The first step writes the first row of metrics.csv.
        settings = ("size=tiny", f"data={data}", f"out={run}", *ONE_STEP)
        results["first step"] = measure("train", "fc", *settings, until=run / "metrics.csv")
    return results


def main(
    scratch: Annotated[Path | None, typer.Option(help="Where to put about 2 GB for the while.")] = None,
    train: Annotated[bool, typer.Option(help="Also time `train` as far as its first step.")] = True,
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    results = {}
    for size, fraction in (("tenth", 0.1), ("full", 1.0)):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            results[size] = measure_size(Path(folder), fraction, train)
    if as_json:
        print(json.dumps(results, indent=2))
        return
    print(f"{'':<20}{'Seconds':>10}{'CPU seconds':>14}{'Private GB':>12}")
    for size, steps in results.items():
        for step, cost in steps.items():
            figures = "{seconds:>10.1f}{cpu_seconds:>14.1f}{private_gb:>12.2f}".format(**cost)
            print(f"{size:<7}{step:<13}{figures}")


if __name__ == "__main__":
    typer.run(main)
