"""Puts the two CoreNLP jars that SPICE needs in a folder: python fetch_spice.py FOLDER [URL]

It runs before guidecap is installed, so that a change of code does not fetch them again.
"""

import shutil
import sys
import tempfile
import urllib.request
import zipfile
from pathlib import Path

ARCHIVE = "https://nlp.stanford.edu/software/stanford-corenlp-full-2015-12-09.zip"
JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")


def fetch(folder: str, url: str = ARCHIVE) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    with urllib.request.urlopen(url, timeout=120) as response, tempfile.TemporaryFile() as download:
        shutil.copyfileobj(response, download)
        with zipfile.ZipFile(download) as archive:
            for jar in JARS:
                Path(folder, jar).write_bytes(archive.read(f"{Path(ARCHIVE).stem}/{jar}"))


if __name__ == "__main__":
    fetch(*sys.argv[1:])
