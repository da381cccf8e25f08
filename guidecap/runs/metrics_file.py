"""A run's metrics.csv. Lightning's CSVLogger would delete it on every resume."""

import csv
import io
import re
from operator import itemgetter
from pathlib import Path
from typing import Any

from datamodules.io.atomic import write_text
from datamodules.io.text_files import read_text
from guidecap.errors import ExperimentError

Row = dict[str, Any]

PLACE = ("stage", "epoch", "step", "stage_step")


def read_metrics(path: Path) -> list[Row]:
    """Rows without their empty cells, also after a spreadsheet has saved the file again."""
    text = read_text(path) if path.exists() else ""
    lines = text.splitlines()
    top = next((number for number, line in enumerate(lines) if "stage_step" in line), 0)
    reader = csv.DictReader(lines[top:], delimiter=max(",;\t", key="".join(lines[top : top + 1]).count))
    rows = []
    try:
        for cells in reader:
            cut_short = None in cells.values() and top + reader.line_num == len(lines) and text[-1] != "\n"
            row = {
                name.strip(): cell.strip() for name, cell in cells.items() if name and cell and cell.strip()
            }
            if row and not cut_short:  # By a kill.
                rows.append({name: _value(name, row.get(name, "")) for name in (*PLACE, *row)})
    except (ValueError, csv.Error) as error:
        raise ExperimentError(
            f"{path}, line {top + reader.line_num}: {error}. Mend the line, or move the file away: "
            "only the curves are in it."
        ) from error
    return sorted(rows, key=itemgetter("step"))


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self.path, self.rows = path, read_metrics(path)
        self._columns: list[str] = []  # Empty, so that the first write also mends a cut-off line.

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


def _value(name: str, cell: str) -> str | int | float:
    if not cell:
        raise ValueError(f"it has no {name}")
    try:
        if name in PLACE:
            return (
                cell
                if name == "stage"
                else int(float(re.sub(r"[,.\s'](?=\d{3}\b)", "", cell).replace(",", ".")))
            )
        return float(cell.replace(",", "."))
    except (ValueError, OverflowError):
        raise ValueError(f"{name} is {cell!r:.40}, not a number") from None
