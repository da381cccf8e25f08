import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[2]
SECTIONS = {
    "flickr8k-ltg-plus": "Guides",
    "paper-size": "One epoch at the papers' sizes",
    "flickr8k-ltg": "LTG against its control",
    "flickr8k": "ResNet-18 features",
    "flickr8k-decoders": "Other decoders",
    "flickr8k-siglip": "SigLIP 2 features",
    "flickr8k-best": "The best unguided model",
}
ONE_TEACHER_FOR_ALL_SEEDS = ("flickr8k", "flickr8k-siglip")


def table_rows(markdown):
    return [line for line in markdown.splitlines() if line.startswith("|")]


def labels(figure):
    return [each.text for each in ElementTree.parse(figure).iterfind(".//{*}text")]


@pytest.mark.parametrize("study", SECTIONS)
def test_the_manuals_tables_and_figures_are_the_ones_that_the_records_give(guidecap, tmp_path, study):
    """Also fails when a change to the `small` recipes leaves the records behind."""
    records = ROOT / "results" / study.removesuffix("-decoders")
    rebuilt = guidecap("study", study, f"records={records}", f"out={tmp_path}", "--tables-only")
    assert rebuilt.code == 0, rebuilt.err
    page = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    sections = dict(section.split("\n", 1) for section in re.split(r"^## ", page, flags=re.MULTILINE))
    scores, *differences = rebuilt.out.split("\n# ")
    assert table_rows(sections[SECTIONS[study]]) == table_rows(scores)
    assert ("runs that share a stage" in rebuilt.out) == (study in ONE_TEACHER_FOR_ALL_SEEDS)
    figure = f"{study}-differences.svg"
    assert (f"]({figure})" in page) == bool(differences)
    if differences:
        assert labels(ROOT / "docs" / figure) == labels(tmp_path / figure)
