"""The LightningModule that every method builds on."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from datamodules.batch import Batch, Images
from lightning_modules.blocks.caption_decoder import Trace
from lightning_modules.blocks.captioner import Captioner, Reading
from lightning_modules.blocks.feature_scaler import FeatureScaler
from lightning_modules.blocks.fusable import Fusable
from lightning_modules.blocks.initialisation import initialise_all, initialise_lstms
from lightning_modules.decoding.sampling import mix_in_own_words
from lightning_modules.diagnosis.decoder import diagnose_decoder
from lightning_modules.diagnosis.measuring import Diagnosis, Probe
from lightning_modules.options import DataShape, ModelOptions
from lightning_modules.self_critical import Rollout, SelfCritical
from lightning_modules.stages import Stage, Term, Terms, weighted_sum
from lightning_modules.validation import ValidatedModule

__all__ = ["CaptioningModule", "Stage", "Term", "Terms"]

IMAGES_FOR_STATISTICS = 1000


class CaptioningModule(ValidatedModule):
    """Trains a Captioner by cross-entropy and then, given a reward, self-critically.

    Call `start_stage` before each `Trainer.fit`. A method adds terms to the loss through `reading_terms`,
    `trace_terms` and `rollout_terms`. It adds a stage by naming it in `stages` and returning a `Stage` from
    `NAME_stage()`. A stage that trains the captioner as usual needs only its loss, `NAME_terms(batch)`.

    Args:
        shape: The vocabulary's size and the features' widths, from `DataShape.of(datamodule)`.
        captioner: The network that describes images.
        model: Says how its new layers start, and whether features are standardised.
    """

    def __init__(self, shape: DataShape, captioner: Captioner, *, model: ModelOptions) -> None:
        super().__init__(shape)
        self.standardise, self.terms_go_to_loggers = model.standardise, True
        self.scaler = FeatureScaler(shape.region_width, shape.pooled_width)
        self.captioner = captioner
        if model.init_range is not None:
            initialise_all(captioner, model.init_range)
        elif model.lstm_init_range is not None:
            initialise_lstms(captioner, model.lstm_init_range)
        self.self_critical: SelfCritical | None = None  # handed over by the SelfCriticalCider callback
        self.replayed_step: Callable[[Batch], dict[str, Tensor]] | None = None  # and this by CudaGraphs

    @classmethod
    def check_settings(cls, settings: Mapping[str, Any]) -> None:
        """Refuses a run before any work, by raising a ValueError whose message says what to change.

        Args:
            settings: All of the run's, by dotted key, such as `settings["self_critical.samples"]`.
        """

    def forward(self, images: Images) -> Reading:
        """From stored features to a decoder that is ready to describe them."""
        return self.captioner(self.preprocess(images))

    def preprocess(self, images: Images, training_positions: Tensor | None = None) -> Images:
        """Turns stored features into what the captioner is given, in training and for new images alike.

        Args:
            images: The features as they are stored, in half precision.
            training_positions: In training, each image's place in the training split. Otherwise None.
        """
        images = self.scaler(self.with_guides(images, training_positions))
        if not (encoded := self.encoded(images)):
            return images
        regions, pooled = encoded
        stored = images.regions, images.pooled
        return self.scaler(images._replace(regions=regions, pooled=pooled, stored=stored))

    def with_guides(self, images: Images, training_positions: Tensor | None) -> Images:
        return self.guides(images, training_positions)

    def compile_steps(self) -> None:
        """Fuses the element-wise work of each word. Sizes are symbolic, so new batches compile nothing."""
        for module in self.modules():
            if isinstance(module, Fusable):
                module.fused = True

    # Losses

    def cross_entropy_terms(self, batch: Batch) -> Terms:
        reading, captions = self.captioner(batch.images), batch.captions
        if rate := self.forcing.sampling_rate(self.current_epoch):
            captions = mix_in_own_words(
                reading, captions, rate if batch.sampling_rate is None else batch.sampling_rate
            )
        trace = reading.run(captions)
        nll, weights = reading.nll(trace, self.forcing.label_smoothing), self.token_weights(batch)
        words = (nll if weights is None else nll * weights).sum() / batch.caption_count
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

    def token_weights(self, batch: Batch) -> Tensor | None:
        """A factor on each token's cross-entropy in training, (tokens,). Validation is not weighted.

        For a weight on each caption, return `batch.captions.per_token(batch.captions.extras["weight"])`.
        """
        return None

    def reading_terms(self, batch: Batch, reading: Reading) -> Terms:
        """Adds to the loss of `cross_entropy`, `self_critical` and HSG's `teacher`.

        Args:
            batch: The images, already through `preprocess`, with their captions and any extra fields.
            reading: What the captioner made of the images: its memory, first state and guiding vectors.

        Returns:
            Named terms. Join them to those of `super()` with `|`.
        """
        return {}

    def trace_terms(self, batch: Batch, reading: Reading, trace: Trace) -> Terms:
        """Adds to the loss of `cross_entropy`.

        Args:
            batch: The images, already through `preprocess`, with their captions and any extra fields.
            reading: What the captioner made of the images: its memory, first state and guiding vectors.
            trace: The decoder's hidden states and attention along the human captions, a row for each token.

        Returns:
            Named terms. Join them to those of `super()` with `|`.
        """
        return {}

    def rollout_terms(self, batch: Batch, reading: Reading, rollout: Rollout) -> Terms:
        """Adds to the loss of `self_critical`.

        Args:
            batch: The images, already through `preprocess`, with their captions and any extra fields.
            reading: What the captioner made of the images: its memory, first state and guiding vectors.
            rollout: The decoder's own samples, with their trace, negative log-likelihoods and rewards.

        Returns:
            Named terms. Join them to those of `super()` with `|`.
        """
        return {}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The stage's "loss" on a training batch, and each of its terms, unweighted and detached."""
        images = self.preprocess(batch.images, batch.positions)
        terms = self.stage_named(self.stage).loss(batch._replace(images=images))
        return {"loss": weighted_sum(terms)} | {name: term.value.detach() for name, term in terms.items()}

    # What a method shows of itself

    def diagnose(self, probe: Probe) -> dict[str, Diagnosis]:
        """The sections of `guidecap diagnose`, by name.

        Args:
            probe: Training and validation batches to measure on, and a CIDEr scorer for the latter.
        """
        return {"decoder": diagnose_decoder(self.captioner, self.shape.max_length, probe)}

    def guide_words(self, reading: Reading) -> dict[str, Tensor]:
        """For a report: named (images, frequent words) scores."""
        return {}

    def word_losses(self, batch: Batch, reading: Reading, trace: Trace) -> Tensor | None:
        """For a report: a loss at each word of `trace`, (images, captions, time), given the references."""
        return None

    # Lightning

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.origin and stage == "fit":
            self.fit_guides(self.data, self.trainer.strategy.root_device)

    def on_fit_start(self) -> None:
        if self.standardise and not self.scaler.fitted:
            self.scaler.fit(self.data.sample_images("train", IMAGES_FOR_STATISTICS))

    def training_step(self, batch: Batch) -> dict[str, Tensor]:
        losses = (self.replayed_step or self.losses)(batch)
        named = {f"train/{name}": value for name, value in losses.items()}
        self.log_dict(
            named, batch_size=len(batch.positions), logger=None if self.terms_go_to_loggers else False
        )
        return losses | {"loss": self._reaching_every_head(losses["loss"])}

    def predict_step(self, batch: Batch | Images, *_: int) -> list[str]:
        """A caption for each image, by `self.search`."""
        if not self.origin:
            raise TypeError("Captions need a vocabulary: make the module with DataShape.of(datamodule).")
        vocabulary, images = self.origin.vocabulary, batch.images if isinstance(batch, Batch) else batch
        decoded = self.search(self(images), self.shape.max_length, vocabulary)
        return list(map(vocabulary.decode, decoded.tokens[:, 0].tolist()))
