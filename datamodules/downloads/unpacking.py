"""Unpacks a zip file without trusting it."""

import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from datamodules.errors import DataError
from datamodules.io.atomic import atomic_file
from datamodules.io.progress import track


def unpack(archive: Path, folder: Path) -> None:
    """Writes only plain files, only inside `folder`, and never over an existing file."""
    try:
        with zipfile.ZipFile(archive) as zipped:
            members = [
                item for item in zipped.infolist() if not item.is_dir() and "__MACOSX" not in item.filename
            ]
            targets = [_target(member, archive, folder) for member in members]
            wanted = [pair for pair in zip(members, targets, strict=True) if not _already_there(*pair)]
            folder.mkdir(parents=True, exist_ok=True)
            needed, free = sum(member.file_size for member, _ in wanted), shutil.disk_usage(folder).free
            if needed > free:
                raise DataError(
                    f"{archive} unpacks to {needed / 1e9:.1f} GB, but {folder} has only {free / 1e9:.1f} GB "
                    "free. Free some space, or name another folder."
                )
            partial = folder / ".unpacking.partial"
            for member, target in track(wanted, f"Unpacking {archive.name}", len(wanted)):
                with zipped.open(member) as source, partial.open("wb") as file:
                    shutil.copyfileobj(source, file)
                target.parent.mkdir(parents=True, exist_ok=True)
                partial.replace(target)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DataError(
            f"{archive} is not a complete zip file ({error}). Remove it and try again."
        ) from error


def copy_into(file: Path, folder: Path) -> None:
    """For a download that is no archive."""
    content, target = file.read_bytes(), folder / file.name
    if target.exists() and target.read_bytes() != content:
        raise DataError(
            f"{target} exists and differs from the downloaded file. Move it away, or name another folder."
        )
    with atomic_file(target) as copy:
        copy.write(content)


def _target(member: zipfile.ZipInfo, archive: Path, folder: Path) -> Path:
    name = PurePosixPath(member.filename.replace("\\", "/"))
    if name.is_absolute() or ".." in name.parts:
        raise DataError(
            f"{archive} would write outside its folder ({member.filename!r}), so it was not unpacked."
        )
    return folder / name


def _already_there(member: zipfile.ZipInfo, target: Path) -> bool:
    if not target.exists():
        return False
    if target.stat().st_size != member.file_size:
        raise DataError(
            f"{target} exists and differs from the file in the archive. Move it away, or name another folder."
        )
    return True
