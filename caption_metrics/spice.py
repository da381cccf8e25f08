"""SPICE, from pycocoevalcap's jar. Its own wrapper downloads into, and writes inside, the package."""

import json
import logging
import os
import re
import tempfile
from pathlib import Path

from caption_metrics.cache import cache_folder
from caption_metrics.java import JavaError, JavaProcess, bundled
from caption_metrics.metric import Corpus, Measured, Metric
from caption_metrics.overlap import Captions, References

log = logging.getLogger(__name__)

FOLDER_VARIABLE = "GUIDECAP_SPICE"
CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
CORENLP_ARCHIVE = "https://nlp.stanford.edu/software/stanford-corenlp-full-2015-12-09.zip"
NEWEST_JAVA = 14  # SPICE writes its result with the JavaScript engine that Java 15 removed.
PATIENCE_SECONDS = 4 * 3600.0  # It prints nothing until it has parsed every caption.


class Spice(Metric):
    labels = {"SPICE": "SPICE"}

    def measure(self, corpus: Corpus) -> Measured:
        if not corpus.latin:
            raise JavaError("it parses only English")
        return spice(corpus.captions, corpus.references)


def spice(captions: Captions, references: References) -> Measured:
    folder = _corenlp_folder()
    _check_needs(folder)
    # The jar's manifest finds the rest of its libraries beside it.
    jars = [bundled("spice/spice-1.0.jar"), *(folder / name for name in CORENLP_JARS)]
    images = [
        {"image_id": image, "test": caption, "refs": list(truths)}
        for image, (caption, truths) in enumerate(zip(captions, references, strict=True))
    ]
    log.info("Computing SPICE, which parses every caption and can take many minutes.")
    with tempfile.TemporaryDirectory() as scratch:
        request, answer = Path(scratch, "captions.json"), Path(scratch, "scores.json")
        request.write_text(json.dumps(images))
        program = ["-Xmx8G", "-cp", os.pathsep.join(map(str, jars)), "edu.anu.spice.SpiceScorer"]
        with JavaProcess([*program, request, "-out", answer, "-silent"], PATIENCE_SECONDS) as java:
            java.read_to_end()
        try:
            by_image = {
                item["image_id"]: item["scores"]["All"]["f"] for item in json.loads(answer.read_text())
            }
            scores = [float(by_image[image] or 0) for image in range(len(images))]
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise JavaError(f"Java left no readable result ({error!r})") from error
    return {"SPICE": sum(scores) / len(scores)}, {"SPICE": scores}


def _corenlp_folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or cache_folder("spice")).expanduser()


def _check_needs(folder: Path) -> None:
    needs = []
    version = _java_version()
    if version > NEWEST_JAVA:
        needs.append(f"Java 8 to {NEWEST_JAVA} first on the PATH, not Java {version}")
    if missing := [name for name in CORENLP_JARS if not (folder / name).is_file()]:
        needs.append(
            f"{' and '.join(missing)} from {CORENLP_ARCHIVE} in {folder}, "
            f"or in a folder named by {FOLDER_VARIABLE}"
        )
    if needs:
        raise JavaError("it needs " + "; and ".join(needs))


def _java_version() -> int:
    with JavaProcess(["-version"], patience=60) as java:
        java.read_to_end()
        version = re.search(r'version "(?:1\.)?(\d+)', java.error_output())
    if not version:
        raise JavaError("Java did not report its version")
    return int(version[1])
