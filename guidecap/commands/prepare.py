import json
from pathlib import Path
from typing import Annotated, Any

import typer

import guidecap
from datamodules.limits import MAX_GRID, MAX_IMAGE_SIZE, MAX_REGIONS, MIN_IMAGE_SIZE
from guidecap.commands.options.caption_files import CaptionField, CaptionSeparator, Encoding, ImageField
from guidecap.training.launch.allocator import keep_freed_memory


def _extractor(help: str, *names: str, **options: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Extractor", **options)


def _splits(help: str, *names: str, **options: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Splits", **options)


def prepare(
    data: Annotated[Path, typer.Argument(help="The dataset folder to write.")],
    captions: Annotated[
        list[Path] | None,
        typer.Option(
            help="A caption file (JSON, JSON Lines, CSV, TSV, Flickr tokens, Parquet, WebDataset or a "
            "spreadsheet), or a folder with a .txt file for each image. Repeatable."
        ),
    ] = None,
    images: Annotated[
        list[Path] | None,
        typer.Option(
            help="The images: a folder of image files, Parquet files or tar shards, or one Parquet or tar "
            "file. Repeatable."
        ),
    ] = None,
    features: Annotated[
        list[Path] | None,
        typer.Option(
            help="Use existing features instead of extracting them: another dataset, a bottom-up TSV file, "
            "an HDF5 file, an LMDB, or a folder of TSV, .npz or .npy files. Repeatable."
        ),
    ] = None,
    store_images: Annotated[
        bool,
        typer.Option(
            "--store-images",
            help="Also store the images themselves, which training with an encoder needs. Without other "
            "options, it adds them to an existing dataset.",
        ),
    ] = False,
    image_field: ImageField = None,
    caption_field: CaptionField = None,
    caption_separator: CaptionSeparator = None,
    encoding: Encoding = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(
            help="Store an extra field: NAME is a column of the caption file, and NAME=FOLDER is a folder "
            "with an array for each image. Write NAME:image or NAME:caption to say what the field belongs "
            "to. Repeatable.",
            metavar="NAME",
            rich_help_panel="Reading captions",
        ),
    ] = None,
    backbone: Annotated[
        str | None,
        _extractor(
            "The pretrained network that extracts the features: a Hugging Face name such as "
            "google/siglip-base-patch16-224, a timm name, or `pixels` for no network.",
            show_default="resnet50.a1_in1k",
        ),
    ] = None,
    layer: Annotated[
        str | None,
        _extractor(
            "The layer of a timm model to take the features from, such as Mixed_7a. By default, the last."
        ),
    ] = None,
    grid: Annotated[
        int | None, _extractor("Average-pool the feature map to N×N regions.", min=1, max=MAX_GRID)
    ] = None,
    image_size: Annotated[
        int | None,
        _extractor(
            "The side of the backbone's input image, in pixels.", min=MIN_IMAGE_SIZE, max=MAX_IMAGE_SIZE
        ),
    ] = None,
    regions: Annotated[
        int | None,
        _extractor(
            "With a DETR backbone: the number of regions to keep for each image.",
            min=1,
            max=MAX_REGIONS,
            show_default="36",
        ),
    ] = None,
    weights: Annotated[
        Path | None,
        _extractor(
            "Load the backbone's weights from this timm file or transformers folder, instead of downloading "
            "them."
        ),
    ] = None,
    bf16: Annotated[
        bool,
        _extractor(
            "Extract the features in bfloat16 if the processor supports it, which is several times faster.",
            "--bf16",
        ),
    ] = False,
    activation: Annotated[
        str | None,
        _extractor(
            "With a CLIP model from timm: its activation function, gelu or quick_gelu.",
            show_default="the one that its weights were trained with",
        ),
    ] = None,
    train_list: Annotated[
        Path | None, _splits("A file that lists the training images, with one file name or id on each line.")
    ] = None,
    val_list: Annotated[
        Path | None,
        _splits("A file that lists the validation images, with one file name or id on each line."),
    ] = None,
    test_list: Annotated[
        Path | None, _splits("A file that lists the test images, with one file name or id on each line.")
    ] = None,
    random_split: Annotated[
        bool, _splits("Split the images at random, even if the caption files give a split.", "--random-split")
    ] = False,
    seed: Annotated[int, _splits("The seed of a random split.")] = 0,
    limit: Annotated[int | None, _splits("Keep only the first N images of each split.", min=1)] = None,
    skip_bad: Annotated[
        bool,
        typer.Option(
            "--skip-bad", help="Skip missing or broken images and rows, and list them in skipped.txt."
        ),
    ] = False,
    shard: Annotated[
        str | None,
        typer.Option(
            help="Prepare only one shard of the dataset: I/N for shard I of N, or auto in a SLURM job array."
        ),
    ] = None,
    as_json: Annotated[
        bool,
        typer.Option("--json", help="Print a summary of the dataset as JSON, as `info DATA --json` does."),
    ] = False,
) -> None:
    """Make a dataset from caption files and either images or existing features.

    It writes the captions, the splits and each image's features to the folder DATA.
    If it is interrupted, run the same command again to resume.
    """
    keep_freed_memory()
    summary = guidecap.prepare(
        data,
        captions=captions or (),
        store_images=store_images,
        images=images or (),
        image_field=image_field,
        caption_field=caption_field,
        caption_separator=caption_separator,
        encoding=encoding,
        keep=keep or (),
        features=features or (),
        backbone=backbone,
        layer=layer,
        grid=grid,
        image_size=image_size,
        regions=regions,
        weights=weights,
        bf16=bf16,
        activation=activation,
        train_list=train_list,
        val_list=val_list,
        test_list=test_list,
        random_split=random_split,
        seed=seed,
        limit=limit,
        skip_bad=skip_bad,
        shard=shard,
    )
    if as_json:
        print(json.dumps(summary, indent=2))
