"""A trained model as a folder to share: its weights, what builds it again, and a model card."""

import logging
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from caption_metrics.catalogue import Metrics
from caption_metrics.scoring import METRICS
from datamodules.io.paths import user_path
from guidecap.config.keys import flat_config
from guidecap.config.shaping import matching
from guidecap.errors import ExperimentError
from guidecap.evaluation.captioning import evaluate, trained_on
from guidecap.evaluation.held_out import NothingUnseen
from guidecap.evaluation.loading import TrainedModel, load_model
from guidecap.evaluation.model_card import model_card, source_name
from guidecap.runs.exports import check_destination, write_export
from guidecap.runs.memory import pictures_behind
from guidecap.runs.model_sources import HUB, is_export
from lightning_modules.arguments import sections_of
from lightning_modules.catalogue import captioning_stages
from lightning_modules.checkpointing import Header
from lightning_modules.options import Named, name_and_arguments

log = logging.getLogger(__name__)

SETTINGS = ("method", "size", "seed", "captions.*", "options.*", "search.*", "self_critical.reward")


def export(
    run: Path,
    folder: Path,
    stage: str | None = None,
    data: Path | None = None,
    metrics: Metrics = METRICS,
    unseen_only: bool = False,
) -> None:
    if is_export(run):
        raise ExperimentError(f"{run} is an export already. Give a run folder or a checkpoint.")
    if str(folder).startswith(HUB):
        raise ExperimentError(f"{folder} is not a folder. Export to one, and publish it with `hf upload`.")
    check_destination(folder)
    model = load_model(run, stage, "cpu")
    scores, scored_on = None, data or trained_on(model, run)
    if data or scored_on.exists():
        with suppress(*() if data else [NothingUnseen]):
            scores = evaluate([run], stage=stage, data=data, metrics=metrics, unseen_only=unseen_only).scores
    if not scores:
        log.warning(
            "The model card has no scores. To add them, give --data a dataset with captioned test images "
            "that the model was not trained on."
        )
    elif model.trained_until != "self_critical":  # The run's own reward has not shaped these weights.
        scores.signature["reward"] = "unknown" if model.config.init else "none"
    if model.module.guides.stores:
        log.warning("The export holds the training captions and image vectors, which its guides look up.")
    for name in model.module.training_only:
        delattr(model.module, name)
    header = replace(
        _without_paths(model),
        stage=model.trained_until or captioning_stages(model.module.stages)[0],
        trained_on=pictures_behind(model.path, model.header, scored_on).to_text() or None,
    )
    write_export(folder, header, model.module.stored_weights(), model_card(model, scores, scored_on))


def _without_paths(model: TrainedModel) -> Header:
    sections = [f"{name}.*" for name in sections_of(type(model.module))]
    extractor = model.header.extractor and dict(model.header.extractor)
    if extractor and "weights" in extractor:  # The checksum still tells which they are.
        extractor["weights"] = Path(extractor["weights"]).name
        log.warning(
            "To caption images with this export, others also need the backbone's weights %s, and must set "
            "GUIDECAP_WEIGHTS to their path.",
            extractor["weights"],
        )
    config = matching(flat_config(model.config), [*SETTINGS, "datamodule", *sections])
    if teacher := config.get("hsg.teacher"):  # The student needs neither its teacher nor that one's dataset.
        config |= {"hsg.teacher": source_name(teacher), "hsg.teacher_data": None}
        config["hsg.match"] = name_and_arguments(model.config.hsg.match)[0]
    if guides := model.config.guides:
        config["guides"] = list(map(_without_folders, guides))
    if (folder := user_path(model.config.captions.tokenizer.removeprefix(HUB))).is_absolute():
        config["captions.tokenizer"] = HUB + folder.name  # The header holds the tokenizer itself.
    for key, value in config.items():
        if isinstance(value, str) and Path(value).is_absolute() and Path(value).name:
            config[key] = Path(value).name
            log.warning(
                "%s is exported without its folder, as %s. Whoever loads the export needs that in their "
                "current folder.",
                key,
                config[key],
            )
    return replace(model.header, config=config, extractor=extractor)


def _without_folders(guide: Named) -> Named:
    """The export holds what a guide made of its files, such as a text tower's embeddings."""
    name, arguments = name_and_arguments(guide)
    paths = {
        key: Path(each).name
        for key, each in arguments.items()
        if isinstance(each, str) and (each.startswith(("/", "~", ".")) or os.path.lexists(each))
    }
    return {name: arguments | paths} if paths else guide
