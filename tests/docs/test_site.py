"""What the hooks and mkdocs.yml add to MkDocs. `make site` builds the real pages."""

import re
import subprocess
import sys

import pytest
import yaml

from docs.tools.hooks import ROOT, with_site_links


@pytest.mark.parametrize(
    ("page", "written", "on_the_site"),
    [
        ("index.md", "[a](docs/methods/ltg.md#start)", "[a](methods/ltg.md#start)"),
        ("index.md", "![a](docs/report.png) [b](LICENSE)", "![a](report.png) [b](licence.md)"),
        ("how-to/train.md", "[a](../../README.md#start)", "[a](../index.md#start)"),
        ("how-to/train.md", "[`a[0]`](../results.md) [b](#own)", "[`a[0]`](../results.md) [b](#own)"),
        ("results.md", "[`cli.py`](../guidecap/cli.py)", "`cli.py`"),
        ("results.md", "[a](../guidecap/gone.py)", "[a](/guidecap/gone.py)"),
        ("index.md", "`f[0](docs/a)`\n```\nf[0](docs/a)\n```", "`f[0](docs/a)`\n```\nf[0](docs/a)\n```"),
        ("index.md", "[a](https://example.org/docs/a)", "[a](https://example.org/docs/a)"),
    ],
)
def test_a_link_is_rewritten_for_the_site(page, written, on_the_site):
    assert with_site_links(written, page) == on_the_site


def build(*arguments):
    command = [sys.executable, "-m", "mkdocs", "build", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.slow
def test_the_site_loads_nothing_from_other_hosts(tmp_path):
    done = build("--site-dir", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "make demo" in (tmp_path / "index.html").read_text(encoding="utf-8")
    loads = re.compile(r"""(?:<link [^>]*href=|\bsrc=|url\(|@import )["']?(?:https?:)?//\S+""")
    for file in [*tmp_path.rglob("*.html"), *tmp_path.rglob("*.css")]:
        assert loads.findall(file.read_text(encoding="utf-8")) == [], file


@pytest.mark.slow
def test_each_kind_of_broken_link_is_reported_and_fails_the_build(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/page.md").write_text("[a](gone.md) [b](#no-heading) [c](../guidecap/gone.py)")
    settings = {"INHERIT": str(ROOT / "mkdocs.yml"), "hooks": [str(ROOT / "docs/tools/hooks.py")]}
    (tmp_path / "mkdocs.yml").write_text(yaml.safe_dump(settings | {"watch": [], "nav": ["page.md"]}))
    done = build("--config-file", tmp_path / "mkdocs.yml")
    warnings = "".join(re.findall(r"WARNING.*'page.md'.*", done.stderr))
    assert done.returncode and all(link in warnings for link in ("gone.md", "#no-heading", "gone.py"))
