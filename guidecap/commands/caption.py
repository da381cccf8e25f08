import json
from pathlib import Path
from typing import Annotated

import typer

from guidecap import load
from guidecap.commands.options import search as options
from guidecap.commands.options.external import Processor, Prompt, processor_options
from guidecap.errors import ExperimentError
from guidecap.evaluation.external.source import is_external, refuse_external
from guidecap.runs.folder import RunFolder
from guidecap.runs.model_sources import is_export


def caption(
    run: Annotated[
        Path,
        typer.Argument(
            help="A run folder, a checkpoint, an export, or an external image-to-text model of transformers. "
            "The last two are a folder or hf:OWNER/NAME."
        ),
    ],
    images: Annotated[list[Path], typer.Argument(help="Image files, or folders of them.")],
    stage: options.Stage = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, with the file, the caption and its log-probability.")
    ] = False,
    plot: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.png",
            help="Save a figure of the attention for each word, as PNG, PDF or SVG. It needs a single image.",
        ),
    ] = None,
    field: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="The value of an extra field that the model reads, used for all the images. It is a number, "
            "text or a .npy file. Repeatable.",
        ),
    ] = None,
    skip_bad: Annotated[
        bool, typer.Option("--skip-bad", help="Skip a missing or unreadable image with a warning.")
    ] = False,
    beam: options.Beam = None,
    n_best: Annotated[
        int | None,
        typer.Option(help="How many captions to print for each image.", rich_help_panel=options.PANEL),
    ] = None,
    length_penalty: options.LengthPenalty = None,
    no_repeated_trigrams: options.NoRepeatedTrigrams = False,
    no_unknown: Annotated[
        bool,
        typer.Option(
            "--no-unknown/--allow-unknown",
            help="Forbid or allow <unk>, the token for an unknown word.",
            rich_help_panel=options.PANEL,
        ),
    ] = True,
    sample: options.Sample = False,
    temperature: options.Temperature = None,
    top_k: options.TopK = None,
    top_p: options.TopP = None,
    seed: options.Seed = 0,
    groups: options.Groups = None,
    diversity: options.Diversity = None,
    prefix: options.Prefix = None,
    store: options.Store = None,
    trust_code: options.TrustCode = False,
    prompt: Prompt = None,
    processor: Processor = None,
) -> None:
    """Caption new images with a trained model. The dataset is not needed."""
    from datamodules.images.pictures import find_images

    for text in (text for text in field or () if "=" not in text):
        raise ExperimentError(f"--field takes NAME=VALUE, not {text!r}.")
    files, fields = find_images(images, skip_bad), dict(text.split("=", 1) for text in field or ())
    if plot and len(files) > 1:
        raise ExperimentError(f"--plot takes one image, but {len(files):,} were given. Give one image file.")

    refuse_external(run, plot=plot, field=field)
    if not (run.is_file() or is_export(run) or is_external(run)):
        RunFolder(run).record()  # Says what is wrong with the path, before the wait for torch.

    import torch

    model = load(
        run, stage, trust_code=trust_code, store=store, prompt=prompt, processor=processor_options(processor)
    )
    torch.manual_seed(seed)
    search = {
        "beam": beam,
        "n_best": n_best,
        "length_penalty": length_penalty,
        "no_repeated_trigrams": no_repeated_trigrams or None,
        "no_unknown": no_unknown,
        "sample": sample or None,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "groups": groups,
        "diversity": diversity,
        "prefix": prefix,
    }
    if not (rows := list(model._rows(files, fields, search, skip_bad, plot))):
        raise ExperimentError("None of the images could be read.")
    print(
        json.dumps(rows, indent=2)
        if as_json
        else "\n".join(f"{row['file']}\t{row['caption']}" for row in rows)
    )
