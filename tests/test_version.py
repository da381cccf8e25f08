import re
from pathlib import Path

import yaml

from guidecap.runs.provenance import VERSION

ROOT = Path(__file__).parents[1]


def test_the_changelog_and_the_citation_name_the_latest_release():
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    latest = re.search(r"^## ([\d.]+)$", changelog, re.MULTILINE)[1]
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text(encoding="utf-8"))["version"] == latest
    assert latest == VERSION or ".dev" in VERSION
