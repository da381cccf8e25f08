"""`encoder=NAME`: checking it against the dataset, and giving it to a module."""

from datamodules.dataset import Dataset
from datamodules.features.extractors import check_trainable, short_name
from guidecap.config.methods import check_encoder_keys, stages_of
from guidecap.config.schema import Config
from guidecap.errors import ExperimentError
from lightning_modules.base import CaptioningModule


def check_encoder(config: Config, dataset: Dataset) -> None:
    """The stored features must be the encoder's own, as the first stages, guides and teachers read them."""
    check_encoder_keys(config)  # Again, as a borrowed stage brings its own.
    if not config.encoder:
        return
    check_trainable(extractor := dataset.manifest.extractor, config.data)
    assert extractor
    if short_name(config.encoder) not in ("auto", backbone := extractor["backbone"]):
        raise ExperimentError(
            f"encoder={config.encoder} did not make the features of {config.data}, which its first stage "
            f"would read. Give encoder={backbone}, or make a dataset for that encoder: guidecap prepare NEW "
            f"--captions FILE --images FOLDER --backbone {config.encoder} --store-images"
        )
    if any(config.stage(stage).reads_pixels for stage in stages_of(config)):
        dataset.require_pixels()


def add_encoder(module: CaptioningModule, config: Config) -> None:
    if config.encoder:
        stages = {stage: config.stage(stage) for stage in stages_of(config)}
        module.add_encoder(stages, config.gradient_checkpointing)
