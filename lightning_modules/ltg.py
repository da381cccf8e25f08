"""Learning to Guide Decoding (Jiang, Ma, Chen, Zhang and Liu, AAAI 2018), for any captioner with a guide."""

from dataclasses import replace
from typing import Any, ClassVar

from torch import Tensor

from datamodules.batch import Batch, Images
from datamodules.vocabulary import FIRST_WORD
from lightning_modules.base import CaptioningModule, Stage, Term, Terms
from lightning_modules.blocks.attributes import AttributeModel
from lightning_modules.blocks.captioner import Captioner, Reading
from lightning_modules.blocks.guiding import GuidingNetwork, discriminative_loss, frequent_word_counts
from lightning_modules.checkpointing import HEADER, Header
from lightning_modules.diagnosis.ltg import diagnose_ltg, precision_checks
from lightning_modules.diagnosis.measuring import Checks, Diagnosis, Probe
from lightning_modules.options import DataShape, LtgOptions


def frequent_words(shape: DataShape, ltg: LtgOptions) -> int:
    return min(ltg.words, shape.vocabulary_size - FIRST_WORD)


def guiding_network(shape: DataShape, ltg: LtgOptions) -> GuidingNetwork:
    """The guiding network that reads the encoder's annotations."""
    words = frequent_words(shape, ltg)
    inputs = ltg.use_regions, ltg.use_attributes
    return GuidingNetwork(words, shape.region_width, *inputs, ltg.unit_length, ltg.start)


class WithAttributes(CaptioningModule):
    """Adds a stage that learns to predict an image's frequent words, and shows the captioner those."""

    stages: ClassVar[tuple[str, ...]] = ("attributes", *CaptioningModule.stages)
    guide_names: ClassVar[tuple[str, ...]] = ("attributes",)  # the decoder's first
    standalone_stages: ClassVar = {"attributes": ("model.standardise", "ltg.words", "ltg.folds")}

    def __init__(self, shape: DataShape, captioner: Captioner, *, ltg: LtgOptions, **others: Any) -> None:
        super().__init__(shape, captioner, **others)
        self.ltg = ltg
        self.attributes = AttributeModel(shape.region_width, frequent_words(shape, ltg), ltg.folds)

    def attributes_stage(self) -> Stage:
        return Stage(self.attributes_terms, trains="attributes", validation=self._attribute_loss)

    def preprocess(self, images: Images, training_positions: Tensor | None = None) -> Images:
        images = super().preprocess(images, training_positions)
        if self.stage == "attributes":
            return images
        return images._replace(attributes=self.attributes(images.as_stored(), training_positions))

    def attributes_terms(self, batch: Batch) -> Terms:
        mentioned = self._mentioned(batch)
        terms = {"attributes": Term(self.attributes.loss(batch.images, mentioned) / batch.image_count)}
        if self.ltg.folds:
            folds = self.attributes.fold_loss(batch.images, mentioned, batch.positions)
            terms["attribute_folds"] = Term(folds / batch.image_count)
        return terms

    def _attribute_loss(self, batch: Batch) -> tuple[Tensor, None]:
        return self.attributes.loss(batch.images, self._mentioned(batch)) / batch.image_count, None

    def guide_words(self, reading: Reading) -> dict[str, Tensor]:
        return dict(zip(self.guide_names, reading.guiding_vectors[::-1], strict=False))

    def checks(self, batch: Batch, reading: Reading | None) -> Checks:
        return super().checks(batch, reading) | (precision_checks(self, batch, reading) if reading else {})

    def diagnose(self, probe: Probe) -> dict[str, Diagnosis]:
        return super().diagnose(probe) | {"ltg": diagnose_ltg(self, probe)}

    def _mentioned(self, batch: Batch) -> Tensor:
        return frequent_word_counts(batch.captions, self.attributes.words).any(dim=1)


class LearningToGuide(WithAttributes):
    """Adds LTG's discriminative loss for every guiding vector (Eqs. 7 and 8 of its paper)."""

    guide_names = ("guide", "review guide")

    def __init__(self, shape: DataShape, captioner: Captioner, **others: Any) -> None:
        super().__init__(shape, captioner, **others)
        self._tell_guides_their_start()  # A user's method may have built its own.

    def reading_terms(self, batch: Batch, reading: Reading) -> Terms:
        terms = super().reading_terms(batch, reading)
        for name, vector in zip(
            ("discriminative", "review_discriminative"), reading.guiding_vectors[::-1], strict=False
        ):
            loss = discriminative_loss(vector, batch.captions)
            terms[name] = Term(loss / batch.caption_count, self.ltg.weight)
        return terms

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Either `ltg.start` would take the other's weights and misread them, so the checkpoint decides."""
        super().on_load_checkpoint(checkpoint)
        if HEADER in checkpoint and (start := Header(**checkpoint[HEADER]).config.get("ltg.start")):
            self.ltg = replace(self.ltg, start=start)
            self.hparams.get("ltg", {})["start"] = start
            self._tell_guides_their_start()

    def _tell_guides_their_start(self) -> None:
        for guide in (each for each in self.modules() if isinstance(each, GuidingNetwork)):
            guide.starts_at_random = self.ltg.start == "random"
