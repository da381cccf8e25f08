"""The manual's pages, and the code blocks in them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
FILES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]
PAGES = {path.name: path for path in FILES}
assert len(PAGES) == len(FILES), "Tests know a page by its base name, so no two pages may share one."
FENCED = re.compile(r"^( *)(`{3,}|~{3,})(.*?)\n(.*?)^\1\2$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    @property
    def file(self):
        """A block that opens with `# NAME.py` or `# NAME.yaml` is a file for the reader to save."""
        named = re.match(r"# ([\w-]+\.(py|yaml))\n", self.text)
        return named and named[1]


def blocks(page):
    found = FENCED.findall(PAGES[page].read_text(encoding="utf-8"))
    return [Block(language, text) for _, _, language, text in found]


def prose(page):
    return FENCED.sub("", PAGES[page].read_text(encoding="utf-8"))


def save_files(page):
    """Writes the page's files in the current folder."""
    for block in blocks(page):
        if block.file:
            Path(block.file).write_text(block.text, encoding="utf-8")
