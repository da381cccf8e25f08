"""The pages that `make docs` writes from the code."""

import re

import pytest
import typer

import guidecap
from docs.tools.api_lists import for_mkdocstrings, with_api
from docs.tools.command_tables import with_commands
from docs.tools.key_tables import with_tables
from docs.tools.reference import FOLDER, PAGES
from guidecap.cli import app
from guidecap.config.keys import key_types


def read(name):
    return (FOLDER / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("name", PAGES)
def test_a_page_says_what_the_code_says_now(name):
    assert PAGES[name](read(name)) == read(name), "Run `make docs`."


def test_every_key_has_a_row():
    stage = re.compile(r"^(attributes|teacher|transformation|cross_entropy|end_to_end|self_critical)\.")
    documented = set(re.findall(r"^\| `([\w.]+)` \|", read("config.md"), re.MULTILINE))
    assert [key for key in key_types() if not {key, stage.sub("STAGE.", key)} & documented] == []


def test_a_stale_table_is_rewritten_and_a_key_with_no_table_is_refused():
    page = with_tables("Before.\n<!-- keys: seed * -->\n\n| `gone` | | |\n\nAfter.\n")
    assert "|---|\n| `seed` | `0` | The seed sets" in page and "`gone`" not in page
    assert page.startswith("Before.\n") and page.endswith("|\n\nAfter.\n")
    with pytest.raises(ValueError, match=r"No table takes .*model\.hidden"):
        with_tables("<!-- keys: seed -->\n\n")


def test_every_option_is_under_its_command_and_help_stays_text():
    page = with_commands("Before.\n<!-- commands -->\n## guidecap gone\n")
    sections = dict(re.findall(r"^## guidecap (\w+)\n(.*?)(?=^## |\Z)", page, re.MULTILINE | re.DOTALL))
    commands = typer.main.get_group(app).commands
    assert page.startswith("Before.\n") and sections.keys() == commands.keys()
    for name, command in commands.items():
        shown = (each for each in command.params if not each.hidden)
        options = {word for each in shown for word in each.opts + each.secondary_opts if word[0] == "-"}
        assert set(re.findall(r"(?:^\| |`, )`(-[\w-]+)", sections[name], re.MULTILINE)) >= options
    assert "<unk>" not in re.sub("`[^`]*`", "", page)


def test_every_public_function_is_listed():
    assert set(re.findall(r"<!-- api: guidecap\.(\w+) ", read("python.md"))) == set(guidecap.__all__)


def test_a_stale_entry_is_rewritten_and_the_site_gets_mkdocstrings_in_its_place():
    marker = "<!-- api: caption_metrics.metric.Metric per_image -->\n"
    page = with_api(f"<!-- api: guidecap.export -->\n\nBetween.\n{marker}\nStale.\n<!-- end -->\nAfter.\n")
    assert "`export(run, folder, *, stage=None, " in page and "- `per_image(corpus)`: " in page
    assert "Stale" not in page and with_api(page) == page
    assert for_mkdocstrings(page).split() == [
        *(":::", "guidecap.export", "options:", "members:", "[]", "Between."),
        *(":::", "caption_metrics.metric.Metric", "options:", "members:", "['per_image']", "After."),
    ]
