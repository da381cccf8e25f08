"""WebDataset shards: tar files in which 17.jpg has its captions in 17.txt or 17.json."""

import tarfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from datamodules.captions.columns import Columns, read_records
from datamodules.captions.fields import Described
from datamodules.captions.json_files import parse_json
from datamodules.captions.records import CaptionedImage, Mention, split_called
from datamodules.errors import DataError
from datamodules.images.members import container_at, open_file
from datamodules.images.pictures import is_image_name
from datamodules.io.text_files import decode

PICTURE = "__key__"
SIDECARS = (".txt", ".text", ".caption", ".json")


def is_shard(path: Path) -> bool:
    """Whether the tar file begins with both pictures and captions, as an archive of only one does not."""
    with suppress(tarfile.TarError, OSError, EOFError, zlib.error), tarfile.open(path) as tar:
        names = [member.name.lower() for member in islice(tar, 20)]
        return any(map(is_image_name, names)) and any(name.endswith(SIDECARS) for name in names)
    return False


def read_shard(path: Path, label: str, described: Described, encoding: str | None) -> Iterator[Mention]:
    """`label` is the shard's name, with which its images' names begin."""
    samples = _samples(list(container_at(path).numbers))
    names = {f"{path}, {name}": name for name in samples}
    records, mentions = [], list[Mention]()
    for place, name in names.items():
        try:
            records.append((place, _record(path, samples[name], encoding) | {PICTURE: name}))
        except DataError as error:
            mentions.append(str(error))
    if not any(samples.values()):
        mentions += [CaptionedImage(name, name, (), place=place) for place, name in names.items()]
    else:
        has_text = any("txt" in record for _, record in records)
        caption = (
            described.caption.removeprefix("json.") if described.caption else "txt" if has_text else None
        )
        described = Described(described.image or PICTURE, caption, described.keep)
        mentions += read_records(((place, _completed(each, described)) for place, each in records), described)
    for mention in mentions:
        if isinstance(mention, str):
            yield mention
        else:
            name = names[mention.place]
            split = mention.split or split_called(name.partition("/")[0])
            unread = tuple(field for field in mention.unread if field != PICTURE)
            yield replace(mention, file=f"{label}/{name}", split=split, picture=path / name, unread=unread)


def _samples(names: list[str]) -> dict[str, list[str]]:
    """Each picture, with its files of text: 17.txt, 17.jpg.txt or 17.caption.txt."""
    samples: dict[str, list[str]] = {name: [] for name in names if is_image_name(name)}
    keys = Counter(map(_key, samples))
    owners = {_key(name): name for name in samples if keys[_key(name)] == 1}
    owners |= {name.rpartition(".")[0]: name for name in samples} | {name: name for name in samples}
    for name in names:
        owner = owners.get(name.rpartition(".")[0]) or owners.get(_key(name))
        if owner and name.lower().endswith(SIDECARS):
            samples[owner].append(name)
    return samples


def _key(name: str) -> str:
    """WebDataset's key ends at the first dot of the file's own name."""
    path = PurePosixPath(name)
    return str(path.parent / path.name.partition(".")[0])


def _record(shard: Path, sidecars: list[str], encoding: str | None) -> dict[str, Any]:
    """The fields of the JSON, and the lines of the text as `txt`."""
    record: dict[str, Any] = {}
    lines: dict[str, list[str]] = {}
    for name in sidecars:
        with open_file(path := shard / name) as file:
            # The format is UTF-8, and one caption is too short to detect another encoding from.
            text = decode(file.read(), path, encoding or "utf-8")
        if name.lower().endswith(".json"):
            fields = parse_json(text, path)
            record |= fields if isinstance(fields, dict) else {"captions": fields}
        else:
            lines[name] = text.strip().split("\n")
    if lines:  # With both, the .txt holds tags.
        record["txt"] = lines[min(lines, key=lambda name: ("caption" not in name.split("."), len(name)))]
    return record


def _completed(record: dict[str, Any], described: Described) -> dict[str, Any]:
    """A picture with no text beside it has the caption in its JSON, if it has any."""
    if described.caption == "txt" and "txt" not in record:
        row = list(record.values())
        own = Columns.named(list(record), Described()).captions
        return record | {"txt": own[0].of(row) if own else None}
    if record.keys() == {PICTURE}:
        return record | {described.caption or "caption": None}
    return record
