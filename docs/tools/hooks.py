"""MkDocs hooks that put the repository's top-level pages on the site, with the README as its home page."""

import posixpath
import re
import sys
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))  # MkDocs loads this file by its path.

from docs.tools.api_lists import for_mkdocstrings  # noqa: E402

TOP_LEVEL = {
    "index.md": "README.md",
    "changelog.md": "CHANGELOG.md",
    "contributing.md": "CONTRIBUTING.md",
    "citation.md": "CITATION.cff",
    "licence.md": "LICENSE",
}
CODE_OR_LINK = re.compile(r"(?s:```.*?```)|`[^`]*`|\[((?:`[^`]*`|[^][`])*)\]\((?!\w+:|#)([^)#]+)(#[^)]*)?\)")


def on_files(files: Files, config: MkDocsConfig) -> None:
    for page, name in TOP_LEVEL.items():
        text = (ROOT / name).read_text(encoding="utf-8")
        content = text if name.endswith(".md") else f"```text\n{text}```\n"
        files.append(File.generated(config, page, content=content))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    return with_site_links(for_mkdocstrings(markdown), page.file.src_uri)


def with_site_links(markdown: str, page: str) -> str:
    """Links are written for the repository. One to a file that the site lacks becomes plain text."""
    folder = posixpath.dirname(TOP_LEVEL.get(page, f"docs/{page}"))
    pages = {name: place for place, name in TOP_LEVEL.items()}

    def link(found: re.Match[str]) -> str:
        if not found[2]:
            return found[0]
        target = posixpath.normpath(posixpath.join(folder, found[2]))
        if target not in pages and not target.startswith("docs/"):
            # As an absolute link, a broken one fails the build.
            return found[1] if (ROOT / target).exists() else f"[{found[1]}](/{target})"
        place = posixpath.relpath(
            pages.get(target, target.removeprefix("docs/")), posixpath.dirname(page) or "."
        )
        return f"[{found[1]}]({place}{found[3] or ''})"

    return CODE_OR_LINK.sub(link, markdown)
