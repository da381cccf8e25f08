"""`make docs`: rewrites what the reference pages take from the code, and leaves their other prose alone."""

from pathlib import Path

from docs.tools.api_lists import with_api
from docs.tools.command_tables import with_commands
from docs.tools.key_tables import with_tables

FOLDER = Path(__file__).parents[1] / "reference"
PAGES = {"config.md": with_tables, "commands.md": with_commands, "python.md": with_api}

if __name__ == "__main__":
    for name, renewed in PAGES.items():
        page = FOLDER / name
        page.write_text(renewed(page.read_text(encoding="utf-8")), encoding="utf-8")
