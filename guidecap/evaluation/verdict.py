"""A comparison as a paper would give it: a few plain sentences, and tables."""

from collections.abc import Sequence

from caption_metrics.significance import FEWEST_IMAGES, Estimate, Scope
from caption_metrics.tables import Table, p_text
from guidecap.evaluation.comparison import Comparison

SCORES_IN_A_TABLE = 5  # With their intervals, more would not fit a page.


def verdict(comparison: Comparison) -> str:
    return comparison.verdict


def meaning(comparison: Comparison) -> list[str]:
    """What the intervals cover, and how small a difference could have been seen."""
    counts = sorted({len(system.runs) for system in comparison.systems})
    if counts == [1]:
        sentences = [
            "A 95% interval says where these particular runs would score on other images like these. "
            "It leaves out the randomness of training: to judge a method, give several seeds."
        ]
    else:
        sentences = ["A 95% interval says where new training runs would score on other images like these."]
        if counts[0] == 1:
            sentences.append(
                "For a system with one run, it covers only the choice of images. When that run is compared "
                "with several seeds, it is assumed to vary as much as they do."
            )
        if any(system.shared_stages for system in comparison.systems):
            sentences.append(
                "Where seeds share a stage or a source model, it holds only for runs that share it too."
            )
        if 2 in counts:
            sentences.append(
                "Two seeds give a wide interval, which is clipped to the score's possible range."
            )
    gaps = [pair.differences[comparison.deciding] for pair in comparison.pairs]
    if any(gap.paired_seeds for gap in gaps):
        sentences.append("Systems with the same seeds are compared seed by seed.")
    images = len(next(iter(comparison.best.runs[0].scores.per_image.values())))
    if images < FEWEST_IMAGES:
        sentences.append(
            f"With {images} images the intervals are too narrow, and no difference is called significant."
        )
    # Systems that write the same captions have no margin, and say nothing about the others'.
    elif margins := [100 * gap.margin for gap in gaps if gap.margin]:
        runs = "one run" if counts == [1] else f"{_span(str(counts[0]), str(counts[-1]))} runs"
        least = _span(_rounded(min(margins)), _rounded(max(margins)))
        sentences.append(
            f"With {images:,} images and {runs} of each, the smallest detectable difference is about "
            f"{least} {comparison.labels[comparison.deciding]}"
            + (", depending on the pair and before Holm's correction." if len(gaps) > 1 else ".")
        )
    if any(key in comparison.lower_is_better for key in comparison.labels):
        sentences.append("↓ marks a score for which lower is better.")
    return sentences


def scores_table(comparison: Comparison, keys: Sequence[str]) -> Table:
    rows = [
        [system.name, str(len(system.runs)), *(_ranged(system.scores[key]) for key in keys)]
        for system in comparison.systems
    ]
    note = " ".join([verdict(comparison), *meaning(comparison)]) if comparison.deciding in keys else ""
    return Table(
        ["System", "Runs", *map(comparison.heading, keys)],
        rows,
        "Scores ×100, with 95% intervals",
        note,
    )


def pairs_table(comparison: Comparison) -> Table:
    key, scopes = comparison.deciding, {pair.compares for pair in comparison.pairs}
    mixed = len(scopes) > 1
    note = "Holm's p is corrected for testing every pair; * marks those under 0.05."
    if untested := [scope.value for scope in Scope if scope in scopes - {Scope.METHODS}]:
        note += (
            f" {'Some' if mixed else 'These'} compare {' or '.join(untested)}, and cannot judge the methods."
        )
    rows = [
        [
            pair.system.name,
            pair.against.name,
            _ranged(pair.differences[key], "+"),
            p_text(pair.differences[key].p_value),
            p_text(pair.holm[key]) + "*" * pair.significant(key),
            *[pair.compares.value] * mixed,
        ]
        for pair in comparison.pairs
    ]
    return Table(
        ["System", "Against", "Difference (95%)", "p", "Holm's p", *["Compares"] * mixed],
        rows,
        f"Differences in {comparison.labels[key]} ×100",
        note,
        text_columns=2,
    )


def spreadsheet_table(comparison: Comparison) -> Table:
    """A row for each system, and a number in each cell: its scores ×100, and its difference from the best."""
    key, ends = comparison.deciding, ("", "_low", "_high")
    behind = {pair.against.name: pair for pair in comparison.leads}
    rows = []
    for system in comparison.systems:
        row: list[str | float | None] = [system.name, len(system.runs)]
        for found in system.scores.values():
            row += [round(100 * each, 4) for each in (found.value, *found.interval)]
        if pair := behind.get(system.name):
            gap = pair.differences[key]
            scale = -100 if key in comparison.lower_is_better else 100
            row += [round(scale * gap.value, 4), *sorted(round(scale * end, 4) for end in gap.interval)]
            row += [float(f"{each:.4g}") for each in (gap.p_value, pair.holm[key])]
            row.append(pair.compares.value)
        else:
            row += [None] * 6
        rows.append(row)
    figures = [name + end for name in (*comparison.best.scores, f"{key}_behind_best") for end in ends]
    return Table(["system", "runs", *figures, "p", "holm_p", "compares"], rows)


def formatted(comparison: Comparison, style: str) -> str:
    """As `markdown`, `latex` or `csv`."""
    if style == "csv":
        return spreadsheet_table(comparison).csv()
    keys = list(comparison.labels)
    tables = [
        scores_table(comparison, keys[at : at + SCORES_IN_A_TABLE])
        for at in range(0, len(keys), SCORES_IN_A_TABLE)
    ]
    tables.append(pairs_table(comparison))
    return "\n".join(
        table.latex() if style == "latex" else table.markdown() for table in tables if table.rows
    )


def _ranged(found: Estimate, sign: str = "") -> str:
    value, low, high = (
        f"{100 * each:{sign}z.1f}".replace("-", "−") for each in (found.value, *found.interval)
    )
    return f"{value} ({low}, {high})"


def _rounded(margin: float) -> str:
    return f"{margin:.1f}" if margin >= 0.1 else f"{margin:.1g}"


def _span(least: str, most: str) -> str:
    return least if least == most else f"{least} to {most}"
