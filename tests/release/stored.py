"""Reading what a run stored, and comparing it with what a release did."""

import csv
from pathlib import Path

import pytest


def rows(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def logged(run, name, stage=None):
    chosen = [row for row in rows(f"{run}/metrics.csv") if stage in (None, row["stage"])]
    return [float(row[name]) for row in chosen if row.get(name)]


def checkpoints(run):
    return {path.relative_to(run): path.read_bytes() for path in Path(run).rglob("*.ckpt")}


def assert_still_says(now, then, place="the output"):
    """Keys may have been added."""
    if isinstance(then, dict):
        for key in then.keys() - {"version"}:
            assert key in now, f"{place} has lost {key}"
            assert_still_says(now[key], then[key], f"{place}.{key}")
    elif isinstance(then, list):
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_still_says(*pair, f"{place}[{index}]")
    elif place.endswith(".tokenizer"):
        assert now in ("ptb", "ptb-python")
    else:
        assert now == (pytest.approx(then, rel=1e-6) if isinstance(then, float) else then), place
