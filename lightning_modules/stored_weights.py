"""Leaving out of a checkpoint the weights that the module's constructor gives again.

A placeholder in the state dict stands for what is left out, so it goes wherever the weights go:
`PART.pretrained:NAME` holds the digests of that part's frozen tensors, and `PART.untrained:` is empty.
"""

from collections.abc import Iterable, Iterator, Mapping

import torch
import xxhash
from torch import Tensor, nn

from datamodules.errors import DataError
from lightning_modules.blocks.pretrained import pretrained_parts, public_name

PRETRAINED, UNTRAINED = ".pretrained:", ".untrained:"

Weights = Mapping[str, Tensor]


def tensor_digest(tensor: Tensor) -> int:
    content = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data
    return xxhash.xxh3_64_intdigest(content) >> 1  # To fit an int64.


def pretrained_tensors(module: nn.Module) -> Iterator[tuple[str, str, dict[str, Tensor]]]:
    """Each pretrained part's path, source and tensors. One that is tied to another layer has both keys."""
    everything = module.state_dict(keep_vars=True)
    for path, source, part in pretrained_parts(module):
        own = {id(each) for each in (*part.parameters(), *part.buffers())}
        yield path, source, {key: each for key, each in everything.items() if id(each) in own}


def without_untrained(weights: Weights, parts: Iterable[str]) -> dict[str, Tensor]:
    kept = dict(weights)
    for part in parts:
        kept = {key: each for key, each in kept.items() if not f"{key}.".startswith(f"{part}.")}
        kept[part + UNTRAINED] = torch.zeros(0, dtype=torch.uint8)
    return kept


def without_pretrained(
    weights: Weights, module: nn.Module, reloadable: Mapping[str, int | None]
) -> dict[str, Tensor]:
    """`reloadable` has the digest of each tensor that may be left out, as a new module would have it."""
    kept = dict(weights)
    for path, source, tensors in pretrained_tensors(module):
        digests = {key: tensor_digest(kept[key]) for key in tensors if key in kept and key in reloadable}
        if same := {key: digest for key, digest in digests.items() if digest == reloadable[key]}:
            kept = {key: each for key, each in kept.items() if key not in same}
            kept[path + PRETRAINED + public_name(source)] = torch.tensor(sorted(set(same.values())))
    return kept


def reloaded(weights: Weights, module: nn.Module) -> dict[str, Tensor]:
    """The module's own pretrained tensors that `weights` leave out. It refuses any that have changed."""
    stored = {key.partition(PRETRAINED)[0]: key for key in weights if PRETRAINED in key}
    found: dict[str, Tensor] = {}
    for path, source, tensors in pretrained_tensors(module) if stored else ():
        if placeholder := stored.get(path):
            expected = set(weights[placeholder].tolist())
            digests = {key: tensor_digest(each) for key, each in tensors.items() if key not in weights}
            if not expected <= set(digests.values()):
                raise DataError(
                    f"The model was trained with different weights in `{path}` from those that {source} has "
                    "now. The checkpoint stores only their checksums, so restore the files or the revision "
                    f"of {placeholder.partition(PRETRAINED)[2]} that it was trained with, or train a new "
                    "model."
                )
            found |= {key: tensors[key].detach() for key, digest in digests.items() if digest in expected}
    return found


def left_untrained(weights: Weights, module: nn.Module) -> dict[str, Tensor]:
    """The module's own tensors, for the parts that `weights` say were still untrained."""
    parts = tuple(key.removesuffix(UNTRAINED) + "." for key in weights if key.endswith(UNTRAINED))
    return {key: each for key, each in module.state_dict().items() if f"{key}.".startswith(parts)}


def without_placeholders(weights: Weights) -> dict[str, Tensor]:
    return {key: each for key, each in weights.items() if PRETRAINED not in key and UNTRAINED not in key}
