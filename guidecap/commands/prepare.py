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
    data: Annotated[Path, typer.Argument(help="The dataset folder to make.")],
    captions: Annotated[
        list[Path] | None,
        typer.Option(
            help="JSON, JSON Lines, CSV, TSV, Flickr tokens, Parquet, WebDataset, a spreadsheet, "
            "or a folder with a .txt for each image. Repeatable."
        ),
    ] = None,
    images: Annotated[
        list[Path] | None,
        typer.Option(help="A folder of images, Parquet files or tar shards, or one such file. Repeatable."),
    ] = None,
    features: Annotated[
        list[Path] | None,
        typer.Option(
            help="Reuse a dataset's features, or import a bottom-up TSV, HDF5, an LMDB, "
            "or a folder of TSV, .npz or .npy. Repeatable."
        ),
    ] = None,
    pictures: Annotated[
        bool,
        typer.Option(
            "--pictures",
            help="Also store the pictures, for training with an encoder. Given alone, it adds them to DATA.",
        ),
    ] = False,
    image_field: ImageField = None,
    caption_field: CaptionField = None,
    caption_separator: CaptionSeparator = None,
    encoding: Encoding = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(
            help="Keep a column of the caption file, or NAME=FOLDER with an array for each image. "
            "NAME:image or NAME:caption says what it belongs to. Repeatable.",
            metavar="NAME",
            rich_help_panel="Reading captions",
        ),
    ] = None,
    backbone: Annotated[
        str | None,
        _extractor(
            "A Hugging Face name, such as google/siglip-base-patch16-224, a timm name, or pixels.",
            show_default="resnet50.a1_in1k",
        ),
    ] = None,
    layer: Annotated[str | None, _extractor("The timm module that gives the grid, such as Mixed_7a.")] = None,
    grid: Annotated[int | None, _extractor("Pool the grid to N×N.", min=1, max=MAX_GRID)] = None,
    image_size: Annotated[
        int | None, _extractor("The side of the network's input.", min=MIN_IMAGE_SIZE, max=MAX_IMAGE_SIZE)
    ] = None,
    regions: Annotated[
        int | None, _extractor("DETR's regions for each image.", min=1, max=MAX_REGIONS, show_default="36")
    ] = None,
    weights: Annotated[
        Path | None, _extractor("Local weights: a timm file or a transformers folder.")
    ] = None,
    bf16: Annotated[
        bool, _extractor("Extract in bfloat16 where the processor has it: several times faster.", "--bf16")
    ] = False,
    activation: Annotated[
        str | None,
        _extractor("For a CLIP model of timm: gelu or quick_gelu.", show_default="what its weights need"),
    ] = None,
    train_list: Annotated[Path | None, _splits("Training images, one file name or id on each line.")] = None,
    val_list: Annotated[Path | None, _splits("Validation images, likewise.")] = None,
    test_list: Annotated[Path | None, _splits("Test images, likewise.")] = None,
    random_split: Annotated[
        bool, _splits("Draw a split even if the files give one.", "--random-split")
    ] = False,
    seed: Annotated[int, _splits("The seed of a drawn split.")] = 0,
    limit: Annotated[int | None, _splits("Keep the first N images of each split.", min=1)] = None,
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="Go on without missing or broken images and rows.")
    ] = False,
    shard: Annotated[str | None, typer.Option(help="Do one part: I/N, or auto in a SLURM job array.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print what `info DATA --json` would.")] = False,
) -> None:
    """Make a dataset from captions and images or imported features. The same command resumes it."""
    keep_freed_memory()
    summary = guidecap.prepare(
        data,
        captions=captions or (),
        pictures=pictures,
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
