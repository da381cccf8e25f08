"""Validating and testing a module: its loss, the CIDEr of its greedy captions, and its method's checks."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torchmetrics import MeanMetric

from datamodules.batch import Batch, Images
from datamodules.karpathy import KarpathyDataModule
from lightning_modules.blocks.captioner import Captioner, Reading
from lightning_modules.cider_metric import CiderMetric
from lightning_modules.decoding.search import Search
from lightning_modules.decoding.word_model import Decoded
from lightning_modules.diagnosis.learning import Unigram, counting_saturated_gates
from lightning_modules.diagnosis.measuring import Checks
from lightning_modules.end_to_end import EndToEndModule
from lightning_modules.options import DataShape
from lightning_modules.stages import weighted_sum


class ValidatedModule(EndToEndModule):
    """Logs what the current stage is judged by."""

    captioner: Captioner
    preprocess: Callable[..., Images]

    def __init__(self, shape: DataShape) -> None:
        super().__init__(shape)
        self.replayed_search: Callable[[Images], Decoded] | None = None  # from the CudaGraphs callback
        self.mean_loss = MeanMetric(nan_strategy=torch.inf)  # With "disable" it would ignore its weights.
        self.cider, self.check_means = nn.ModuleDict(), nn.ModuleDict()
        self._scored_split: str | None = None
        self._unigram: Unigram | None = None
        self._own_data: KarpathyDataModule | None = None

    def validation_loss(self, batch: Batch) -> tuple[Tensor, Reading | None]:
        """Judges the current stage, `self.stage`, as its `Stage` says.

        Args:
            batch: Held-out images, already through `preprocess`, and their captions.

        Returns:
            The value to log as `val/loss`, and the `Reading` to write captions from, or None for no captions.
        """
        stage = self.stage_named(self.stage)
        if stage.validation:
            return stage.validation(batch)
        if self.declares(self.stage) and not self.is_captioning:
            return weighted_sum(stage.loss(batch)), None
        return self.word_loss(batch, self.captioner(batch.images))

    def word_loss(self, batch: Batch, reading: Reading) -> tuple[Tensor, Reading]:
        """A human caption's mean negative log-likelihood under `reading`, and that reading."""
        return reading.nll(reading.run(batch.captions)).sum() / batch.caption_count, reading

    def checks(self, batch: Batch, reading: Reading | None) -> Checks:
        """Cheap figures to log at each validation, as `val/NAME`.

        Args:
            batch: Held-out images, already through `preprocess`, and their captions.
            reading: What `validation_loss` returned for them.

        Returns:
            By name, a `Mean(total, items)`: this batch's sum, and how many items it is over.
        """
        return {}

    def setup(self, stage: str) -> None:
        super().setup(stage)
        # Made again, as `Trainer.validate` leaves inference tensors in them, which a later fit cannot update.
        self.mean_loss = MeanMetric(nan_strategy=torch.inf)
        self.cider.clear()
        self.check_means.clear()
        data = getattr(self.trainer, "datamodule", None)
        if isinstance(data, KarpathyDataModule):
            self.origin, width = self.origin or data.origin, data.dataset.manifest.region_width
            if width != self.shape.region_width:
                raise ValueError(
                    f"The DataModule's features are {width} wide, and this module reads "
                    f"{self.shape.region_width}. Prepare the images as its training set was."
                )
            own = self.origin.words, self.origin.tokenizer
            if stage != "predict" and (data.vocabulary.words, data.tokenizer) != own:
                raise ValueError(
                    "The DataModule's vocabulary is not the one that this module was made for. "
                    "Give it vocabulary=module.origin.vocabulary."
                )
        if self.origin and stage != "predict":
            split = self._scored_split = "test" if stage == "test" else "val"
            self.cider[split] = self._cider_of(split)
        if self.origin and stage == "fit":
            self._unigram = Unigram(self.data.references("train"), self.shape.vocabulary_size)

    def validation_step(self, batch: Batch) -> Tensor | None:
        return self._evaluate(batch, "val")

    def test_step(self, batch: Batch) -> Tensor | None:
        return self._evaluate(batch, "test")

    def _evaluate(self, batch: Batch, split: str) -> Tensor | None:
        """Logs the loss and the CIDEr of greedy captions, and returns their (images, time) tokens."""
        stored, batch = batch.images, batch._replace(images=self.preprocess(batch.images))
        with counting_saturated_gates(self) as checks:
            loss, reading = self.validation_loss(batch)
        if reading and self._unigram:
            checks["unigram_nll"] = self._unigram.nll(batch)
        if split == "val":
            self._log_checks(self.checks(batch, reading) | checks, batch.repeated)
        self.mean_loss.update(loss, weight=0 if batch.repeated else batch.image_count)
        self.log(f"{split}/loss", self.mean_loss, batch_size=1)
        if reading is None:
            return None
        replayed = self.is_captioning and self.replayed_search
        tokens = (replayed(stored) if replayed else Search()(reading, self.shape.max_length)).tokens
        if split not in self.cider:
            return tokens[:, 0]
        if batch.split not in (None, self._scored_split):  # A user's own loader may serve any split.
            self._scored_split = batch.split
            with torch.inference_mode(False):
                self.cider[split] = self._cider_of(str(batch.split)).to(self.device)
        cider = self.cider[split]
        assert isinstance(cider, CiderMetric)
        cider.update(tokens, batch.positions)
        # A stage that is shown the references gets a name of its own, never to be taken for a result.
        name = "cider" if self.is_captioning else f"{self.stage}_cider"
        self.log(f"{split}/{name}", cider, batch_size=1, metric_attribute=f"cider.{split}")
        return tokens[:, 0]

    def _cider_of(self, split: str) -> CiderMetric:
        return CiderMetric(self.data.scored_references(split), self.data.vocabulary)

    def _log_checks(self, checks: Checks, repeated: bool) -> None:
        for name, (total, count) in checks.items():
            if name not in self.check_means:
                self.check_means[name] = MeanMetric(nan_strategy=torch.inf).to(self.device)
            mean = self.check_means[name]
            assert isinstance(mean, MeanMetric)
            mean.update(total / count, weight=0 if repeated else count)
            self.log(f"val/{name}", mean, batch_size=1, metric_attribute=f"check_means.{name}")

    @property
    def data(self) -> KarpathyDataModule:
        """The Trainer's, or with plain DataLoaders the one that the module was made for."""
        data = getattr(self.trainer, "datamodule", None)
        if isinstance(data, KarpathyDataModule):
            return data
        if not self.origin:
            raise TypeError(
                "Give the Trainer a KarpathyDataModule, or make the module with DataShape.of(it)."
            )
        self._own_data = self._own_data or KarpathyDataModule(
            self.origin.path, max_length=self.shape.max_length, vocabulary=self.origin.vocabulary
        )
        return self._own_data
