import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from datamodules.errors import DataError
from guidecap.errors import ExperimentError
from guidecap.runs.cleaning import Cleaning, plan_cleaning
from guidecap.runs.finding import find_runs

log = logging.getLogger(__name__)


def clean(
    folders: Annotated[
        list[Path],
        typer.Argument(
            metavar="FOLDER...", help="One or more run folders, or a folder of runs such as a study's."
        ),
    ],
    yes: Annotated[
        bool, typer.Option("--yes", help="Delete the files. Without it, they are only listed.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the list of files as JSON.")] = False,
) -> None:
    """List the files that finished runs no longer need, and delete them with --yes.

    These are the checkpoints for resuming, and offline W&B runs that have been uploaded.
    A cleaned run keeps its best checkpoints, but its stages cannot be given more epochs.
    """
    if not (runs := find_runs(folders, follow_links=False)):
        raise ExperimentError(
            f"There are no runs in {', '.join(map(str, folders))}. Name the folder that you gave as out= to "
            "`guidecap train` or `study`."
        )
    cleanings = plan_cleaning(runs)
    refused = [each for each in cleanings if yes and each.files and not _deleted(each)]
    files = {
        str(path): size for each in cleanings if each not in refused for path, size in each.files.items()
    }
    skipped = {str(each.folder.path): each.skipped for each in cleanings if each.skipped}
    facts = {"deleted": yes, "bytes": sum(files.values()), "files": files, "skipped": skipped}
    print(json.dumps(facts, indent=2) if as_json else _text(files, skipped, yes))
    if refused:
        raise ExperimentError(f"{len(refused)} run(s) could not be cleaned.")


def _deleted(cleaning: Cleaning) -> bool:
    try:
        cleaning.delete()
    except (ExperimentError, DataError, OSError) as error:
        log.warning("%s was not cleaned: %s", cleaning.folder.path, error)
        return False
    return True


def _text(files: dict[str, int], skipped: dict[str, str], deleted: bool) -> str:
    from rich.filesize import decimal

    lines = [f"{decimal(size):>10}  {path}" for path, size in files.items()]
    lines += [f"{path} is left alone, because {reason}." for path, reason in skipped.items()]
    total = decimal(sum(files.values()))
    if not files:
        lines.append("Nothing was deleted." if deleted else "There is nothing to delete.")
    elif deleted:
        lines.append(f"Deleted {total}.")
    else:
        lines.append(
            f"Add --yes to delete {total}. After that, these runs' stages cannot be given more epochs."
        )
    return "\n".join(lines)
