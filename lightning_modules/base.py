"""The LightningModule that every method builds on."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torchmetrics import MeanMetric

from datamodules.batch import Batch, Images
from datamodules.karpathy import KarpathyDataModule
from datamodules.vocabulary import Vocabulary
from lightning_modules.blocks.caption_decoder import Trace
from lightning_modules.blocks.captioner import Captioner, Reading
from lightning_modules.blocks.feature_scaler import FeatureScaler
from lightning_modules.blocks.fusable import Fusable
from lightning_modules.blocks.initialisation import initialise_all, initialise_lstms
from lightning_modules.catalogue import captioning_stages
from lightning_modules.checkpointing import SelfContainedModule
from lightning_modules.cider_metric import CiderMetric
from lightning_modules.decoding.sampling import mix_in_own_words
from lightning_modules.decoding.search import Search
from lightning_modules.decoding.word_model import Decoded
from lightning_modules.diagnosis.decoder import diagnose_decoder
from lightning_modules.diagnosis.learning import Unigram, counting_saturated_gates
from lightning_modules.diagnosis.measuring import Checks, Diagnosis, Probe
from lightning_modules.optimiser import build_optimiser, clip_gradients
from lightning_modules.options import DataShape, ModelOptions, Optimisation, TeacherForcing
from lightning_modules.self_critical import Rollout, SelfCritical

IMAGES_FOR_STATISTICS = 1000


class Term(NamedTuple):
    """A logged quantity and its weight in the loss. With no weight it is only logged."""

    value: Tensor
    weight: float | None = 1.0


Terms = dict[str, Term]


class CaptioningModule(SelfContainedModule):
    """Trains a Captioner by cross-entropy and then, given a reward, self-critically.

    Call `start_stage` before each `Trainer.fit`. Stage NAME minimises the terms of `NAME_terms` and trains
    the submodules in `trained_in(NAME)`. A method adds stages, or adds terms through `reading_terms`,
    `trace_terms` and `rollout_terms`.
    """

    stages: ClassVar[tuple[str, ...]] = ("cross_entropy", "self_critical")
    # Stages that stand apart from the captioner, with the only options that shape each. Other methods may
    # borrow them.
    standalone_stages: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    training_only: ClassVar[tuple[str, ...]] = ()  # submodules that an export leaves out

    def __init__(self, shape: DataShape, captioner: Captioner, *, model: ModelOptions) -> None:
        super().__init__(shape)
        self.standardise, self.terms_go_to_loggers = model.standardise, True
        self.scaler = FeatureScaler(shape.region_width, shape.pooled_width)
        self.captioner = captioner
        if model.init_range is not None:
            initialise_all(captioner, model.init_range)
        elif model.lstm_init_range is not None:
            initialise_lstms(captioner, model.lstm_init_range)
        self.optimisation, self.forcing = Optimisation(), TeacherForcing()
        self.self_critical: SelfCritical | None = None  # handed over by the SelfCriticalCider callback
        # And these by the CudaGraphs callback.
        self.replayed_step: Callable[[Batch], dict[str, Tensor]] | None = None
        self.replayed_search: Callable[[Images], Decoded] | None = None
        self.mean_loss = MeanMetric(nan_strategy=torch.inf)  # With "disable" it would ignore its weights.
        self.cider, self.check_means = nn.ModuleDict(), nn.ModuleDict()
        self.inherited: set[str] = set()  # the stages whose weights came from a trained model
        self._scored_split: str | None = None
        self._unigram: Unigram | None = None
        self._own_data: KarpathyDataModule | None = None

    @classmethod
    def check_settings(cls, settings: Mapping[str, Any]) -> None:
        """Raises ValueError for dotted settings that the method cannot train with."""

    def forward(self, images: Images) -> Reading:
        """From stored features to a decoder that is ready to describe them."""
        return self.captioner(self.preprocess(images))

    def preprocess(self, images: Images, training_positions: Tensor | None = None) -> Images:
        """Stored features to what the captioner is given."""
        return self.scaler(self.guides(images, training_positions))

    def compile_steps(self) -> None:
        """Fuses the element-wise work of each word. Sizes are symbolic, so new batches compile nothing."""
        for module in self.modules():
            if isinstance(module, Fusable):
                module.fused = True

    # Stages

    def trained_in(self, stage: str) -> str:
        """The name of the submodule that a stage trains."""
        return "captioner"

    def start_stage(
        self, stage: str, optimisation: Optimisation | None = None, forcing: TeacherForcing | None = None
    ) -> None:
        """Freezes all that `stage` does not train, so that DDP expects a gradient only where one comes."""
        if stage not in self.stages:
            raise ValueError(f"{type(self).__name__} has the stages {', '.join(self.stages)}, not {stage!r}")
        self.stage = stage
        self.optimisation, self.forcing = optimisation or self.optimisation, forcing or TeacherForcing()
        self.requires_grad_(False).eval().zero_grad()
        # With dropout, captions would be sampled from one distribution and another would get the gradient.
        self.get_submodule(self.trained_in(stage)).requires_grad_(True).train(stage != "self_critical")

    def load_stage(self, stage: str, weights: Mapping[str, Tensor]) -> None:
        """Takes what a stage trained, and the feature statistics that it was trained with."""
        prefixes = ("scaler.", f"{self.trained_in(stage)}.")
        self.load_state_dict({key: weights[key] for key in weights if key.startswith(prefixes)}, strict=False)

    def weights_from(self, weights: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """Another method's weights, under the names that they have in this one."""
        return weights

    @property
    def is_captioning(self) -> bool:
        """Whether this stage trains the captioner that will describe new images."""
        return self.stage in captioning_stages(self.stages) and self.trained_in(self.stage) == "captioner"

    @property
    def continues_a_captioner(self) -> bool:
        first = self.stage == captioning_stages(self.stages)[0]
        return self.is_captioning and (not first or self.stage in self.inherited)

    @property
    def monitor(self) -> tuple[str, str]:
        """The logged value that picks this stage's best checkpoint, and whether its max or min is best."""
        return ("val/cider", "max") if self.is_captioning else ("val/loss", "min")

    # Losses

    def cross_entropy_terms(self, batch: Batch) -> Terms:
        reading, captions = self.captioner(batch.images), batch.captions
        if rate := self.forcing.sampling_rate(self.current_epoch):
            captions = mix_in_own_words(
                reading, captions, rate if batch.sampling_rate is None else batch.sampling_rate
            )
        trace = reading.run(captions)
        words = reading.nll(trace, self.forcing.label_smoothing).sum() / batch.caption_count
        return (
            {"words": Term(words)}
            | self.reading_terms(batch, reading)
            | self.trace_terms(batch, reading, trace)
        )

    def self_critical_terms(self, batch: Batch) -> Terms:
        if self.self_critical is None:
            raise RuntimeError("The self-critical stage needs a reward: add the SelfCriticalCider callback.")
        reading = self.captioner(batch.images)
        sampled = self.self_critical.sample(reading, self.shape.max_length)
        rollout = self.self_critical.roll_out(reading, sampled, batch.positions)
        count = batch.image_count * self.self_critical.samples
        terms = {
            "policy": Term(rollout.policy_loss() / count),
            "sample_reward": Term(rollout.rewards.sum() / count, None),
            "baseline_reward": Term(rollout.baselines.sum() / count, None),
            "advantage": Term((rollout.rewards - rollout.baselines).sum() / count, None),
            "length": Term(rollout.trace.captions.lengths.sum() / count, None),
        }
        if reference_model := self.self_critical.reference_model:
            terms["kl"] = Term(rollout.kl_from(reference_model(batch.images)) / count, self.self_critical.kl)
        return terms | self.reading_terms(batch, reading) | self.rollout_terms(batch, reading, rollout)

    def reading_terms(self, batch: Batch, reading: Reading) -> Terms:
        """Terms that need only what the captioner made of the images."""
        return {}

    def trace_terms(self, batch: Batch, reading: Reading, trace: Trace) -> Terms:
        """Terms on the decoder's path along the human captions."""
        return {}

    def rollout_terms(self, batch: Batch, reading: Reading, rollout: Rollout) -> Terms:
        """Terms on the decoder's path along its own samples."""
        return {}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The stage's "loss" on a training batch, and each of its terms, unweighted and detached."""
        stage_terms: Callable[[Batch], Terms] = getattr(self, f"{self.stage}_terms")
        terms = stage_terms(batch._replace(images=self.preprocess(batch.images, batch.positions)))
        weighted = [term.weight * term.value for term in terms.values() if term.weight is not None]
        return {"loss": torch.stack(weighted).sum()} | {
            name: term.value.detach() for name, term in terms.items()
        }

    def validation_loss(self, batch: Batch) -> tuple[Tensor, Reading | None]:
        """The stage's main loss on a held-out batch, and the reading to decode from, if it has one."""
        return self.word_loss(batch, self.captioner(batch.images))

    def word_loss(self, batch: Batch, reading: Reading) -> tuple[Tensor, Reading]:
        return reading.nll(reading.run(batch.captions)).sum() / batch.caption_count, reading

    # What a method shows of itself

    def checks(self, batch: Batch, reading: Reading | None) -> Checks:
        """Cheap figures to log at each validation. `reading` is `validation_loss`'s."""
        return {}

    def diagnose(self, probe: Probe) -> dict[str, Diagnosis]:
        """The sections of `guidecap diagnose`."""
        return {"decoder": diagnose_decoder(self, probe)}

    def guide_words(self, reading: Reading) -> dict[str, Tensor]:
        """For a report: named (images, frequent words) scores."""
        return {}

    def word_losses(self, batch: Batch, reading: Reading, trace: Trace) -> Tensor | None:
        """For a report: a loss at each word of `trace`, (images, captions, time), given the references."""
        return None

    # Lightning

    @property
    def learning_rate(self) -> float:
        """The current stage's, under the name that `Tuner.lr_find` reads and sets."""
        return self.optimisation.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.optimisation = replace(self.optimisation, learning_rate=rate)

    def setup(self, stage: str) -> None:
        trained = [parameter.requires_grad for parameter in self.parameters()]
        # With nothing frozen, the captioner would be guided by an untrained teacher or attribute model.
        if stage == "fit" and (not any(trained) or (all(trained) and self.stages[0] != "cross_entropy")):
            raise RuntimeError(f"Call start_stage before each fit, for {', '.join(self.stages)} in turn.")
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
                    "The DataModule's vocabulary is not the one that this module was made for. Give it the "
                    f"same min_count, tokenizer={self.origin.tokenizer!r} and more_words=module.origin.words."
                )
        if self.origin and stage != "predict":
            split = self._scored_split = "test" if stage == "test" else "val"
            self.cider[split] = self._cider_of(split)
        if self.origin and stage == "fit":
            self._unigram = Unigram(self.data.references("train"), self.shape.vocabulary_size)
            self.fit_guides(self.data)

    def on_fit_start(self) -> None:
        if self.standardise and not self.scaler.fitted:
            self.scaler.fit(self.data.sample_images("train", IMAGES_FOR_STATISTICS))

    def training_step(self, batch: Batch) -> dict[str, Tensor]:
        losses = (self.replayed_step or self.losses)(batch)
        named = {f"train/{name}": value for name, value in losses.items()}
        self.log_dict(
            named, batch_size=len(batch.positions), logger=None if self.terms_go_to_loggers else False
        )
        return losses

    def validation_step(self, batch: Batch) -> Tensor | None:
        return self._evaluate(batch, "val")

    def test_step(self, batch: Batch) -> Tensor | None:
        return self._evaluate(batch, "test")

    def predict_step(self, batch: Batch | Images, *_: int) -> list[str]:
        """A caption for each image, by `self.search`."""
        if not self.origin:
            raise TypeError("Captions need a vocabulary: make the module with DataShape.of(datamodule).")
        vocabulary, images = (
            Vocabulary(self.origin.words, self.origin.tokenizer),
            batch.images if isinstance(batch, Batch) else batch,
        )
        decoded = self.search(self(images), self.shape.max_length, vocabulary)
        return list(map(vocabulary.decode, decoded.tokens[:, 0].tolist()))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return build_optimiser(trained, self.optimisation, scaled=self.trainer.precision == "16-mixed")

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: Any = None
    ) -> None:
        # Lightning's mixed-precision plugin would refuse to clip for a fused optimiser.
        if gradient_clip_val:
            clip_gradients(optimizer, gradient_clip_val, by_value=gradient_clip_algorithm == "value")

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
        return CiderMetric(self.data.scored_references(split), self.data.vocabulary.words)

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
            self.origin.path,
            min_count=self.origin.min_count,
            max_length=self.shape.max_length,
            more_words=self.origin.words,
            tokenizer=self.origin.tokenizer,
        )
        return self._own_data
