"""A study's differences in CIDEr as a figure: a point and its interval for each."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from caption_metrics.significance import Difference, Scope
from guidecap.outputs import write_output

CREATOR = "guidecap study"
ROW_INCHES = 0.32
MARKS = {Scope.SINGLE_RUNS: "†", Scope.SHARED_STAGE: "‡"}
# Names stay text, even with a $ in them, and the same results give the same file.
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": CREATOR,
    "text.parse_math": False,
    "font.size": 10,
}


def save_differences(path: Path, differences: Mapping[str, Difference], split: str) -> None:
    rows = [[100 * each for each in (found.value, *found.interval)] for found in differences.values()]
    places = range(len(rows))
    values, lows, highs = zip(*rows, strict=True)
    names = [f"{name} {MARKS.get(found.compares, '')}".rstrip() for name, found in differences.items()]
    scopes = {found.compares for found in differences.values()}
    lines = [f"Difference in {split} CIDEr ×100, with its 95% interval"]
    lines += [
        f"{MARKS[each]} compares {each}, and cannot judge the methods" for each in MARKS if each in scopes
    ]
    file = io.BytesIO()
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(4, ROW_INCHES * (len(rows) + 1)))
        axes = figure.add_subplot(xlabel="\n".join(lines))
        axes.axvline(0, color="grey", linewidth=1)
        axes.hlines(places, lows, highs)
        axes.plot(values, places, "o")
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.set_yticks(places, names)
        axes.secondary_yaxis("right").set_yticks(
            places, ["{:+.1f} ({:+.1f}, {:+.1f})".format(*row) for row in rows]
        )
        figure.savefig(file, format="svg", bbox_inches="tight", metadata={"Creator": CREATOR, "Date": None})
    write_output(path, file.getvalue())
