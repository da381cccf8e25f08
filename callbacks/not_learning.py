"""A warning for a run that is spending its hours on nothing."""

import logging

from pytorch_lightning import Callback, LightningModule, Trainer

from lightning_modules.base import CaptioningModule

log = logging.getLogger(__name__)


class NotLearningWarning(Callback):
    """Warns after an epoch whose validation NLL is no better than word frequencies would give."""

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, CaptioningModule)
        logged, stage = trainer.callback_metrics, pl_module.stage
        had_an_epoch = (trainer.current_epoch or trainer.is_last_batch) and not trainer.fast_dev_run  # type: ignore[attr-defined]
        # Self-critical training gives up likelihood for its reward.
        if not had_an_epoch or "val/unigram_nll" not in logged or stage == "self_critical":
            return
        nll, unigram = logged["val/loss"].item(), logged["val/unigram_nll"].item()
        if nll >= unigram and trainer.is_global_zero:
            gates = logged.get("val/saturated_gates")
            log.warning(
                "In epoch %d, the %s stage has learnt no more than word frequencies: the mean negative "
                "log-likelihood of a validation caption is %.1f, and word frequencies alone give %.1f.%s If "
                "this continues, lower %s.learning_rate.",
                *(trainer.current_epoch + 1, stage, nll, unigram),
                "" if gates is None else f" {gates.item():.0%} of the decoder's gates are saturated.",
                stage,
            )
