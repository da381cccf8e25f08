"""Time, memory and the machine's peak."""

import json
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import torch

SHORTEST_SAMPLE_SECONDS = 0.2


def now() -> float:
    """Once a GPU has done all that it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(work: Callable[[], object]) -> float:
    start = now()
    work()
    return now() - start


def median_seconds(works: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The works take turns, so that a machine that slows down slows all of them."""
    for work in works.values():
        work()  # Makes the optimiser's state, and compiles.
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            sample: list[float] = []
            while sum(sample) < SHORTEST_SAMPLE_SECONDS:
                sample.append(seconds(work))
            times[name].append(statistics.median(sample))
    return {name: statistics.median(values) for name, values in times.items()}


def peak_bytes(work: Callable[[], object], device: torch.device) -> int:
    """The most tensor memory that `work` holds at once, beyond what there was before it."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        work()
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(f"{folder}/trace.json")
        events = json.loads(Path(folder, "trace.json").read_bytes())["traceEvents"]
    changes = [event["args"] for event in events if event.get("name") == "[memory]"]
    before = changes[0]["Total Allocated"] - changes[0]["Bytes"]
    return max(change["Total Allocated"] for change in changes) - before


def gemm_peak_gflops(device: torch.device) -> float:
    """The best of several square products, in the precision and with the libraries that the steps use."""
    size, dtype = (8192, torch.bfloat16) if device.type == "cuda" else (2048, torch.float32)
    left, right, out = torch.rand(3, size, size, device=device, dtype=dtype)
    products = [lambda: torch.mm(left, right, out=out)]
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        products.append(partial(torch.nn.functional.linear, left.to_mkldnn(), right))
    return 2 * size**3 / min(seconds(product) for product in products * 8) / 1e9
