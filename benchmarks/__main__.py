"""`python -m benchmarks`: our training and decoding beside the ordinary way, in turn in one process."""

import json
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from benchmarks import pipeline, start_up
from benchmarks.launches import count_launches
from benchmarks.measuring import gemm_peak_gflops, median_seconds, peak_bytes
from benchmarks.workloads import Work, Workloads

UPDOWN_GFLOP_PER_IMAGE = 12.2
DATASET_IMAGES, EPOCH_STEPS = 1280, 20
Figures = dict[str, float]


def compare(make: Callable[[], dict[str, Work]], device: torch.device, rounds: int, per: int = 1) -> Figures:
    works = make()
    seconds = median_seconds(works, rounds)
    figures = {f"{name}_ms": 1000 * value / per for name, value in seconds.items()}
    figures |= {f"{name}_peak_mb": peak_bytes(work, device) / 1e6 for name, work in works.items()}
    if "baseline" in seconds:
        return {"ratio": seconds["baseline"] / seconds["ours"]} | figures
    return {"ratio": seconds["ours"] / seconds["control"]} | figures


def measurements(work: Workloads, rounds: int, folder: Path) -> Iterator[tuple[str, Callable[[], Figures]]]:
    timed = partial(compare, device=work.device, rounds=rounds)
    data = cache(
        lambda: pipeline.make_dataset(folder, max(DATASET_IMAGES, EPOCH_STEPS * work.images), work.shape)
    )
    yield "updown_xe", lambda: timed(lambda: work.cross_entropy("updown"))
    yield "fc_xe", lambda: timed(lambda: work.cross_entropy("fc"))
    yield "updown_scst", lambda: timed(lambda: work.self_critical("updown"))
    yield "updown_beam5", lambda: timed(lambda: work.beam("updown"), per=work.images)
    yield "transformer_xe", lambda: timed(lambda: work.cross_entropy("transformer"))
    yield "transformer_beam5", lambda: timed(lambda: work.beam("transformer"), per=work.images)
    language_model = partial(import_module, "benchmarks.language_model")  # It needs peft, and downloads.
    yield "language_model_xe", lambda: timed(lambda: language_model().cross_entropy(work))
    yield "language_model_beam5", lambda: timed(lambda: language_model().beam(work), per=work.images)
    yield "cider_reward", lambda: timed(work.reward)
    for preset, control, stage in (
        ("ltg-soft-attention", "soft-attention", "cross_entropy"),
        ("ltg-review-net", "review-net", "cross_entropy"),
        ("ltg-plus", "transformer", "cross_entropy"),
        ("ltg-plus", "transformer", "self_critical"),
        ("fc-hsg", "fc", "cross_entropy"),
        ("fc-hsg", "fc", "self_critical"),
        ("updown-hsg", "updown", "cross_entropy"),
        ("updown-hsg", "updown", "self_critical"),
    ):
        name = f"{preset.replace('-', '_')}_{'xe' if stage == 'cross_entropy' else 'scst'}_cost"
        yield name, partial(timed, partial(work.beside_control, preset, control, stage))
    yield "loader_images_per_second", lambda: {"ratio": pipeline.loader_images_per_second(data(), rounds)}
    yield "refusal_seconds", lambda: {"ratio": start_up.refusal_seconds(rounds)}
    yield "caption_cost", lambda: start_up.caption_cost(folder / "scenes", rounds)
    if work.device.type == "cpu":  # It is measured in CPU time, and downloads CLIP.
        yield "clipscore", lambda: import_module("benchmarks.clipscore").on_generated(folder / "clip")
    yield "fc_train_cost", lambda: pipeline.training_overhead(work, "fc", data(), EPOCH_STEPS)
    yield "updown_train_cost", lambda: pipeline.training_overhead(work, "updown", data(), EPOCH_STEPS)


def main(
    settings: Annotated[list[str] | None, typer.Argument(help="Config keys, such as compile=true.")] = None,
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
    images: Annotated[int, typer.Option(min=1, help="Images in a batch, each with five captions.")] = 10,
    rounds: Annotated[int, typer.Option(min=1)] = 5,
    threads: Annotated[int, typer.Option(min=1)] = 1,
    only: Annotated[list[str] | None, typer.Option(help="Run only these keys.")] = None,
    launches: Annotated[bool, typer.Option("--launches", help="Count a GPU's kernels. Needs none.")] = False,
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    if launches:
        counts = count_launches(images)
        lines = (f"{name:<36}{count:>6,}" for name, count in counts.items())
        print(json.dumps(counts, indent=2) if as_json else "\n".join(lines))
        return
    work = Workloads(torch.device(device), images, settings or [])
    peak = gemm_peak_gflops(work.device)
    hardware = (
        torch.cuda.get_device_name() if device == "cuda" else f"{platform.machine()}, {threads} thread(s)"
    )
    results: dict[str, Any] = {"hardware": hardware, "torch": torch.__version__, "gemm_peak_gflops": peak}
    details = {}
    with tempfile.TemporaryDirectory() as folder:
        chosen = dict(measurements(work, rounds, Path(folder)))
        if unknown := set(only or ()) - set(chosen):
            raise typer.BadParameter(f"There is no {', '.join(unknown)}. The keys are {', '.join(chosen)}.")
        for name in only or chosen:
            print(f"Measuring {name}", file=sys.stderr)
            details[name] = chosen[name]()
            results[name] = details[name].pop("ratio")
    if "updown_xe" in details:
        gflops = UPDOWN_GFLOP_PER_IMAGE * images / details["updown_xe"]["ours_ms"] * 1000
        results["updown_xe_of_gemm_peak"] = gflops / peak
    if as_json:
        print(json.dumps(results | {"details": details}, indent=2))
        return
    for name, value in results.items():
        figures = "  ".join(f"{key} {figure:,.1f}" for key, figure in details.get(name, {}).items())
        print(f"{name:<28}{value if isinstance(value, str) else f'{value:>9,.2f}'}  {figures}")


if __name__ == "__main__":
    typer.run(main)
