import json
from pathlib import Path
from typing import Annotated, Any

import typer

import guidecap
from guidecap.commands.options import search as options
from guidecap.commands.options.external import Processor, Prompt, processor_options
from guidecap.commands.options.metrics import Images, Metrics
from guidecap.commands.options.unseen import UnseenOnly
from guidecap.evaluation.external.source import LABEL


def evaluate(
    runs: Annotated[
        list[Path],
        typer.Argument(
            help="A run folder, a checkpoint, an export, or an external image-to-text model of transformers. "
            "The last two are a folder or hf:OWNER/NAME. Several guidecap models form an ensemble."
        ),
    ],
    split: Annotated[str, typer.Option(help="The split to caption: test, val or train.")] = "test",
    stage: options.Stage = None,
    data: Annotated[
        Path | None,
        typer.Option(
            help="The dataset to evaluate on. By default, the one that the run was trained on. An export "
            "or an external model needs it."
        ),
    ] = None,
    metrics: Metrics = "bleu,meteor,rouge,cider",
    images: Images = None,
    predictions: Annotated[
        Path | None, typer.Option(help="Also write the captions to this file, as COCO results JSON.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the scores as JSON, on pycocoevalcap's scale and not ×100.")
    ] = False,
    beam: options.Beam = None,
    n_best: Annotated[
        int | None,
        typer.Option(
            help="How many captions to write for each image. By default 1, but the diversity metric gets "
            "the whole beam, or 5 samples.",
            rich_help_panel=options.PANEL,
        ),
    ] = None,
    length_penalty: options.LengthPenalty = None,
    no_repeated_trigrams: options.NoRepeatedTrigrams = False,
    no_unknown: options.NoUnknown = False,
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
    unseen_only: UnseenOnly = False,
    prompt: Prompt = None,
    processor: Processor = None,
) -> None:
    """Caption a split of a dataset, and score the captions against the references."""
    from caption_metrics.catalogue import load_metrics
    from caption_metrics.scoring import Scores
    from caption_metrics.tables import print_scores

    chosen = load_metrics(metrics)
    search: dict[str, Any] = {
        "beam": beam,
        "n_best": n_best,
        "length_penalty": length_penalty,
        "no_repeated_trigrams": no_repeated_trigrams or None,
        "no_unknown": no_unknown or None,
        "sample": sample or None,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "groups": groups,
        "diversity": diversity,
        "prefix": prefix,
    }
    summary = guidecap.evaluate(
        runs,
        split=split,
        stage=stage,
        data=data,
        metrics=chosen,
        images=images,
        predictions=predictions,
        seed=seed,
        trust_code=trust_code,
        unseen_only=unseen_only,
        store=store,
        prompt=prompt,
        processor=processor_options(processor),
        **search,
    )
    if as_json:
        print(json.dumps(summary, indent=2))
    elif summary:
        name = str(runs[0]) if len(runs) == 1 else f"ensemble of {len(runs)}"
        name += f" {LABEL}" * ("training_data" in summary["signature"])
        print_scores({name: Scores.from_summary(summary, chosen)})
