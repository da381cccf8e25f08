"""Running a trained method's own checks on its dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from pytorch_lightning.utilities import move_data_to_device

from datamodules.batch import Batch
from datamodules.vocabulary import Vocabulary
from guidecap.errors import ExperimentError
from guidecap.evaluation.captioning import dataset_for
from guidecap.evaluation.loading import TrainedModel
from guidecap.runs.memory import pictures_behind
from guidecap.runs.model_sources import is_export
from lightning_modules.base import CaptioningModule
from lightning_modules.cider_metric import TextCider
from lightning_modules.diagnosis.guides import diagnose_guides
from lightning_modules.diagnosis.measuring import Diagnosis, Probe
from lightning_modules.guides.attributes import Attributes
from lightning_modules.guides.training_set import TrainingSet

FORMAT = 1
IMAGES = 1000


def diagnose(
    model: TrainedModel, data: Path | None = None, images: int = IMAGES, run: Path | None = None
) -> dict[str, Diagnosis]:
    """Looks at up to `images` of each of the training and validation splits, and never at the test split.

    `data` is where the run's dataset now lies. Without it, the `run` folder or else the checkpoint says.
    """
    if is_export(model.path):
        raise ExperimentError(
            f"{model.path} is an export, which leaves out what only training needs. Diagnose its run."
        )
    module = model.module
    path = dataset_for([model], run or model.path, data).path
    splits, vocabulary = model.datamodule(path), model.vocabulary
    learnt = Vocabulary.from_images(
        (splits.dataset.images[index] for index in splits.dataset.indices("train")),
        vocabulary.pieces or vocabulary.tokenizer,
        model.config.captions.min_count,
        vocabulary.words if model.config.init or model.config.hsg.labels else (),
    )
    if learnt.words != vocabulary.words:
        raise ExperimentError(
            f"The training captions of {path} differ from those that {run or model.path} was trained on. "
            "Give the dataset that it was trained on with --data."
        )
    trained = pictures_behind(model.path, model.header, path)
    leaked, count = splits.leaked("val", trained)
    if leaked and (len(leaked) == count or splits.dataset.manifest.fingerprint != model.header.fingerprint):
        raise ExperimentError(
            f"{len(leaked):,} of the {count:,} val images of {path} were used to train {run or model.path}, "
            "or a model that it came from. Give the dataset that it was validated on with --data."
        )
    splits.leave_out(trained)  # As its own validation did.
    train, val = (splits.sample_batches(split, images) for split in ("train", "val"))
    if sum(len(batch.positions) for batch in val) < 2:
        raise ExperimentError(f"{path} has one validation image, and a diagnosis needs two to compare.")
    for guide in module.guides.by_name.values():
        if isinstance(guide, Attributes):  # So that training images get the scores that they got in training.
            guide.cpu().fit_folds(
                TrainingSet(splits.dataset, vocabulary, splits.indices("train"), module.device)
            )
            guide.to(module.device)
    cider = TextCider(splits.scored_references("val"), vocabulary)
    probe = Probe(_Seen(module, train, training=True), _Seen(module, val), cider)
    with torch.no_grad(), torch.random.fork_rng([] if module.device.type == "cpu" else [module.device]):
        torch.manual_seed(0)
        found = module.diagnose(probe)
        if module.guides:
            stored = val[0].images.on(module.device)
            found["guides"] = diagnose_guides(module.guides, module.captioner, vocabulary, probe, stored)
        return found


def as_json(model: TrainedModel, diagnoses: dict[str, Diagnosis]) -> dict[str, object]:
    parts = {name: each.figures | {"findings": each.findings} for name, each in diagnoses.items()}
    return {"format": FORMAT, "method": model.config.method, "stage": model.header.stage} | parts


@dataclass(frozen=True)
class _Seen:
    """Stored batches as the captioner is given them. Only one at a time is widened and on the device."""

    module: CaptioningModule
    batches: Sequence[Batch]
    training: bool = False

    def __iter__(self) -> Iterator[Batch]:
        for stored in self.batches:
            batch: Batch = move_data_to_device(stored, self.module.device)
            yield batch._replace(
                images=self.module.preprocess(batch.images, batch.positions if self.training else None)
            )
