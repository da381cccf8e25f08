"""Costly tensors that are computed once and shared between runs, ranks and jobs."""

import json
from collections.abc import Callable
from typing import Any

import torch
import xxhash
from filelock import FileLock
from safetensors.torch import load_file, save
from torch import Tensor

from caption_metrics.cache import cache_folder
from datamodules.io.atomic import atomic_file

FORMAT_VERSION = 1


def cached(compute: Callable[[], dict[str, Tensor]], name: str, *inputs: Any) -> dict[str, Tensor]:
    """`inputs` are all that the result depends on: tensors, and whatever JSON can hold."""
    digest = xxhash.xxh3_128_hexdigest(json.dumps([FORMAT_VERSION, *inputs], default=_digest).encode())
    path = cache_folder("guides") / f"{name}-{digest}.safetensors"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):  # The other ranks wait for the first one's result.
            if not path.exists():
                tensors = {key: each.cpu().contiguous() for key, each in compute().items()}
                with atomic_file(path) as file:
                    file.write(save(tensors))
    return load_file(path)


def _digest(tensor: Tensor) -> list[Any]:
    values = tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy()
    return [*tensor.shape, xxhash.xxh3_128_hexdigest(values.data)]
