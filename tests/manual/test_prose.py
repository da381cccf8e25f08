"""What the manual names outside its code blocks: links, commands, options and keys."""

import re
import shlex
from fnmatch import filter as matching

import pytest
import typer

from guidecap.cli import COMMANDS, app
from guidecap.config.keys import key_types
from tests.manual.pages import PAGES, prose

OPTIONS = {
    name: {"--help", *(option for each in command.params for option in each.opts + each.secondary_opts)}
    for name, command in typer.main.get_command(app).commands.items()
}
NOT_OUR_OPTIONS = {"--gpus-per-task", "--key"}  # SLURM's, and a placeholder
NOT_A_KEY = re.compile(r".*\.(py|md|ckpt|json|csv|yaml|safetensors)|captions\.masked")
pytestmark = pytest.mark.parametrize("page", sorted(PAGES))


def spans(page):
    text = prose(page)
    if page == "from-imagecaptioning-pytorch.md":  # Its first column is the other project's.
        text = re.sub(r"^\|[^|]*", "", text, flags=re.MULTILINE)
    return re.findall(r"`([^`]+)`", text)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = PAGES[page].parent / (file or page)
        assert target.exists() and (not anchor or anchor in anchors(target.name)), link


def test_commands_and_options_exist(page):
    for span in spans(page):
        words = span.removeprefix("guidecap ").split()
        if span.startswith("guidecap ") or words[0] in COMMANDS:
            assert words[0] in COMMANDS, span
            known = OPTIONS[words[0]]
        elif span.startswith("--"):
            known = NOT_OUR_OPTIONS.union(*OPTIONS.values())
        else:
            continue
        assert {word.partition("=")[0] for word in shlex.split(span) if word.startswith("--")} <= known, span


def test_keys_exist(page):
    sections = "|".join({"STAGE", *(key.partition(".")[0] for key in key_types() if "." in key)})
    for span in spans(page):
        for key in re.findall(rf"(?:^| )((?:{sections})\.[a-z_*]+)(?=$|[=:])", span):
            assert NOT_A_KEY.fullmatch(key) or matching(key_types(), key.replace("STAGE", "cross_entropy")), (
                span
            )
