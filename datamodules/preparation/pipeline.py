"""`guidecap prepare`: from caption files and images or features to a dataset folder."""

import hashlib
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from datamodules.captions.kept_fields import Keep, KeptFields
from datamodules.captions.reading import read_captions
from datamodules.captions.records import SPLITS, CaptionedImage
from datamodules.captions.selection import select_images
from datamodules.captions.splits import DrawnImage, keep_copies_together
from datamodules.dataset import Dataset
from datamodules.errors import DataError
from datamodules.features.array_folders import ArrayFolders
from datamodules.features.extractors import check_trainable, extractor_options
from datamodules.features.image_folder import ImageFolder
from datamodules.features.importing import open_datasets, open_imported
from datamodules.features.reused import ReusedFeatures
from datamodules.features.source import FeatureSource, current_keys
from datamodules.images.file_names import AMBIGUOUS, nearest_in_words
from datamodules.images.places import ImagePlaces
from datamodules.io.lock import FolderInUse
from datamodules.io.paths import user_path
from datamodules.preparation.adding_pictures import add_pictures
from datamodules.preparation.copies import copies_across_splits, copies_in_words
from datamodules.preparation.pairing import paired
from datamodules.problems import counted, listed
from datamodules.store.building import Build
from datamodules.store.manifest import FEATURES, MANIFEST, Manifest, checksum_of, shard_folders
from datamodules.store.shards import STARTED, Shard, parse_shard, read_note

log = logging.getLogger(__name__)

DEFAULT_BACKBONE = "resnet50.a1_in1k"
DETR_OVERLAP = (
    "The published DETR was trained on COCO's train2017, which holds about 88% of Karpathy's validation and "
    "test images, so its features inflate scores on COCO. ImageNet backbones, such as the default, never "
    "saw COCO's labels."
)
TELL_APART = (
    "Where a name matches several images, write it in the caption file with its folder, as shown above. Or "
    "give one --captions for each --images or --features, in the same order."
)
NOTHING_EXTRACTED = (
    "With --features, nothing is extracted from --images. Prepare new or changed images as a dataset of "
    "their own, and give both datasets as --features. Or leave out --features to extract them all."
)


def prepare(
    out: Path,
    *,
    captions: Sequence[Path],
    images: Path | Sequence[Path] = (),
    image_field: str | None = None,
    caption_field: str | None = None,
    caption_separator: str | None = None,
    encoding: str | None = None,
    keep: Sequence[str] = (),
    features: Sequence[Path] = (),
    backbone: str | None = None,
    layer: str | None = None,
    grid: int | None = None,
    image_size: int | None = None,
    regions: int | None = None,
    weights: Path | None = None,
    train_list: Path | None = None,
    val_list: Path | None = None,
    test_list: Path | None = None,
    random_split: bool = False,
    seed: int = 0,
    limit: int | None = None,
    skip_bad: bool = False,
    shard: str | None = None,
    bf16: bool = False,
    activation: str | None = None,
    store_images: bool = False,
) -> Manifest | None:
    """Makes the dataset, or carries on with it. Returns None while other shards remain."""
    out = user_path(out)
    images = [user_path(path) for path in ([images] if isinstance(images, Path) else images)]
    features, weights = [user_path(path) for path in features], user_path(weights) if weights else None
    if any(path.resolve() == out.resolve() for path in features):
        raise DataError(f"{out} cannot take its features from itself. Name a new folder for the dataset.")
    own_shard = parse_shard(shard or "0/1")
    _check_folder(out)
    choices = {"layer": layer, "grid": grid, "image_size": image_size, "regions": regions, "weights": weights}
    choices |= {"bf16": bf16 or None, "activation": activation}
    if features and (backbone or any(choices.values())):
        raise DataError("--features imports features, so leave out --backbone and the extractor's options.")
    if not features and not images:
        raise DataError("Give --images FOLDER to extract features, or --features PATH to import them.")
    options = extractor_options(backbone or DEFAULT_BACKBONE, _begun_settings(out), **choices)

    lists = {
        split: Path(path)
        for split, path in (("train", train_list), ("val", val_list), ("test", test_list))
        if path
    }
    places = ImagePlaces(images) if images else None
    datasets = open_datasets(features)
    if store_images:
        check_trainable(datasets.extractor if datasets else None if features else options, str(out))
    collections = datasets if features else places
    problems: list[str] = []
    wanted = Keep.parse(keep)
    named = read_captions(
        captions,
        image_field=image_field,
        caption_field=caption_field,
        caption_separator=caption_separator,
        encoding=encoding,
        bad_rows=problems,
        pictures_in=[*images, *map(user_path, captions)] if datasets and datasets.extractor else images,
        mixed=bool(collections) and len(features or images) > 1,
        renamed=partial(paired, captions, collections) if collections else None,
        keep=tuple(each.name for each in wanted if not each.folder),
    )
    kept = KeptFields(wanted, named)
    chosen, unusable = select_images(named, Path(captions[0]), lists, random_split, seed, limit, encoding)
    chosen, lacking = kept.checked(chosen)
    problems += unusable + lacking
    source: FeatureSource
    if places and not features:
        source = ImageFolder(chosen, places, options)
    elif datasets:
        source = ReusedFeatures(chosen, datasets, places)
    else:
        source = open_imported(chosen, features, places)
    problems += source.missing
    settings: dict[str, Any] = source.settings | {"limit": limit}
    if weights:
        settings["weights"] = _weights_digest(weights)
    inputs = {"captions or splits": _captions_digest(chosen), "image or feature files": source.stamp()}
    if wanted:
        inputs["fields of --keep"] = kept.digest.hexdigest()

    if (out / MANIFEST).exists():
        manifest = (dataset := Dataset(out)).manifest
        _refuse_differences(out, manifest.settings, settings, manifest.inputs, inputs)
        _refuse_other_content(out, dataset, source)
        log.info("%s is already prepared.", out)
        if store_images:
            _add_pictures(out, images, own_shard)
        return manifest
    shards = _shards_to_fill(out, own_shard, settings)
    if len(source.missing) == len(chosen) or (problems and not skip_bad):
        _refuse_problems(problems, source, has_pictures=bool(images))
    if absent := _absent_splits(str(image.split) for image in chosen):
        log.warning(
            "There are no %s images. To change the splits, use --val-list, --test-list or --random-split.",
            " or ".join(absent),
        )
    if options["kind"] == "detr":
        log.warning(DETR_OVERLAP)
    settle = partial(keep_copies_together, seed=seed) if isinstance(chosen[0], DrawnImage) else None
    folders = places.folders if places else datasets.image_folders if datasets else {}
    build = Build(out, source, settings, inputs, folders, problems, skip_bad, kept, settle)
    for each in shards:
        build.fill(each)
    if finished := build.finish(shards[0].count):
        if emptied := [split for split in _absent_splits(finished.splits) if split not in absent]:
            log.warning(
                "%s left no %s images.",
                "Skipping" if finished.skipped else "Keeping copies together",
                " or ".join(emptied),
            )
        _announce(out, finished)
        if store_images:
            _add_pictures(out, images, own_shard)
    return finished


def _add_pictures(out: Path, images: Sequence[Path], shard: Shard) -> None:
    """Of shards that end together, one does it."""
    with suppress(*[FolderInUse] * (shard.count > 1)):
        add_pictures(out, images)


def _check_folder(out: Path) -> None:
    if not out.exists() or shard_folders(out):
        return
    if not out.is_dir():
        raise DataError(f"{out} is a file. Name a new folder for the dataset.")
    if any(path.name != FEATURES and path.name[0] != "." for path in out.iterdir()):
        raise DataError(f"{out} holds other files. Name a new or empty folder for the dataset.")


def _begun_settings(out: Path) -> dict[str, Any] | None:
    notes = map(read_note, out.glob(f"{FEATURES}/*/{STARTED}"))
    return next((note["settings"] for note in notes if note), None)


def _shards_to_fill(out: Path, own: Shard, settings: dict[str, Any]) -> list[Shard]:
    """Without --shard, whatever is left of all the shards."""
    count = own.count
    for path in out.glob(f"{FEATURES}/*/{STARTED}"):
        if note := read_note(path):
            _refuse_differences(out, note["settings"], settings, {}, {})
            count = note["shards"]
    if own.count == 1:
        return [Shard(number, count) for number in range(count)]
    if own.count != count:
        raise DataError(
            f"{out} was started with {counted(count, 'shard')}. Use --shard I/{count}, or leave out --shard."
        )
    return [own]


def _refuse_differences(
    out: Path, old: dict[str, Any], new: dict[str, Any], old_inputs: dict[str, str], inputs: dict[str, str]
) -> None:
    differences = [
        f"--{key.replace('_', '-')} was {old.get(key) or 'not given'}, now {new.get(key) or 'not given'}"
        for key in sorted({*old, *new} - {"kind", "version"})
        if old.get(key) != new.get(key)
    ] or [f"the {key} differ" for key in inputs | old_inputs if old_inputs.get(key) != inputs.get(key)]
    if differences:
        raise DataError(
            f"{out} was made with other settings:\n{listed(differences)}\nRemove it, or name another folder."
        )


def _refuse_other_content(out: Path, dataset: Dataset, source: FeatureSource) -> None:
    if isinstance(source, ReusedFeatures):  # Its stamp covers every image's checksum.
        return
    if dataset.manifest.format_version == 1 and dataset.manifest.extractor:
        log.info("%s is of format 1, so only the names and sizes of its images can be checked.", out)
        return
    keys = set(current_keys(source, range(len(source.images))).values())
    if changed := [
        image.file for image, key in zip(dataset.images, dataset.keys, strict=True) if key not in keys
    ]:
        raise DataError(
            f"The image or feature files differ from those that {out} was made from:\n{listed(changed)}\n"
            "Remove it, or name another folder."
        )


def _refuse_problems(problems: list[str], source: FeatureSource, has_pictures: bool) -> None:
    unclear = sum(f" {AMBIGUOUS} " in problem for problem in source.missing)
    is_unmatched = len(source.missing) > unclear
    advice = [TELL_APART] * bool(unclear)
    advice += [NOTHING_EXTRACTED] * (is_unmatched and has_pictures and isinstance(source, ReusedFeatures))
    if len(source.missing) < len(source.images):
        problems = problems + source.other_problems()
        title = counted(len(problems), "problem")
        advice += [
            "Fix them, or add --skip-bad to continue without those images and list them all in skipped.txt."
        ]
    else:
        title = "No image can be used"
        if is_unmatched and not advice:
            first = source.images[0]
            wanted = str(first.id) if isinstance(source, ArrayFolders) else first.file
            advice += [
                f"{nearest_in_words(wanted, source.names)}. "
                "Check the paths. If another field names the images, give it as --image-field."
            ]
    raise DataError("\n".join([f"{title}:", listed(problems), *advice]))


def _absent_splits(splits: Iterable[str]) -> list[str]:
    present = {split.replace("restval", "train") for split in splits}
    return [split for split in ("train", "val", "test") if split not in present]


def _captions_digest(images: Sequence[CaptionedImage]) -> str:
    digest = hashlib.sha256()
    for image in images:
        digest.update(ascii((image.id, image.file, image.split, image.captions)).encode())
    return digest.hexdigest()


def _weights_digest(path: Path) -> str:
    digest = hashlib.sha256()
    for part in sorted(path.glob("*.safetensors")) + sorted(path.glob("*.bin")) if path.is_dir() else [path]:
        digest.update(bytes.fromhex(checksum_of(part)))
    return f"a file with digest {digest.hexdigest()[:16]}"


def _announce(out: Path, manifest: Manifest) -> None:
    counts = ", ".join(f"{manifest.splits[split]:,} {split}" for split in SPLITS if split in manifest.splits)
    log.info(
        "Prepared %s: %s images, each with up to %d regions of width %d.",
        out,
        counts,
        manifest.max_regions,
        manifest.region_width,
    )
    if copies := copies_across_splits(Dataset(out)):
        log.warning(
            "Some images have a copy in another split: %s. The splits are kept as you gave them.",
            copies_in_words(copies),
        )
