"""Scores as tables: on standard output, and as Markdown, LaTeX or CSV."""

import csv
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import rich.table
from rich import box
from rich.console import Console
from tabulate import tabulate

from caption_metrics.counts import BLEU_ORDERS
from caption_metrics.escaping import for_latex, for_markdown, for_spreadsheet
from caption_metrics.scoring import COMPARED, LABELS, Scores

if TYPE_CHECKING:  # Spares `score` the import of SciPy.
    from caption_metrics.significance import Difference, Estimate

_STATISTICS = {
    "mean_length": ("Mean length", "{:.1f}"),
    "distinct_words": ("Distinct words", "{:,.0f}"),
    "copied_share": ("Copied", "{:.1%}"),
    "dangling_share": ("Dangling", "{:.1%}"),
}


@dataclass(frozen=True)
class Table:
    """Text cells are plain text, whatever they hold. Give `csv` numbers as numbers, and None for a gap."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str | float | None]]
    title: str = ""
    note: str = ""
    text_columns: int = 1  # These come first, and are aligned left.

    def markdown(self) -> str:
        parts = (self.title and f"# {for_markdown(self.title)}", self._grid("pipe", for_markdown))
        return "\n\n".join(filter(None, (*parts, for_markdown(self.note)))) + "\n"

    def latex(self) -> str:
        # tabulate's own booktabs format cannot be given escapes, and its own miss [, * and non-ASCII text.
        grid = self._grid("latex_raw", for_latex)
        for rule in (r"\toprule", r"\midrule", r"\bottomrule"):
            grid = grid.replace(r"\hline", rule, 1)
        caption = for_latex(". ".join(filter(None, (self.title, self.note))))
        opening = [r"\begin{table}  % needs \usepackage{booktabs}", r"\centering", rf"\caption{{{caption}}}"]
        opening += [
            r"\providecommand{\resizebox}[3]{#3}  % with graphicx, a wide table shrinks to fit",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        ]
        return "\n".join([*opening, grid + "}", "\\end{table}\n"])

    def csv(self) -> str:
        text = io.StringIO()
        csv.writer(text).writerows(
            [for_spreadsheet(cell) if isinstance(cell, str) else cell for cell in row]
            for row in (self.headings, *self.rows)
        )
        return text.getvalue()

    def _grid(self, style: str, escape: Callable[[str], str]) -> str:
        rows = [[escape("–" if cell is None else str(cell)) for cell in row] for row in self.rows]
        sides = ["left" if at < self.text_columns else "right" for at in range(len(self.headings))]
        headings = [escape(heading) for heading in self.headings]
        return tabulate(rows, headings, style, disable_numparse=True, colalign=sides)


def print_scores(rows: Mapping[str, Scores]) -> None:
    """One row for each name: scores, then caption statistics, then how they were measured."""
    labels = {key: scores.label(key) for scores in rows.values() for key in scores.values}
    usual = [key for key in LABELS if key in labels and key in (*BLEU_ORDERS, *COMPARED)]
    others = [key for key in labels if key not in usual]
    # In several tables, each of which fits 80 columns.
    for keys in filter(None, [usual, *(others[at : at + 6] for at in range(0, len(others), 6))]):
        values = [
            [name, *(f"{100 * scores.values[key]:.1f}" if key in scores.values else "-" for key in keys)]
            for name, scores in rows.items()
        ]
        print_table(["Scores ×100", *(labels[key] for key in keys)], values)

    shown = {
        key: style for key, style in _STATISTICS.items() if any(key in s.statistics for s in rows.values())
    }
    statistics = [
        [
            name,
            *(
                form.format(s.statistics[key]) if key in s.statistics else "-"
                for key, (_, form) in shown.items()
            ),
        ]
        for name, s in rows.items()
    ]
    print_table(["Captions", *(label for label, _ in shown.values())], statistics)

    print_signatures({name: scores.signature for name, scores in rows.items()})
    print_skipped(item for scores in rows.values() for item in scores.skipped.items())


def print_estimates(label: str, systems: Sequence[tuple[str, int, "Estimate", "Difference | None"]]) -> None:
    """One metric for systems given as (name, runs, score, difference from the first)."""
    seeded = any(runs > 1 for _, runs, _, _ in systems)
    tested = any(difference for _, _, _, difference in systems)

    def cells(found: "Estimate", form: str) -> list[str]:
        intervals = [found.interval, found.over_images, found.over_seeds] if seeded else [found.interval]
        ranges = [f" {100 * ends[0]:{form}}, {100 * ends[1]:{form}}" if ends else "-" for ends in intervals]
        return [f"{100 * found.value:{form}}", *ranges]

    rows = []
    for name, runs, score, difference in systems:
        rows.append([name, str(runs), *cells(score, "z.1f")])
        if difference:
            mark = "*" if difference.significant else ""
            rows.append(["  difference", "", *cells(difference, "+z.1f"), mark + p_text(difference.p_value)])
    headings = [f"{label} ×100", "Runs", "Score", "95% interval"]
    print_table(headings + ["Images only", "Seeds only"] * seeded + ["p"] * tested, rows)


def p_text(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def print_skipped(reasons: Iterable[tuple[str, str]]) -> None:
    for metric, reason in dict.fromkeys(reasons):
        print_text(f"No {metric.upper()}: {reason}.")


def print_signatures(signatures: Mapping[str, Mapping[str, object]]) -> None:
    """What all have in common, once; then what is each one's own."""
    items = {
        name: [f"{key}={value}" for key, value in signature.items() if value is not None]
        for name, signature in signatures.items()
    }
    shared = [item for item in next(iter(items.values()), []) if all(item in own for own in items.values())]
    print_text(f"Signature: {' '.join(shared)}")
    for name, own in items.items():
        if rest := [item for item in own if item not in shared]:
            print_text(f"  {name}: {' '.join(rest)}")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> None:
    """Long names are folded, so that no number is ever cut short."""
    padding = (0, 0, 0, int(text_columns > 1))
    table = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=padding)
    for at, heading in enumerate(headings):
        number = at >= text_columns
        table.add_column(heading, justify="right" if number else "left", no_wrap=number, overflow="fold")
    for row in rows:
        table.add_row(*row)
    _console().print(table, "")


def print_text(text: str) -> None:
    _console().print(text)


def _console() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)  # Names are the user's text.
    console.width = max(console.width, 80)
    return console
