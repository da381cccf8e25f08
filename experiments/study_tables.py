"""A study's table as Markdown, LaTeX and CSV."""

import csv
import io
import re
import statistics
from collections.abc import Callable

from datamodules.atomic import write_text
from experiments.study import Study
from experiments.study_file import SCORES
from experiments.study_results import RowResult

HEADINGS = {f"Bleu_{order}": f"BLEU-{order}" for order in range(1, 5)} | {
    "ROUGE_L": "ROUGE-L",
    "distinct_words": "Distinct words",
    "mean_length": "Mean length",
    "copied_share": "Copied %",
    "dangling_share": "Dangling %",
}
LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "λ": r"$\lambda$",
    "–": "--",
}


def write_tables(study: Study, results: list[RowResult]) -> str:
    """Returns the Markdown."""
    cells, note = _cells(study, results), _note(study, results)
    markdown = _markdown(study.file.title or study.name, cells, note)
    write_text(study.out / f"{study.name}.md", markdown)
    write_text(study.out / f"{study.name}.tex", _latex(study.file.title or study.name, cells, note))
    write_text(study.out / f"{study.name}.csv", _csv(study, results))
    return markdown


def _note(study: Study, results: list[RowResult]) -> str:
    file = study.file
    search = (
        "each preset's beam" if file.beam is None else "greedy" if file.beam == 1 else f"beam {file.beam}"
    )
    subject = "Scores ×100" if SCORES.keys() & file.columns else "Measured"
    note = f"{subject} on the {file.split} split, {search}; mean ± standard deviation over seeds."
    if study.shared:
        note += " Seeds share their attribute model or teacher."
    if any(result.published for result in results):
        note += (
            " Columns marked (paper) are the authors' figures on COCO's Karpathy split, not measured here."
        )
    return note


def _cells(study: Study, results: list[RowResult]) -> list[list[str]]:
    columns = [
        ["System", *(result.name for result in results)],
        ["Seeds", *(str(each.seeds) for each in results)],
    ]
    for column in study.file.columns:
        heading = HEADINGS.get(column, column)
        columns.append([heading, *(_spread(result.values[column]) for result in results)])
        if any(column in result.published for result in results):
            figures = (result.published.get(column) for result in results)
            columns.append(
                [f"{heading} (paper)", *("–" if each is None else f"{each:.1f}" for each in figures)]
            )
    return [list(row) for row in zip(*columns, strict=True)]


def _spread(values: list[float]) -> str:
    if len(values) < 2:
        return f"{values[0]:.1f}" if values else "–"
    return f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"


def _markdown(title: str, cells: list[list[str]], note: str) -> str:
    def text(value: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(value.split()))

    rows = _aligned(cells, text)
    rule = ["-" * len(rows[0][0]), *("-" * (len(cell) - 1) + ":" for cell in rows[0][1:])]
    lines = [f"| {' | '.join(row)} |" for row in (rows[0], rule, *rows[1:])]
    return "\n".join([f"# {text(title)}", "", *lines, "", note, ""])


def _latex(title: str, cells: list[list[str]], note: str) -> str:
    def text(value: str) -> str:
        return "".join(LATEX.get(character, character) for character in " ".join(value.split()))

    heading, *rows = (" & ".join(row) + r" \\" for row in _aligned(cells, text))
    return "\n".join(
        [
            r"\begin{table}  % needs \usepackage{booktabs}",
            r"\centering",
            rf"\caption{{{text(title)}. {text(note)}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}",
            *(r"\toprule", heading, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            "\\end{table}\n",
        ]
    )


def _aligned(cells: list[list[str]], escape: Callable[[str], str]) -> list[list[str]]:
    rows = [[escape(cell) for cell in row] for row in cells]
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [[row[0].ljust(first), *map(str.rjust, row[1:], others)] for row in rows]


def _csv(study: Study, results: list[RowResult]) -> str:
    rows = []
    for result in results:
        # A spreadsheet would run a name that starts like a formula.
        name = f"'{result.name}" if result.name.lstrip().startswith(("=", "+", "-", "@")) else result.name
        row: dict[str, object] = {"system": name, "seeds": result.seeds}
        for column, values in result.values.items():
            row[f"{column}_mean"] = round(statistics.mean(values), 4) if values else None
            row[f"{column}_sd"] = round(statistics.stdev(values), 4) if len(values) > 1 else None
            if any(column in each.published for each in results):
                row[f"{column}_paper"] = result.published.get(column)
        rows.append(row)
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
