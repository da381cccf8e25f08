"""A run's metrics.csv. Lightning's CSVLogger would delete it on every resume."""

import csv
import io
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

from datamodules.io.atomic import write_text
from guidecap.errors import ExperimentError

Row = dict[str, Any]

PLACE = ("stage", "epoch", "step", "stage_step")


def read_metrics(path: Path) -> list[Row]:
    """Rows without their empty cells."""
    text = path.read_text("utf-8-sig", errors="replace") if path.exists() else ""
    lines = text.splitlines()
    if lines and not text.endswith("\n") and lines[-1].count(",") < lines[0].count(","):
        lines.pop()  # A kill cut it short.
    reader = csv.reader(lines)
    try:
        columns = next(reader, PLACE)
        if not set(PLACE) <= set(columns):
            raise ValueError(f"it does not name the columns {','.join(PLACE)}")
        return sorted((_row(columns, cells) for cells in reader if cells), key=itemgetter("step"))
    except (ValueError, csv.Error) as error:
        raise ExperimentError(
            f"{path}, line {reader.line_num}: {error}. Fix the line, or move the file away, which loses "
            "only the training curves."
        ) from error


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self.path, self.rows = path, read_metrics(path)
        self._columns: list[str] = []  # Empty, so that the first write also removes a cut-off line.

    def unrecorded(self, place: Row, values: Row) -> Row:
        """Nothing for steps that a resumed run takes a second time, so the step axis never goes back."""
        for old in reversed(self.rows):
            if old["step"] < place["step"]:
                break
            if old["step"] > place["step"]:
                return {}
            if old["stage"] == place["stage"]:
                values = {name: value for name, value in values.items() if name not in old}
        return values

    def add(self, row: Row) -> None:
        self.rows.append(row)
        if row.keys() <= set(self._columns) and self._is_as_written():
            with self.path.open("a", encoding="utf-8") as file:
                csv.DictWriter(file, self._columns, lineterminator="\n").writerow(row)
        else:
            self._columns = [*PLACE, *sorted({name for each in self.rows for name in each} - set(PLACE))]
            text = io.StringIO()
            writer = csv.DictWriter(text, self._columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows(self.rows)
            write_text(self.path, text.getvalue())
        self._size = self.path.stat().st_size

    def _is_as_written(self) -> bool:
        return self.path.exists() and self.path.stat().st_size == self._size


def _row(columns: Sequence[str], cells: list[str]) -> Row:
    if len(cells) != len(columns):
        raise ValueError(f"it has {len(cells)} cells for {len(columns)} columns")
    named = zip(columns, cells, strict=True)
    return {name: _value(name, cell) for name, cell in named if cell or name in PLACE}


def _value(name: str, cell: str) -> str | int | float:
    if not cell:
        raise ValueError(f"it has no {name}")
    try:
        return cell if name == "stage" else int(cell) if name in PLACE else float(cell)
    except ValueError:
        raise ValueError(f"{name} is {cell!r:.40}, not a number") from None
