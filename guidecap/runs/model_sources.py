"""Where a trained model is: a run, a checkpoint, an export or `hf:OWNER/NAME`. Finding one needs no torch."""

import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from guidecap.errors import ExperimentError
from guidecap.runs.export_layout import EXPORT_CONFIG
from guidecap.runs.folder import RunFolder
from lightning_modules.catalogue import END_TO_END, captioning_stages, with_end_to_end

if TYPE_CHECKING:
    from datamodules.dataset import Dataset
    from lightning_modules.checkpointing import Header

log = logging.getLogger(__name__)

HUB = "hf:"


class StoredModel(NamedTuple):
    path: Path
    header: "Header"
    weights: dict[str, Any]
    steps: int | None = None  # that its stage had taken, where that is known


def is_export(source: Path) -> bool:
    return str(source).startswith(HUB) or (source / EXPORT_CONFIG).is_file()


def find_checkpoint(run: Path, stage: str | None = None) -> Path:
    """The best checkpoint of `stage`, or of the last stage that writes captions."""
    if run.is_file() or is_export(run):
        return run
    folder = RunFolder(run)
    stages = captioning_stages(folder.record().stages)
    trained = [name for name in stages if folder.best(name).exists()]
    if stage and stage not in stages:
        raise ExperimentError(f"{run} captions images only after {' or '.join(stages)}, not after {stage}.")
    folder.check_kept(stage or stages[-1])
    if not trained or (stage and stage not in trained):
        how = "with until=null" if folder.stopped_at() else "again"
        raise ExperimentError(
            f"{run} has no {stage or stages[0]} checkpoint yet. Run its train command {how}."
        )
    if not folder.finished(stage or stages[-1]) and folder.stopped_at() != (stage or trained[-1]):
        log.warning("%s is unfinished. Using the best %s checkpoint so far.", run, stage or trained[-1])
    return folder.best(stage or trained[-1])


def read_model(source: Path, stage: str | None = None, trust_code: bool = False) -> StoredModel:
    """A run folder's model searches as its config.yaml says, since a later launch may have changed that."""
    folder = RunFolder(source)
    path, steps = find_checkpoint(folder.path, stage), None

    from guidecap.config.declarations import method_class
    from guidecap.config.keys import checked, flatten
    from guidecap.runs.checkpoint_files import read_checkpoint
    from guidecap.runs.exports import read_export

    if is_export(path):
        file = partial(_download, str(path)) if str(path).startswith(HUB) else path.joinpath
        header, weights = read_export(path, file, trust_code)
    else:
        header, content = read_checkpoint(path)
        weights, steps = content["state_dict"], content.get("global_step")
    if folder.holds_run(folder.path) and (search := folder.last_config().get("search")):
        header.config |= checked(flatten({"search": search}), str(folder.config), header.config["method"])
    stages = captioning_stages(method_class(header.config["method"]).stages)
    stages = list(with_end_to_end(stages)) if END_TO_END in (stage, header.stage) else stages
    if header.stage not in stages or stage not in (None, header.stage):
        wanted = stage or " or ".join(stages)
        raise ExperimentError(f"{path} is from the {header.stage} stage. Give a checkpoint of {wanted}.")
    return StoredModel(path, header, weights, steps)


def _download(repository: str, name: str) -> Path:
    """`OWNER/NAME`, or `OWNER/NAME@REVISION`."""
    from huggingface_hub import hf_hub_download

    owner_and_name, _, revision = repository.removeprefix(HUB).partition("@")
    try:
        return Path(hf_hub_download(owner_and_name, name, revision=revision or None))
    except Exception as error:  # The hub's client raises many kinds.
        reason = " ".join(str(error).split())
        raise ExperimentError(f"{repository} cannot be fetched as a guidecap export: {reason}") from error


def check_features(dataset: "Dataset", header: "Header", model: Path | str) -> None:
    from datamodules.features.clip_activation import activation_of
    from datamodules.features.extractors import same_features

    manifest, widths = dataset.manifest, (header.shape["region_width"], header.shape["pooled_width"])
    if (manifest.region_width, manifest.pooled_width) != widths:
        difference = (
            f"its region and global vectors are {manifest.region_width} and {manifest.pooled_width} "
            f"wide, and the model's are {widths[0]} and {widths[1]}"
        )
    elif not same_features(manifest.extractor, header.extractor):
        difference = (
            f"its features come from {_described(manifest.extractor, header.extractor)}, "
            f"and the model's from {_described(header.extractor, manifest.extractor)}"
        )
    else:
        return
    ours, theirs = manifest.extractor or {}, header.extractor or {}
    option = ""
    if ours.get("backbone") == theirs.get("backbone") and activation_of(ours) != activation_of(theirs):
        option = f" with --activation {activation_of(theirs) or 'gelu'},"
    raise ExperimentError(
        f"{dataset.path} does not fit {model}: {difference}. Prepare it{option} as the training data was."
    )


def _described(extractor: dict[str, Any] | None, other: dict[str, Any] | None) -> str:
    """Its backbone, with the settings that differ if the other has the same backbone."""
    if not extractor:
        return "imported files"
    backbone = extractor.get("backbone", extractor["kind"])
    if not other or other.get("backbone") != extractor.get("backbone"):
        return backbone
    keys = sorted(key for key in extractor | other if extractor.get(key) != other.get(key))
    return f"{backbone} with {', '.join(f'{key}={extractor.get(key)}' for key in keys)}"
