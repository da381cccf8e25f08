"""CHAIR (Rohrbach et al. 2018): how often a caption names one of COCO's objects that is not there."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from caption_metrics.coco import read_instances
from caption_metrics.errors import ScoringError, name_some
from caption_metrics.metric import Corpus, Metric

SYNONYMS = "synonyms.txt"
_FIX = "Run `guidecap download chair FOLDER`, and then use --metrics chair=FOLDER."

# The authors' exceptions: phrases in which the first word is no object of its own.
_ANIMALS = ("bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe")
_QUALIFIED = [
    *(f"{age} {animal}" for age in ("baby", "adult") for animal in (*_ANIMALS, "animal", "cub")),
    *("passenger jet", "passenger train", "home plate", "train track"),
]
_PLURAL_ENDINGS = {
    **{"$": "s", "(?<=[sxo])$|(?<=[cs]h)$": "es", "(?<=[^aeiou])y$": "ies", "fe?$": "ves"},
    **{"man$": "men", "child$": "children", "mouse$": "mice", "goose$": "geese"},
}


class Chair(Metric):
    labels = {"CHAIRs": "CHAIRs", "CHAIRi": "CHAIRi"}
    lower_is_better = ("CHAIRs", "CHAIRi")
    reads_files = True

    def __init__(self, annotations: str | Path = "") -> None:
        """`annotations` is COCO's instances_*.json or a folder of them, with synonyms.txt alongside."""
        if not annotations:
            raise ScoringError(f"chair needs COCO's instance annotations and a list of synonyms. {_FIX}")
        path = Path(annotations).expanduser()
        path = path / "annotations" if (path / "annotations").is_dir() else path
        # In reverse, because Karpathy's test images are all in val2014, which is half as large.
        self._files = [path] if path.is_file() else sorted(path.glob("instances_*.json"), reverse=True)
        if not self._files:
            raise ScoringError(f"{path} has no instances_*.json. {_FIX}")
        synonyms = self._files[0].with_name(SYNONYMS)
        if not synonyms.is_file():
            raise ScoringError(f"{synonyms} is missing. {_FIX}")
        self._objects = _read_synonyms(synonyms)
        digest = hashlib.sha256(json.dumps(self._objects, sort_keys=True).encode()).hexdigest()
        self.signature = f"synonyms-{digest[:12]}"

    def per_image(self, corpus: Corpus) -> dict[str, list[Any]]:
        """An object is there if it is annotated, or if a reference names it."""
        counts = []
        for caption, references, annotated in zip(
            corpus.captions, corpus.references, self._annotated(corpus.ids), strict=True
        ):
            present = annotated.union(*map(self.objects_in, references))
            named = list(self.objects_in(caption))
            counts.append((sum(name not in present for name in named), len(named)))
        return {"CHAIRs": [absent > 0 for absent, _ in counts], "CHAIRi": counts}

    def objects_in(self, caption: str) -> Iterator[str]:
        """The longest phrase wins, so a hot dog is no dog."""
        words = caption.split()
        if {"toilet", "toilets"} & set(words):  # Its seat is no chair.
            words = [word for word in words if word not in ("seat", "seats")]
        while words:
            length = next((n for n in (3, 2) if " ".join(words[:n]) in self._objects), 1)
            if found := self._objects.get(" ".join(words[:length])):
                yield found
            words = words[length:]

    def _annotated(self, ids: Sequence[str]) -> list[set[str]]:
        found: dict[str, set[str]] = {}
        for path in self._files:
            found |= self._read_instances(path)
            if not (unknown := [image for image in ids if image not in found]):
                return [found[image] for image in ids]
        raise ScoringError(
            f"The annotations in {self._files[0].parent} lack the images {name_some(unknown)}. CHAIR can "
            "only score images that have COCO's ids or file names."
        )

    def _read_instances(self, path: Path) -> dict[str, set[str]]:
        """Each image's objects, under both its id and its file name."""
        try:
            coco = read_instances(path)
            objects = {}
            for image in coco.dataset["images"]:
                categories = (coco.cats[each["category_id"]] for each in coco.imgToAnns[image["id"]])
                names = (category["name"].lower() for category in categories)
                found = {self._objects.get(name, name) for name in names}
                objects[str(image["id"])] = objects[image.get("file_name", "")] = found
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ScoringError(
                f"{path} is not COCO's instance annotations ({error!r:.80}). {_FIX}"
            ) from error
        if not {"annotations", "categories"} <= coco.dataset.keys():  # Every object would count as absent.
            raise ScoringError(f"{path} is not COCO's instance annotations: it lists no objects. {_FIX}")
        return objects


def _read_synonyms(path: Path) -> dict[str, str]:
    """From every phrase, singular and plural, to its object. Each line is an object and its other names."""
    try:
        lines = path.read_text(encoding="utf-8-sig").lower().splitlines()
    except UnicodeDecodeError as error:
        raise ScoringError(f"{path} is not UTF-8 text. {_FIX}") from error
    rows = [[" ".join(name.split()) for name in line.split(",") if name.strip()] for line in lines]
    objects = {name: row[0] for row in rows for name in row}
    if not objects:
        raise ScoringError(f"{path} is empty. {_FIX}")
    objects |= {phrase: objects.get(phrase.split()[1], "") for phrase in _QUALIFIED}
    plurals = {
        re.sub(singular, plural, phrase): found
        for phrase, found in objects.items()
        for singular, plural in _PLURAL_ENDINGS.items()
    }
    return plurals | objects
