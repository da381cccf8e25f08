"""Shortens a long curve without hiding what a mean would: its spikes, and its rows that are not finite."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

MOST_POINTS = 200


class MetricsRow(NamedTuple):
    step: int
    value: float
    epoch: int


class Point(NamedTuple):
    """One row, or several in a row. assets/readout.js reads the fields in this order."""

    steps: tuple[int, int]  # The first and the last.
    epochs: tuple[int, int]
    finite_rows: int
    mean: float | None  # Of the finite rows.
    extremes: list[tuple[int, float]]  # The step and value of the lowest and the highest, of several.
    not_finite: list[tuple[str, int, int]]  # For NaN and each infinity: its first step, and how many rows.


def thinned(rows: Sequence[MetricsRow], last_step: int) -> list[Point]:
    """Curves that are given one `last_step` have their points on the same steps."""
    width = math.ceil(last_step / MOST_POINTS) if len(rows) > MOST_POINTS else 1
    groups = groupby(sorted(rows), lambda row: (row.step - 1) // max(width, 1))
    return [_point(list(group)) for _, group in groups]


def _point(rows: Sequence[MetricsRow]) -> Point:
    finite = [row for row in rows if math.isfinite(row.value)]
    extremes = [pick(finite, key=lambda row: row.value) for pick in (min, max) if len(finite) > 1]
    return Point(
        steps=(rows[0].step, rows[-1].step),
        epochs=(rows[0].epoch, rows[-1].epoch),
        finite_rows=len(finite),
        mean=_rounded(sum(row.value / len(finite) for row in finite)) if finite else None,
        extremes=[(row.step, _rounded(row.value)) for row in extremes],
        not_finite=[
            (name, steps[0], len(steps))
            for text, name in (("nan", "NaN"), ("inf", "∞"), ("-inf", "−∞"))
            if (steps := [row.step for row in rows if str(row.value) == text])
        ],
    )


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")
