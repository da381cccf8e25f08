import csv
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
SECTIONS = {
    "flickr8k-ltg-plus": "Guides",
    "flickr8k-longer": "Guides with longer training",
    "flickr8k-best": "The best model",
    "flickr8k-pixels": "Training from pixels",
    "flickr8k-ltg": "LTG",
    "flickr8k-siglip": "HSG",
    "flickr8k-teacher": "A teacher with better features",
    "paper-size": "One epoch at the papers' sizes",
}
WITH_A_FIGURE = ("flickr8k-ltg-plus", "flickr8k-ltg", "flickr8k-siglip")
ONE_TEACHER_FOR_ALL_SEEDS = ("flickr8k", "flickr8k-siglip")


def table_rows(markdown):
    return [line for line in markdown.splitlines() if line.startswith("|")]


def labels(figure):
    return [each.text for each in ElementTree.parse(figure).iterfind(".//{*}text")]


def differences(folder, study):
    """As the manual writes them."""
    for file in folder.glob(f"{study}-differences.csv"):
        for row in csv.DictReader(file.read_text(encoding="utf-8").splitlines()):
            figures = (float(row[name]) for name in ("difference", "low", "high"))
            yield "{:+.1f} ({:+.1f} to {:+.1f})".format(*figures).replace("-", "−")


@pytest.fixture
def rebuild(guidecap, tmp_path):
    """Fails when a change to the `small` recipes leaves the records behind."""

    def from_records(study):
        records = ROOT / "results" / study.removesuffix("-decoders")
        rebuilt = guidecap("study", study, f"records={records}", f"out={tmp_path}", "--tables-only")
        assert rebuilt.code == 0, rebuilt.err
        assert ("runs that share a stage" in rebuilt.out) == (study in ONE_TEACHER_FOR_ALL_SEEDS)
        return table_rows(rebuilt.out.split("\n# ")[0])

    return from_records


@pytest.mark.parametrize("study", SECTIONS)
def test_the_manuals_tables_and_figures_are_the_ones_that_the_records_give(rebuild, tmp_path, study):
    sections = dict(section.split("\n", 1) for section in re.split(r"^##+ ", PAGE, flags=re.MULTILINE))
    section = sections[SECTIONS[study]]
    assert table_rows(section) == rebuild(study)
    figure, measured = f"{study}-differences.svg", set(differences(tmp_path, study))
    quoted = set(re.findall(r"[+−][\d.]+ \(\S+ to \S+?\)", " ".join(section.split())))
    assert quoted <= measured and bool(quoted) == bool(measured)
    assert (f"]({figure})" in section) == (study in WITH_A_FIGURE)
    if study in WITH_A_FIGURE:
        assert labels(ROOT / "docs" / figure) == labels(tmp_path / figure)


@pytest.mark.parametrize(("study", "rows"), [("flickr8k", 20), ("flickr8k-decoders", 10)])
def test_the_first_releases_records_still_give_their_tables(rebuild, study, rows):
    _header, _rule, *systems = rebuild(study)
    assert len(systems) == rows
