"""Every command's help, which takes the place of all that follows the line `<!-- commands -->`."""

import inspect
import re
from collections import defaultdict
from typing import Any

import typer

from guidecap.cli import app

MARKER = "<!-- commands -->\n"


def with_commands(page: str) -> str:
    commands = typer.main.get_group(app).commands
    rows = [
        f"| [`{name}`](#guidecap-{name}) | {_escaped(_paragraphs(command)[0])} |"
        for name, command in commands.items()
    ]
    parts = ["\n".join(["| Command | What it does |", "|---|---|", *rows])]
    for name, command in commands.items():
        parts += _section(name, command)
    return page[: page.index(MARKER)] + MARKER + "\n" + "\n\n".join(parts) + "\n"


def _section(name: str, command: Any) -> list[str]:
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each not in arguments and not each.hidden]
    usage = " ".join(["guidecap", name, *map(_argument, arguments), "[OPTIONS]"])
    parts = [f"## guidecap {name}", f"`{usage}`", *map(_escaped, _paragraphs(command))]
    if arguments:
        rows = [f"| `{_argument(each)}` | {_help(each)} |" for each in arguments]
        parts.append("\n".join(["| Argument | Meaning |", "|---|---|", *rows]))
    panels = defaultdict(list)
    for option in sorted(options, key=lambda option: bool(option.rich_help_panel)):
        panels[option.rich_help_panel].append(f"| {_option(option)} | {_default(option)} | {_help(option)} |")
    for panel, rows in panels.items():
        parts += [f"**{panel}**"] if panel else []
        parts.append("\n".join(["| Option | Default | Meaning |", "|---|---|---|", *rows]))
    return parts


def _paragraphs(command: Any) -> list[str]:
    texts = (inspect.cleandoc(text) for text in (command.help, command.epilog) if text)
    return [paragraph for text in texts for paragraph in text.split("\n\n")]


def _value(parameter: Any) -> str:
    return parameter.metavar or parameter.name.upper()


def _argument(argument: Any) -> str:
    name = _value(argument) + ("..." if argument.nargs == -1 and not argument.metavar else "")
    return name if argument.required or name.startswith("[") else f"[{name}]"


def _option(option: Any) -> str:
    value = "" if option.is_flag else " " + _value(option).replace("|", "/")
    return ", ".join(f"`{name}{value}`" for name in option.opts + option.secondary_opts)


def _default(option: Any) -> str:
    if option.required:
        return "required"
    if isinstance(option.show_default, str):
        return _escaped(option.show_default)
    if option.default in (None, "", [], ()) or (option.is_flag and not option.secondary_opts):
        return ""
    if option.is_flag:
        return f"`{(option.opts if option.default else option.secondary_opts)[0]}`"
    return f"`{option.default}`"


def _help(parameter: Any) -> str:
    return _escaped(parameter.help or "")


def _escaped(text: str) -> str:
    """Help is plain text, apart from its `code`."""
    words = " ".join(text.split())
    special = {"<": "&lt;", "&": "&amp;"}
    return re.sub(r"(`[^`]*`)|[<&*|\\]", lambda mark: mark[1] or special.get(mark[0], "\\" + mark[0]), words)
