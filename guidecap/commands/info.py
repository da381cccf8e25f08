import json
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from datamodules.store.manifest import FEATURES, MANIFEST
from guidecap.errors import ExperimentError
from guidecap.runs.folder import RunFolder
from guidecap.runs.provenance import in_words
from guidecap.runs.summary import summarise_run


def info(
    path: Annotated[Path, typer.Argument(metavar="DATA|RUN", help="A dataset folder or a run folder.")],
    verify: Annotated[bool, typer.Option("--verify", help="Read all of a dataset, to find damage.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Write only JSON to standard output.")] = False,
) -> None:
    """Show what a dataset holds, or how far a run has come."""
    if RunFolder.holds_run(path):
        if verify:
            raise ExperimentError(f"--verify is for datasets, and {path} is a run. Leave it out.")
        facts, as_text = summarise_run(RunFolder(path)), _run_text
    elif (path / FEATURES).is_dir() or (path / MANIFEST).exists():
        facts, as_text = _dataset_facts(path, verify), _dataset_text
    else:
        problem = "is neither a dataset nor a run" if path.exists() else "does not exist"
        raise ExperimentError(f"{path} {problem}. Name a folder made by `guidecap prepare` or `train`.")
    print(json.dumps(facts, indent=2) if as_json else as_text(facts))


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
    if stage := facts["stopped_at"]:
        return f"finished as far as until={stage}; `guidecap train RUN until=null` goes on"
    return (
        "finished" if facts["finished"] else "unfinished; if it has stopped, `guidecap train RUN` resumes it"
    )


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
        "Vocabulary": "{size:,} (training words seen {min_count} times or more, the end and UNK)".format(
            **facts["vocabulary"]
        ),
        "Caption length": facts["caption_length"] and lengths.format(**facts["caption_length"]),
        "Copies": copies_in_words(facts["copies"]),
        "Features": "up to {max_regions:,} regions × {region_width:,}, global {pooled_width:,}".format(
            **facts
        ),
        "Extractor": _extractor_text(facts["extractor"]),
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
