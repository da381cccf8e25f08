"""Text files as editors and spreadsheets save them."""

import gzip
import io
import logging
import re
import zlib
from pathlib import Path

from datamodules.errors import DataError
from datamodules.io.paths import user_path
from datamodules.limits import ALWAYS_UNPACKED_BYTES, MAX_EXPANSION, MAX_FILE_BYTES

log = logging.getLogger(__name__)

ENCODING_ADVICE = "save the file as UTF-8, or name its encoding with --encoding"


def read_text(path: Path, encoding: str | None = None) -> str:
    """With plain newlines. The encoding is detected unless given, so give it for a file that we wrote."""
    return decode(read_bytes(path), path, encoding)


def read_bytes(path: Path) -> bytes:
    """Unpacked, if the file is gzipped."""
    try:
        if user_path(path).stat().st_size > MAX_FILE_BYTES:
            raise DataError(
                f"{path} is larger than {MAX_FILE_BYTES // 10**9} GB. Split it into several files."
            )
        data = user_path(path).read_bytes()
        return _gunzipped(data, path) if data.startswith(b"\x1f\x8b") else data
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(
            f"{path} is not a complete gzip file ({error}). Download or copy it again."
        ) from error
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}.") from error


def _gunzipped(data: bytes, path: Path) -> bytes:
    with gzip.open(io.BytesIO(data)) as stream:
        while stream.read(2**20):  # Measured before any of it is kept.
            check_unpacked_size(path, len(data), stream.tell(), "unpack it first")
        stream.seek(0)
        return stream.read()


def check_unpacked_size(path: Path, packed: int, unpacked: int, remedy: str) -> None:
    limit = min(max(MAX_EXPANSION * packed, ALWAYS_UNPACKED_BYTES), MAX_FILE_BYTES)
    if unpacked > limit:
        raise DataError(
            f"{path} unpacks to over {limit // 10**6:,} MB, which is the limit for a compressed file of "
            f"its size. If it is the right file, {remedy}."
        )


def decode(data: bytes, path: Path, encoding: str | None = None) -> str:
    if not (name := encoding or _detected(data)):
        raise DataError(f"{path} is not a text file. If it is one, {ENCODING_ADVICE}.")
    try:
        text = data.decode(name).removeprefix("\ufeff")
    except LookupError:
        raise DataError(f"--encoding {name} is not known. Try utf-8, cp1252, gb18030 or the like.") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise DataError(f"{path}, line {line}: not {name} text. Fix the line, {ENCODING_ADVICE}.") from None
    is_ascii = len(text) == len(data) and text.isascii()  # Which chardet reports under a superset's name.
    if not (encoding or is_ascii or name.lower().startswith("utf-8")):
        words = dict.fromkeys(re.findall(r"\b[a-zA-Z]{0,12}[^\x00-\x7f]\w{0,12}", text)[:4])
        log.info(
            "Reading %s as %s%s. If that is wrong, %s.",
            path,
            name,
            f" ({' '.join(words)})" * bool(words),
            ENCODING_ADVICE,
        )
    return re.sub(r"\r+\n|\r", "\n", text) if "\r" in text else text


def _detected(data: bytes) -> str | None:
    import chardet  # Here, because its import would double the time of `--help`.

    # Its defaults look only at the start, and consider encodings that no one has used for decades.
    era = chardet.EncodingEra.MODERN_WEB
    return chardet.detect(data, max_bytes=len(data) or 1, encoding_era=era, prefer_superset=True)["encoding"]
