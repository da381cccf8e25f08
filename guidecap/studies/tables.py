"""A study's tables as Markdown, LaTeX and CSV."""

import csv
import logging
import re
import statistics
from itertools import count
from pathlib import Path

from caption_metrics.escaping import for_spreadsheet
from caption_metrics.significance import Difference, Scope
from caption_metrics.tables import Table, p_text
from datamodules.io.text_files import read_text
from guidecap import outputs
from guidecap.studies.figure import save_differences
from guidecap.studies.file import OTHER_COLUMNS
from guidecap.studies.results import RowResult
from guidecap.studies.study import Study

log = logging.getLogger(__name__)

DIFFERENCES_NOTE = (
    "Each interval accounts for the sampling of images, and for variation between seeds where a system has "
    "several. None is corrected for multiple comparisons."
)
UNTESTED_NOTE = (
    " A row that compares {} leaves out some of the randomness of training, so it cannot show which method "
    "is better."
)
_ENDINGS = (".md", ".tex", "-differences.csv", "-differences.svg", ".csv")


def check_replaceable(study: Study) -> None:
    if not _predates_checksums(study):
        for ending in _ENDINGS:
            outputs.check_replaceable(_path(study, ending), "out=")


def _predates_checksums(study: Study) -> bool:
    """Earlier releases wrote tables without them, and a study that one of them began must carry on."""
    sheet = _path(study, ".csv")
    unrecorded = sheet.is_file() and not outputs.checksums_file(sheet).exists()
    return unrecorded and sheet.read_bytes().startswith(b"system,seeds")


def _set_aside(study: Study) -> None:
    """Nothing shows whether these tables have been edited, so they are kept."""
    names = (study.out / f"earlier-tables-{number}" for number in count(1))
    folder = next(name for name in names if not name.exists())
    folder.mkdir()
    for ending in _ENDINGS:  # The sheet goes last, so that a move which was cut short is finished later.
        if (path := _path(study, ending)).exists():
            path.rename(folder / path.name)
    log.info("The earlier tables are now in %s.", folder)


def write_tables(study: Study, results: list[RowResult]) -> str:
    """Returns the Markdown. Earlier tables stay if these have lost results that they had."""
    check_replaceable(study)
    tables = [_scores(study, results)]
    compared = dict.fromkeys(key for result in results for key, _ in result.differences)
    tables += [_differences(results, key, study.file.labels[key]) for key in compared]
    markdown = "\n".join(table.markdown() for table in tables)
    if _has_lost_results(study, results):
        log.warning(
            "The tables were not written, because results are missing. Check that out= and records= name "
            "the folders that hold them."
        )
        return markdown
    if _predates_checksums(study):
        _set_aside(study)
    if compared:
        outputs.write_output(_path(study, "-differences.csv"), _differences_sheet(results).csv().encode())
    if drawn := _cider_differences(results):
        save_differences(_path(study, "-differences.svg"), drawn, study.file.split)
    outputs.write_output(_path(study, ".md"), markdown.encode())
    outputs.write_output(_path(study, ".tex"), "\n".join(table.latex() for table in tables).encode())
    outputs.write_output(_path(study, ".csv"), _scores_sheet(results).csv().encode())
    log.info("Wrote %s.md, .tex and .csv.", study.out / study.name)
    if drawn:
        log.info("The differences are drawn in %s.", _path(study, "-differences.svg"))
    return markdown


def _path(study: Study, ending: str) -> Path:
    return study.out / f"{study.name}{ending}"


def _has_lost_results(study: Study, results: list[RowResult]) -> bool:
    path, asked = _path(study, ".csv"), {row.name: len(row.seeds or ()) for row in study.file.rows}
    rows = csv.reader(read_text(path, "utf-8").splitlines() if path.exists() else [])
    had = {row[0]: int(row[1]) for row in rows if len(row) > 1 and re.fullmatch(r"[0-9]{1,9}", row[1])}
    return not any(result.seeds for result in results) or any(
        result.seeds < min(had.get(for_spreadsheet(result.name), 0), asked.get(result.name, 0))
        for result in results
    )


def _scores(study: Study, results: list[RowResult]) -> Table:
    file = study.file
    columns = [
        ["System", *(each.name for each in results)],
        ["Seeds", *(str(each.seeds) for each in results)],
    ]
    for column in file.columns:
        heading = (file.labels | OTHER_COLUMNS)[column]
        columns.append([heading, *(_spread(result.values[column]) for result in results)])
        if any(column in result.published for result in results):
            figures = (result.published.get(column) for result in results)
            columns.append(
                [f"{heading} (paper)", *("–" if each is None else f"{each:.1f}" for each in figures)]
            )
    headings, *rows = zip(*columns, strict=True)

    search = (
        "each preset's beam" if file.beam is None else "greedy" if file.beam == 1 else f"beam {file.beam}"
    )
    subject = "Scores ×100" if file.labels.keys() & file.columns else "Measured"
    note = f"{subject} on the {file.split} split, {search}; mean ± standard deviation over seeds."
    if study.earlier:
        note += " This study was started with guidecap 0.1.0, so its runs have that release's defaults."
    if file.unseen_only:
        note += (
            " Images that trained an init= model or a teacher, or that have a copy in the training split, "
            "are left out."
        )
    if copies := max(result.training_copies for result in results):
        note += f" The training split has a copy of {copies:,} of the scored images."
    if sharing := [result.name for result in results if result.shares_stage]:
        note += (
            f" The seeds of {', '.join(sharing)} share an early stage, a teacher or an init= model, so "
            "their standard deviation leaves out the randomness of training that part."
        )
    if any(result.published for result in results):
        note += (
            " Columns marked (paper) are the authors' figures on COCO's Karpathy split, not measured here."
        )
    return Table(headings, rows, file.title or study.name, note)


def _spread(values: list[float]) -> str:
    if len(values) < 2:
        return f"{values[0]:.1f}" if values else "–"
    return f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"


def _differences(results: list[RowResult], key: str, label: str) -> Table:
    def cells(found: Difference) -> list[str]:
        value, low, high = (f"{100 * each:+.1f}" for each in (found.value, *found.interval))
        return [value, f"{low}, {high}", p_text(found.p_value), found.compares.value]

    seeds = {result.name: result.seeds for result in results}
    rows = [
        [result.name, control, f"{result.seeds}, {seeds[control]}", *(cells(found) if found else "––––")]
        for result in results
        for (metric, control), found in result.differences.items()
        if metric == key
    ]
    headings = ["System", "Against", "Seeds", "Difference", "95% interval", "p", "Compares"]
    untested = sorted({row[-1] for row in rows} & (set(Scope) - {Scope.METHODS}))
    note = DIFFERENCES_NOTE + (UNTESTED_NOTE.format(" or ".join(untested)) if untested else "")
    return Table(headings, rows, f"Differences in {label}", note, text_columns=2)


def _cider_differences(results: list[RowResult]) -> dict[str, Difference]:
    return {
        f"{result.name} − {control}": found
        for result in results
        for (key, control), found in result.differences.items()
        if found and key == "CIDEr"
    }


def _scores_sheet(results: list[RowResult]) -> Table:
    rows = []
    for result in results:
        row: dict[str, str | float | None] = {"system": result.name, "seeds": result.seeds}
        for column, values in result.values.items():
            row[f"{column}_mean"] = round(statistics.mean(values), 4) if values else None
            row[f"{column}_sd"] = round(statistics.stdev(values), 4) if len(values) > 1 else None
            if any(column in each.published for each in results):
                row[f"{column}_paper"] = result.published.get(column)
        rows.append(row)
    return Table(list(rows[0]), [list(row.values()) for row in rows])


def _differences_sheet(results: list[RowResult]) -> Table:
    def figures(found: Difference | None) -> list[float | None]:
        if not found:
            return [None] * 4
        return [*(round(100 * each, 4) for each in (found.value, *found.interval)), round(found.p_value, 4)]

    seeds = {result.name: result.seeds for result in results}
    return Table(
        ["system", "against", "seeds", "their_seeds", "difference", "low", "high", "p", "metric", "compares"],
        [
            [
                result.name,
                control,
                result.seeds,
                seeds[control],
                *figures(found),
                key,
                found.compares.value if found else None,
            ]
            for result in results
            for (key, control), found in result.differences.items()
        ],
    )
