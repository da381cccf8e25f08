"""Fetches and unpacks a dataset's archives. The same call carries on after any interruption."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pooch
import requests

from datamodules.downloads.catalogue import Archive
from datamodules.downloads.unpacking import copy_into, unpack
from datamodules.errors import DataError
from datamodules.io.atomic import write_text
from datamodules.io.lock import FolderLock
from datamodules.io.progress import Progress

log = logging.getLogger(__name__)

RETRIES = 4
MEGABYTE = 10**6


class _Refused(Exception):
    """An answer that asking again would not change."""


def fetch(
    archives: Sequence[Archive], folder: Path, mirror: str | None = None, keep_archives: bool = False
) -> None:
    pooch.get_logger().setLevel(logging.WARNING)
    with FolderLock(folder):
        for archive in archives:
            unpacked = folder / "archives" / f"{archive.name}.unpacked"
            if unpacked.exists():
                log.info("%s is already unpacked.", archive.name)
                continue
            path = folder / "archives" / archive.name
            if was_there := path.exists():  # Perhaps the user's own, so it is neither replaced nor removed.
                _check(path, archive)
            else:
                _fetch_one(
                    archive, f"{mirror.rstrip('/')}/{archive.name}" if mirror else archive.url, path.parent
                )
            (unpack if path.suffix == ".zip" else copy_into)(path, folder / archive.unpack_to)
            write_text(unpacked, "Remove this file to fetch and unpack the archive again.\n")
            if was_there:
                log.info("%s is unpacked, and can be removed.", path)
            elif not keep_archives:
                path.unlink()


def _check(path: Path, archive: Archive) -> None:
    algorithm, _, digest = (archive.checksum or "").partition(":")
    if digest and pooch.file_hash(str(path), algorithm) != digest:
        raise DataError(f"{path} does not have the checksum {archive.checksum}. Move it away, and try again.")


def _fetch_one(archive: Archive, url: str, folder: Path) -> None:
    registry = pooch.Pooch(
        folder,
        "",
        registry={archive.name: archive.checksum},
        urls={archive.name: url},
        retry_if_failed=RETRIES,
    )
    advice = f"Try again, use --mirror, or put the file in {folder} yourself."
    try:
        registry.fetch(archive.name, downloader=partial(_download, size=archive.size))
    except (_Refused, requests.RequestException) as error:
        raise DataError(f"Could not fetch {url}: {error}\n{advice}") from error
    except ValueError as error:
        raise DataError(
            f"{url} does not have the checksum {archive.checksum}, so it was not kept. {advice}"
        ) from error


def _download(
    url: str, output_file: str, registry: pooch.Pooch, check_only: bool = False, size: int | None = None
) -> None:
    """A pooch downloader that resumes; its own would start 13 GB again after a dropped connection."""
    name = url.rpartition("/")[2]
    part = Path(registry.abspath, f"{name}.part")
    held = part.stat().st_size if part.exists() else 0
    log.info("Fetching %s%s", url, f", resuming at {held / MEGABYTE:,.0f} MB" if held else "")
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={held}-"} if held else {})
    with requests.get(url, headers=headers, stream=True, timeout=60) as response:
        if response.status_code == 416:  # What is held is no shorter than the file, so start again.
            part.unlink(missing_ok=True)
        elif 400 <= response.status_code < 500 and response.status_code not in (408, 429):
            raise _Refused(f"the server answered {response.status_code} {response.reason}.")
        response.raise_for_status()
        held = held if response.status_code == 206 else 0
        length = int(response.headers.get("Content-Length", 0))
        if size and length and held + length != size:
            raise _Refused(f"it has {held + length:,} bytes, and the published file has {size:,}.")
        total = (held + length) // MEGABYTE if length else None
        with (
            part.open("ab" if held else "wb") as file,
            Progress(f"{name}, MB", total, held // MEGABYTE) as bar,
        ):
            for chunk in response.iter_content(2**16):
                if size and file.tell() + len(chunk) > size:
                    part.unlink()
                    raise _Refused(f"it is longer than the published file's {size:,} bytes.")
                file.write(chunk)
                bar.advance(file.tell() // MEGABYTE - bar.done)
    part.replace(output_file)
