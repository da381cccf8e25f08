import json
from pathlib import Path
from typing import Annotated, Any

import typer


def info(
    path: Annotated[Path, typer.Argument(help="A dataset folder.")],
    verify: Annotated[bool, typer.Option("--verify", help="Read all of a dataset, to find damage.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Write only JSON to standard output.")] = False,
) -> None:
    """Show what a dataset holds."""
    facts = _dataset_facts(path, verify)
    print(json.dumps(facts, indent=2) if as_json else _dataset_text(facts))


def _dataset_facts(path: Path, verify: bool) -> dict[str, Any]:
    from datamodules import summary
    from datamodules.dataset import Dataset

    dataset = Dataset(path)
    if verify:
        summary.verify(dataset)
    return summary.summarise(dataset) | {"verified": verify}


def _dataset_text(facts: dict[str, Any]) -> str:
    from rich.filesize import decimal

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
    return "\n".join([*lines, "", *(f"{name:<16}{value}" for name, value in rows.items() if value)])


def _extractor_text(extractor: dict[str, Any] | None) -> str:
    if extractor is None:
        return "none: the features were imported"
    options = [
        f"{name} {extractor[name]}" for name in ("layer", "grid", "regions", "weights") if name in extractor
    ]
    size = "input {height}×{width}" if "width" in extractor["transform"] else "shorter side {shorter}"
    return ", ".join([extractor["backbone"], *options, size.format(**extractor["transform"])])
