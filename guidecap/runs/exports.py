"""An exported model: a folder, or a Hugging Face repository, that holds no code and no local path."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from datamodules.io.atomic import atomic_file, write_json
from datamodules.trained_pictures import TrainedPictures
from guidecap.config.keys import checked
from guidecap.errors import ExperimentError
from guidecap.outputs import check_replaceable, stamped, write_output
from guidecap.runs.export_layout import CARD, EXPORT_CONFIG, WEIGHTS
from guidecap.runs.versioned_json import read_versioned, typed_record
from lightning_modules.arguments import from_plain
from lightning_modules.catalogue import METHODS
from lightning_modules.checkpointing import Header
from lightning_modules.options import DataShape, name_and_arguments

FORMAT_VERSION = 3  # 2 had the weights of frozen pretrained parts, and 1 had no `trained_on`.


def check_destination(folder: Path) -> None:
    if folder.is_file() or (not (folder / EXPORT_CONFIG).is_file() and any(folder.glob("[!.]*"))):
        raise ExperimentError(f"{folder} already holds other files. Choose a new or empty folder.")
    check_replaceable(folder / CARD, "folder")


def write_export(folder: Path, header: Header, weights: dict[str, Tensor], card: str) -> None:
    check_destination(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for name in (WEIGHTS, CARD):  # If this is cut short, no earlier model is left under the new config.
        (folder / name).unlink(missing_ok=True)
    # The config first: it marks the folder as an export, which the same command may write again.
    write_json(folder / EXPORT_CONFIG, asdict(replace(header, format_version=FORMAT_VERSION)))
    with atomic_file(folder / WEIGHTS) as file:
        file.write(save({name: tensor.cpu().contiguous().clone() for name, tensor in weights.items()}))
    write_output(folder / CARD, stamped(card.encode()))


def read_export(source: Path, file: Callable[[str], Path], trust_code: bool) -> tuple[Header, dict[str, Any]]:
    """`file` gives the local path of one of the source's files."""
    header = read_versioned(file(EXPORT_CONFIG), _checked_header, FORMAT_VERSION)
    method = str(header.config.get("method"))
    if method not in METHODS and ":" not in method:
        raise ExperimentError(
            f"{source} uses the method {method}, which this version of guidecap does not have. Upgrade "
            "guidecap."
        )
    built_in = checked({"guides": header.config.get("guides", [])}, str(source / EXPORT_CONFIG), "")
    named = [method, *(name_and_arguments(guide)[0] for guide in built_in["guides"] if guide)]
    if (code := [name for name in named if ":" in name]) and not trust_code:
        raise ExperimentError(
            f"{source} would import and run {' and '.join(code)}. If you trust that code, give --trust-code "
            "(trust_code=true as a setting, or trust_code=True in Python)."
        )
    header.config = checked(header.config, str(source / EXPORT_CONFIG), method)
    try:
        return header, load_file(file(WEIGHTS))
    except (SafetensorError, FileNotFoundError) as error:
        raise ExperimentError(
            f"{source / WEIGHTS} is damaged or missing. Copy or export it again."
        ) from error


def _checked_header(**fields: Any) -> Header:
    header = typed_record(Header)(**fields)
    from_plain(DataShape, header.shape)
    TrainedPictures.from_text(header.trained_on)
    return header
