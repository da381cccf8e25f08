import json
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from guidecap.errors import ExperimentError
from guidecap.runs.finding import find_runs, is_dataset
from guidecap.runs.folder import RunFolder
from guidecap.runs.provenance import in_words
from guidecap.runs.status import statuses
from guidecap.runs.summary import summarise_run


def info(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="DATA|RUN...",
            help="One dataset, one or more run folders, or a folder of runs such as a study's.",
        ),
    ],
    verify: Annotated[
        bool, typer.Option("--verify", help="Read the whole dataset and check that it is not damaged.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the same information as JSON.")] = False,
) -> None:
    """Show what a dataset holds, or the progress of one or more runs. It writes no files."""
    path, alone = paths[0], len(paths) == 1
    facts: Any
    as_text: Callable[[Any], str]
    if alone and is_dataset(path) and not RunFolder.holds_run(path):
        facts, as_text = _dataset_facts(path, verify), _dataset_text
    elif not (runs := find_runs(paths)):
        problem = (
            f"{path} is neither a dataset nor a run, and holds no runs" if alone else "There are no runs"
        )
        raise ExperimentError(f"{problem}. Name a folder made by `guidecap prepare`, `train` or `study`.")
    elif verify:
        raise ExperimentError("--verify works only on a single dataset, and not on runs. Leave it out.")
    elif alone and RunFolder.holds_run(path):
        facts, as_text = summarise_run(runs[0]), _run_text
    else:
        facts, as_text = [asdict(status) for status in statuses(runs)], _runs_text
    print(json.dumps(facts, indent=2) if as_json else as_text(facts))


def _runs_text(runs: list[dict[str, Any]]) -> str:
    from rich.filesize import decimal
    from tabulate import tabulate

    rows = [
        [
            run["path"],
            run["state"],
            f"until={run['stage']}" if run["until"] and run["state"] == "finished" else run["stage"],
            _share_text(run),
            _best_text(run),
            _left_text(run),
            decimal(run["bytes"]),
        ]
        for run in runs
    ]
    headings = ["Run", "State", "Stage", "Progress", "Best", "Time left", "Size"]
    alignment = ["left"] * 3 + ["right", "left", "right", "right"]
    counts = ", ".join(f"{count} {state}" for state, count in Counter(run["state"] for run in runs).items())
    lines = [tabulate(rows, headings, "plain", disable_numparse=True, colalign=alignment), ""]
    lines += [f"{run['path']}: {run['reason'].splitlines()[0]}" for run in runs if run["reason"]]
    lines.append(f"{counts}; {decimal(sum(run['bytes'] for run in runs))} in all. CIDEr is ×100.")
    if any(_left_text(run).startswith("~") for run in runs):
        lines.append("A time with ~ assumes that the later stages run at the current stage's speed.")
    return "\n".join(lines)


def _share_text(run: dict[str, Any]) -> str:
    return f"{math.floor(100 * run['progress'] + 1e-9)}%"  # Rounding would show 100% too early.


def _best_text(run: dict[str, Any]) -> str:
    if run["best"] is None:
        return ""
    return (
        f"CIDEr {100 * run['best']:.1f}"
        if run["monitor"] == "val/cider"
        else "{monitor} {best:.4f}".format(**run)
    )


def _left_text(run: dict[str, Any]) -> str:
    if run["state"] not in ("running", "stopped") or run["seconds_left"] is None:
        return ""
    return "~" * bool(run["later_stages"]) + str(timedelta(seconds=round(run["seconds_left"])))


def _run_text(facts: dict[str, Any]) -> str:
    lines = [f"{'Stage':<16}{'State':<14}{'Epochs':>7}{'Steps':>9}{'Time':>10}  Best"]
    lines += [f"{name:<16}{_stage_text(stage)}".rstrip() for name, stage in facts["stages"].items()]
    launches, last = facts["launches"], facts["launches"][-1]
    job = last["slurm_job"] and f", SLURM job {last['slurm_job']}"
    changed = len({launch["code"]["digest"] for launch in launches}) > 1
    versions = {"Python": last["python"], **last["libraries"]}
    rows = {
        "Method": f"{facts['method']}, seed {facts['seed']}",
        "Progress": _progress_text(facts),
        "Dataset": f"{facts['data']} ({facts['fingerprint'][:12]})",
        "Run id": facts["id"],
        "Launches": f"{len(launches)}, the last at {last['time']} on {last['host']}{job or ''}",
        "Code": f"guidecap {in_words(last['code'])}{', changed between launches' if changed else ''}",
        "Versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
    }
    return _page(lines, rows)


def _progress_text(facts: dict[str, Any]) -> str:
    if problems := [stage["problem"] for stage in facts["stages"].values() if stage["problem"]]:
        return " ".join(problems)
    left = f", with {_left_text(facts)} left" if _left_text(facts) else ""
    place = f"in {facts['stage']}, at {_share_text(facts)} of the run{left}"
    if facts["state"] == "running":
        return f"running {place}"
    if facts["state"] == "failed":
        return f"failed in {facts['stage']}: {facts['reason']}"
    if facts["state"] == "stopped":
        return f"{'killed' if facts['reason'] else 'stopped'} {place}; `guidecap train RUN` resumes it"
    if stage := facts["stopped_at"]:
        return (
            f"finished as far as until={stage}; `guidecap train RUN until=null` trains the remaining stages"
        )
    return "finished"


def _stage_text(stage: dict[str, Any]) -> str:
    if stage["source"]:
        return f"taken from {stage['source']}"
    epochs = "{epochs}/{planned_epochs}".format(**stage)
    time = "" if stage["seconds"] is None else str(timedelta(seconds=round(stage["seconds"])))
    best = "" if stage["best"] is None else "{monitor} {best:.4f}, epoch {best_epoch}".format(**stage)
    return f"{stage['state']:<14}{epochs:>7}{stage['steps']:>9,}{time:>10}  {best}"


def _dataset_facts(path: Path, verify: bool) -> dict[str, Any]:
    from datamodules.dataset import Dataset
    from datamodules.preparation import summary

    dataset = Dataset(path)
    if verify:
        summary.verify(dataset)
    return summary.summarise(dataset) | {"verified": verify}


def _dataset_text(facts: dict[str, Any]) -> str:
    from rich.filesize import decimal

    from datamodules.preparation.copies import copies_in_words

    lines = [f"{'Split':<8}{'Images':>10}{'Captions':>10}{'UNK rate':>10}"]
    for split, images in facts["images"].items():
        rate = "-" if facts["unk_rate"][split] is None else f"{facts['unk_rate'][split]:.2%}"
        lines.append(f"{split:<8}{images:>10,}{facts['captions'][split]:>10,}{rate:>10}")
    lengths = "mean {mean:.1f} words, median {median}, 99% up to {p99}, longest {max}"
    rows = {
        "Vocabulary": "{size:,} (training words seen {min_count}+ times, plus the end and UNK tokens)".format(
            **facts["vocabulary"]
        ),
        "Caption length": facts["caption_length"] and lengths.format(**facts["caption_length"]),
        "Copies": copies_in_words(facts["copies"]),
        "Extra fields": ", ".join(
            f"{name} (for each {each['per']})" for name, each in facts["fields"].items()
        ),
        "No captions": ", ".join(f"{count:,} {split}" for split, count in facts["uncaptioned"].items()),
        "Features": "up to {max_regions:,} regions × {region_width:,}, global {pooled_width:,}".format(
            **facts
        ),
        "Extractor": _extractor_text(facts["extractor"]),
        "Stored images": facts["picture_bytes"] and f"{decimal(facts['picture_bytes'])}, for an encoder",
        "Image folder": facts["images_folder"],
        "Skipped": facts["skipped"] and f"{facts['skipped']:,}, listed in skipped.txt",
        "Size on disk": decimal(facts["bytes"]),
        "Fingerprint": f"{facts['fingerprint']} (format {facts['format_version']})",
        "Verified": facts["verified"] and "every image's features match their checksum",
    }
    return _page(lines, rows)


def _extractor_text(extractor: dict[str, Any] | None) -> str:
    if extractor is None:
        return "none: the features were imported"
    options = [
        f"{name} {extractor[name]}"
        for name in ("layer", "grid", "regions", "activation", "weights")
        if name in extractor
    ]
    size = "input {height}×{width}" if "width" in extractor["transform"] else "shorter side {shorter}"
    return ", ".join([extractor["backbone"], *options, size.format(**extractor["transform"])])


def _page(table: list[str], rows: dict[str, Any]) -> str:
    return "\n".join([*table, "", *(f"{name:<16}{value}" for name, value in rows.items() if value)])
