import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def table_rows(markdown):
    return [line for line in markdown.splitlines() if line.startswith("|")]


def test_the_manuals_tables_are_the_ones_that_the_records_give(guidecap, tmp_path):
    """Also fails when a change to the `small` recipes leaves the records behind."""
    records = ROOT / "results" / "flickr8k"
    rebuilt = guidecap("study", "flickr8k", f"records={records}", f"out={tmp_path}", "--tables-only")
    page = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    published = re.search(r"^## Scores$(.*?)^## (?!Differences)", page, re.MULTILINE | re.DOTALL)[1]
    assert table_rows(rebuilt.out), rebuilt.err
    assert table_rows(published) == table_rows(rebuilt.out)
