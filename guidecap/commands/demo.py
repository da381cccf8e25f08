import logging
import shlex
from pathlib import Path
from typing import Annotated

import typer

from guidecap.errors import ExperimentError

log = logging.getLogger(__name__)

METHODS = ("ltg-soft-attention", "ltg-review-net", "fc-hsg", "updown-hsg")
SCENES = {"train": 800, "val": 60, "test": 100}
SHOWN = 4
MARKER = ".guidecap-demo"
BACKBONE = "timm/vit_base_patch32_clip_224.openai"  # Its large patches make it cheap on a CPU.
# The settings of the study flickr8k-ltg-plus, with the guide that needs no extra package.
RECIPE = (
    *("size=small", "guides=[attributes]", "cross_entropy.label_smoothing=0.1", "search.length_penalty=1"),
    *("self_critical.epochs=2", "self_critical.kl=0.03", "self_critical.learning_rate=2e-4"),
)


def demo(
    out: Annotated[Path, typer.Option(help="The folder for the demo's images, dataset and runs.")] = Path(
        "guidecap-demo"
    ),
    photos: Annotated[
        bool,
        typer.Option(
            "--photos",
            help="Download Flickr8k (1 GB) and train a model for photographs, instead of using synthetic "
            "scenes.",
        ),
    ] = False,
) -> None:
    """Train, evaluate and report on two LTG and two HSG models, with synthetic scenes, in a few minutes."""
    if out.exists() and not (out / MARKER).exists() and (out.is_file() or any(out.iterdir())):
        raise ExperimentError(f"{out} already holds other files. Choose a new or empty folder with --out.")
    out.mkdir(parents=True, exist_ok=True)
    (out / MARKER).touch()
    (_photographs if photos else _scenes)(out)


def _photographs(out: Path) -> None:
    from datamodules.downloads.catalogue import CATALOGUE, KARPATHY
    from datamodules.downloads.fetching import fetch
    from guidecap.commands.prepare import prepare
    from guidecap.commands.train import train

    flickr8k, data, run = out / "flickr8k", out / "photos", out / "model"
    log.info("Step 1 of 3: fetching the dataset. %s", CATALOGUE["flickr8k"].terms)
    # Flickr8k's own captions and splits are all that is read.
    fetch([archive for archive in CATALOGUE["flickr8k"].archives if archive.name != KARPATHY.name], flickr8k)
    log.info("\nStep 2 of 3: extracting features with %s", BACKBONE)
    captions = flickr8k / "text" / "Flickr8k.token.txt"
    prepare(data, [captions], [flickr8k / "images"], backbone=BACKBONE, grid=4, bf16=True)
    log.info("\nStep 3 of 3: training a guided Transformer")
    train("ltg-plus", [f"data={data}", f"out={run}", *RECIPE, "wandb.group=demo"])
    print("\nTo describe a photograph of your own:")
    print(shlex.join(["guidecap", "caption", str(run), "photo.jpg"]))


def _scenes(out: Path) -> None:
    from caption_metrics.tables import print_scores
    from datamodules.dataset import Dataset
    from datamodules.preparation.pipeline import prepare
    from guidecap.commands.train import train
    from guidecap.evaluation.captioning import evaluate
    from guidecap.report.page import write_report
    from guidecap.scenes import draw_scenes

    images, data = out / "scenes" / "images", out / "data"
    log.info("Drawing %d synthetic scenes in %s", sum(SCENES.values()), images)
    prepare(data, captions=[draw_scenes(out / "scenes", **SCENES)], images=images, backbone="pixels")
    results = {}
    for method in METHODS:
        log.info("\nTraining %s", method)
        train(method, [f"data={data}", f"out={out / method}", "size=tiny", "wandb.group=demo"])
        results[method] = evaluate([out / method], metrics=("bleu", "rouge", "cider"))
    report, runs = out / "report.html", [out / method for method in METHODS]
    write_report(runs, report, pictures=SCENES["test"], title="guidecap demo: synthetic scenes")

    print(f"\nScores on {SCENES['test']} held-out synthetic scenes. They say nothing about photographs.")
    print_scores({method: result.scores for method, result in results.items() if result.scores})
    dataset = Dataset(data)
    for image in (dataset.images[index] for index in dataset.indices("test")[:SHOWN]):
        print(f"\n{images / image.file}\n  {'reference':<19} {max(image.captions, key=len)}")
        for method, result in results.items():
            print(f"  {method:<19} {result.predictions[image.id]}")
    print(f"\nOpen {report} in a browser, and point at a word to see where the model looked.")
    print("Next:", shlex.join(["guidecap", "caption", str(runs[-1]), str(images / image.file)]))
