"""Identity is content: a dataset, a model and a user's code are each known by a digest of what they hold."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import xxhash

from datamodules.store.manifest import FIELDS
from guidecap.config.declarations import import_named
from guidecap.runs.user_code import sources_of

if TYPE_CHECKING:
    from torch import Tensor

    from datamodules.dataset import Dataset


def dataset_digest(dataset: "Dataset") -> str:
    """Of its captions, splits, extra fields, pictures and extractor, which are the same on any machine.

    Features, which another CPU may round differently, stand in only where no pictures are known.
    """
    extractor = dataset.manifest.extractor or {}
    images = [(image.id, image.split, image.captions) for image in dataset.images]
    described: list[Any] = [images, {key: value for key, value in extractor.items() if key != "weights"}]
    if dataset.fields:
        described.append(dataset.manifest.checksums[FIELDS])
    content = dataset.pictures if extractor else dataset.checksums
    return xxhash.xxh3_64_hexdigest(json.dumps(described, sort_keys=True).encode() + content.tobytes())


def weights_digest(weights: Mapping[str, "Tensor"]) -> str:
    import torch

    digest = xxhash.xxh3_64()
    for _, tensor in sorted(weights.items()):
        digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def code_digest(code: Any) -> str | None:
    """Of the user's files behind a `module:name`, class, function or instance. None if there are none.

    Comments and layout do not count, and nor does guidecap, so an upgrade changes no digest.
    """
    if isinstance(code, str):
        sources = sources_of(import_named(code, "code"), code.partition(":")[0]) if ":" in code else []
    else:
        sources = sources_of(code)
    return xxhash.xxh3_64_hexdigest(json.dumps(sources).encode()) if sources else None
