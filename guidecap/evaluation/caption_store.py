"""Swapping the captions that a trained model's guides look up, without training it again."""

from dataclasses import replace
from pathlib import Path

from datamodules.dataset import Dataset
from datamodules.trained_pictures import TrainedPictures
from guidecap.errors import ExperimentError
from guidecap.evaluation.loading import TrainedModel
from guidecap.runs.memory import pictures_behind
from lightning_modules.guides.training_set import TrainingSet


def with_store(model: TrainedModel, store: Path) -> TrainedModel:
    """The dataset's training images then count as having trained the model, so they cannot be scored."""
    if not (stores := model.module.guides.stores):
        raise ExperimentError(
            f"{model.path} has no guide that looks up captions, so --store would change nothing. "
            "Train it with guides=[neighbours], or leave the option out."
        )
    dataset, device = Dataset(store), model.module.device
    model.check_fits(dataset)
    train = TrainingSet(dataset, model.vocabulary, device=device)
    for guide in stores.values():
        guide.cpu().stock(train)
        guide.to(device)
    pictures = pictures_behind(model.path, model.header) | TrainedPictures.of(dataset)
    return replace(model, header=replace(model.header, trained_on=pictures.to_text()))
