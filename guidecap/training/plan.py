"""What a launch has to do. Making a plan checks all that can be checked, and writes nothing."""

import logging
from functools import partial
from pathlib import Path

from pytorch_lightning import Callback
from pytorch_lightning.callbacks import WeightAveraging

from datamodules.dataset import Dataset
from datamodules.io.paths import user_path
from datamodules.karpathy import KarpathyDataModule
from datamodules.loading.staging import stage_dataset
from datamodules.lost_text import cut_captions, cuts_too_many
from datamodules.origin import Origin
from datamodules.pieces import HUB, Pieces
from datamodules.trained_pictures import TrainedPictures
from guidecap.config.methods import build_module, build_named, outside_teacher, stages_of, teacher_in_use
from guidecap.config.paths import check_name
from guidecap.config.schema import Config
from guidecap.config.shaping import borrowed_stages
from guidecap.errors import ExperimentError
from guidecap.runs.borrowing import borrowed_digests, source_checkpoint, with_borrowed_settings
from guidecap.runs.checkpoint_files import read_checkpoint
from guidecap.runs.claiming import stages_to_do, used_digests
from guidecap.runs.earlier_defaults import begun_earlier, with_its_folder
from guidecap.runs.folder import RunFolder
from guidecap.runs.identity import dataset_digest
from guidecap.runs.ingredients import after, code_digests
from guidecap.runs.memory import pictures_behind
from guidecap.runs.model_sources import check_features
from guidecap.training.data import datamodule_class, tokenizer_of
from guidecap.training.encoder import add_encoder, check_encoder
from guidecap.training.first_weights import FirstWeights
from guidecap.training.launch.devices import Devices, is_first_process
from guidecap.training.stage_trainer import check_logger
from guidecap.training.teaching import LABELLED_STAGES, Teaching
from lightning_modules.base import CaptioningModule
from lightning_modules.end_to_end import has_trained_encoder
from lightning_modules.options import DataShape, TeacherForcing

log = logging.getLogger(__name__)

WORKERS_FOR_A_GPU = 4


class Plan:
    def __init__(self, config: Config, stage_data: bool = True) -> None:
        asked, config = config, with_borrowed_settings(with_its_folder(config))[0]
        check_name(asked, config)
        self.config, self.stages, self._is_a_trial = config, stages_of(config), not stage_data
        path = Path(config.data)
        self.init = FirstWeights(config.init, config.out, path, config.trust_code) if config.init else None
        self.folder, self.devices = RunFolder(config.out), Devices.of(config.trainer)
        if config.loader.local_folder and stage_data:
            if config.encoder:  # First, so that its advice names the dataset and not the node's copy.
                check_encoder(config, Dataset(path))
            # A source may bring a trained encoder.
            sources = config.init or borrowed_stages(config) or teacher_in_use(config)
            path = stage_dataset(path, user_path(config.loader.local_folder), bool(config.encoder or sources))
        self.teaching, origin = self._teaching(path), self.init.header.origin if self.init else None
        self.data = _datamodule(path, config, self.devices, origin, self.teaching)
        self.data.hparams["path"] = config.data  # For load_from_checkpoint, as a node's copy does not last.
        # Its best so far was judged by the references' letters, and later epochs have to compete with it.
        self.data.scores_letters_only = begun_earlier(self.folder)
        check_encoder(config, self.data.dataset)
        if self.init:
            check_features(self.data.dataset, self.init.header, f"init={config.init}")
            if has_trained_encoder(self.init.weights):
                self.data.dataset.require_pixels()
        self.fingerprint = self.data.dataset.manifest.fingerprint
        to_do = self.to_do()
        self.sources = {
            stage: source_checkpoint(config, stage, self.fingerprint)
            for stage in borrowed_stages(config)
            if stage in to_do
        }
        for stage in self.folder.record().stages if self.folder.holds_run(self.folder.path) else ():
            self.folder.check_whole(stage)
        if self.teaching:
            recorded = borrowed_digests(config, self.sources) | used_digests(self.folder, config.method)
            self.teaching.check(self.data, recorded)
        self.pictures = self._hold_out() if to_do else TrainedPictures()
        check_length(self.data, config)
        for stage in set(to_do) - set(self.sources):
            options = config.stage(stage)
            self.data.batch_size, self.data.restval = options.batch_size, options.restval
            self.data.check(self.devices.ranks, config.trainer.accumulate_grad_batches)
        for named in config.trainer.callbacks:
            if isinstance(build_named(named, "trainer.callbacks", Callback), WeightAveraging):
                raise ExperimentError(
                    "trainer.callbacks: WeightAveraging is not supported, because best.ckpt would not hold "
                    "the averaged weights. Use STAGE.ema, as in cross_entropy.ema=0.999."
                )
        check_logger(config.trainer.logger)

    def to_do(self) -> list[str]:
        return stages_to_do(self.folder, self.config, self.fingerprint)

    def _teaching(self, path: Path) -> Teaching | None:
        """A finished run no longer needs its teacher."""
        if "hsg.teacher" in self.config.given and self.config.hsg.teacher != outside_teacher(self.config):
            raise ExperimentError(
                f"{self.config.method} cannot learn from hsg.teacher. Use a preset that can, such as fc-hsg, "
                "updown-hsg, transformer-hsg or language-model."
            )
        if not teacher_in_use(self.config):
            return None
        dataset = Dataset(path)
        to_do = stages_to_do(self.folder, self.config, dataset.manifest.fingerprint)
        return Teaching(self.config, dataset) if to_do else None

    def _hold_out(self) -> TrainedPictures:
        """Keeps what trained the run's sources out of its validation, and gives all that trains it."""
        dataset, headers = self.data.dataset, [self.init.header] if self.init else []
        known = TrainedPictures.of(dataset)
        pictures = known = known | self.teaching.pictures if self.teaching else known
        pictures |= self.init.pictures if self.init else known
        for stage in borrowed_stages(self.config):
            if (path := self.sources.get(stage, self.folder.best(stage))).exists():
                header, content = read_checkpoint(path)
                headers.append(header)
                if has_trained_encoder(content["state_dict"]):
                    dataset.require_pixels()
                pictures |= pictures_behind(path, headers[-1], dataset.path)
        # Only what their headers hold, so that a run from an earlier release validates as it began to.
        for header in headers:
            known |= TrainedPictures.from_text(header.trained_on)
        self.data.leave_out(known)
        (leaked, count), (in_test, tested) = (
            self.data.leaked("val", known),
            self.data.leaked("test", pictures),
        )
        source = "were used to train the model that this run starts from"
        if self.teaching:
            source = "were used to train this run's teacher" + " or its init= model" * bool(self.init)
        if leaked and len(leaked) == count:
            raise ExperimentError(
                f"All {count:,} val images of {self.config.data} {source}, so they cannot choose its best "
                "checkpoint. Prepare the dataset with that model's splits, or with other validation images."
            )
        if leaked and is_first_process():
            log.warning(
                "%d of the %d val images %s, so validation leaves them out.", len(leaked), count, source
            )
        if in_test and is_first_process():
            log.warning(
                "%d of the %d test images %s. Scoring will need --unseen-only.", len(in_test), tested, source
            )
        return pictures

    def digests(self) -> dict[str, str]:
        own = code_digests(self.config) | {"data": dataset_digest(self.data.dataset)}
        own |= {"init": self.init.digest} if self.init else {}
        own |= self.teaching.digests if self.teaching else {}
        return after(borrowed_digests(self.config, self.sources), own)

    def start_stage(self, module: CaptioningModule, stage: str) -> None:
        """Sets the module and the batches up for it."""
        options = self.config.stage(stage)
        module.start_stage(stage, options, options if isinstance(options, TeacherForcing) else None)
        self.data.batch_size, self.data.restval = options.batch_size, options.restval
        if self.teaching:
            self.teaching.start_stage(self.data, stage)
            if self.data.labels and is_first_process() and not self._is_a_trial:
                self.teaching.keep_labels_in(self.folder)

    def build_module(self) -> CaptioningModule:
        """Ready to train: its guides are fitted, and its teacher has written any captions."""
        module = self.unfitted_module()
        module.fit_guides(self.data, self.devices.own)
        if self.teaching and LABELLED_STAGES & (set(self.to_do()) - set(self.sources)):
            most = self.config.cross_entropy.batch_size if self._is_a_trial else None
            self.teaching.label(self.folder, self.devices.own, most)
        return module

    def unfitted_module(self) -> CaptioningModule:
        build = partial(build_module, self.config)
        try:
            module = build(DataShape.of(self.data))
        except RuntimeError as error:
            if not any(words in str(error) for words in ("allocate memory", "overflow")):
                raise
            raise ExperimentError(
                "The model does not fit in memory. Lower its widths, such as model.hidden."
            ) from error
        self.equip(module)
        self._check_stages(module)
        module.stores_untrained = False
        module.remember_pictures(self.pictures)
        if self.init:
            account = self.init.hand_to(module, build, self.stages)
            if is_first_process():
                log.info(account)
        if self.config.compile:
            module.compile_steps()
        return module

    def equip(self, module: CaptioningModule) -> None:
        """Gives it any encoder and teacher."""
        add_encoder(module, self.config)
        if self.init:
            module.with_whole_encoder(self.init.weights)
        if self.teaching:
            self.teaching.hand_to(module)

    def _check_stages(self, module: CaptioningModule) -> None:
        try:
            for stage in self.stages:
                module.check_stage(stage)
        except ValueError as error:
            raise ExperimentError(f"{error}.") from error
        # A run that has begun goes on as it began.
        if not self.folder.holds_run(self.folder.path) and (complaint := module.undecided_parts()):
            raise ExperimentError(f"{complaint}.")


def check_length(data: KarpathyDataModule, config: Config) -> None:
    """Refuses a preset's caption length for captions of another kind, unless the run has begun with it."""
    if "captions.max_length" in config.given or RunFolder.holds_run(config.out):
        return
    lengths, limit = data.references("train").caption_lengths, config.captions.max_length
    if cuts_too_many(lengths, limit):
        raise ExperimentError(
            f"The preset's {cut_captions(lengths, limit)} Set captions.max_length yourself to continue."
        )


def _datamodule(
    path: Path, config: Config, devices: Devices, init: Origin | None, teaching: Teaching | None
) -> KarpathyDataModule:
    captions, loader, trainer = config.captions, config.loader, config.trainer
    # On a CPU, workers would only take cores from the model.
    usual_workers = WORKERS_FOR_A_GPU * (devices.accelerator == "cuda")
    words = [*(init.words if init else []), *(teaching.more_words(captions.tokenizer) if teaching else [])]
    tokenizer = tokenizer_of(config, init)
    if captions.all_pieces:
        if not captions.tokenizer.startswith(HUB):
            raise ExperimentError(f"captions.all_pieces=true needs captions.tokenizer={HUB}NAME.")
        tokenizer = tokenizer if isinstance(tokenizer, Pieces) else Pieces.fetch(tokenizer)
        words += tokenizer.every_piece()
    return datamodule_class(config)(
        path,
        evaluation_batch_size=loader.evaluation_batch_size,
        tokenizer=tokenizer,
        min_count=captions.min_count,
        max_length=captions.max_length,
        workers=usual_workers if loader.workers is None else loader.workers,
        max_training_batches=trainer.overfit_batches or trainer.limit_train_batches,
        max_validation_batches=trainer.overfit_batches or trainer.limit_val_batches,
        reshuffle=not trainer.overfit_batches,
        more_words=list(dict.fromkeys(words)),
    )
