"""A pretrained language model as the decoder: frozen, adapted by LoRA, or trained whole."""

from collections.abc import Mapping
from typing import Any

from datamodules.errors import DataError
from datamodules.pieces import HUB
from lightning_modules.blocks.captioner import Captioner
from lightning_modules.blocks.causal_lm import add_lora, load_causal_lm, missing_extra, token_ids
from lightning_modules.blocks.language_model import Projector
from lightning_modules.blocks.shared_prefix import fastest_decoder
from lightning_modules.decoding.search import Search
from lightning_modules.options import DataShape, HsgOptions, LanguageModelOptions, ModelOptions
from lightning_modules.stages import Parts
from lightning_modules.teachers.student import Student

RATES = {"frozen": 0.0, "lora": 1.0, "whole": 0.1}


def captioner(shape: DataShape, model: ModelOptions, options: LanguageModelOptions) -> Captioner:
    if not shape.origin:
        raise TypeError("A language model needs a vocabulary: make the module with DataShape.of(datamodule).")
    if complaint := missing_extra(options.train == "lora"):
        raise DataError(f"{complaint}.")
    network = load_causal_lm(options.name, model.dropout).requires_grad_(options.train == "whole")
    ids = token_ids(network, options.name, shape.origin.vocabulary)
    projector = Projector.into(network, shape.region_width, shape.pooled_width, model.dropout)
    decoder = fastest_decoder(network, projector, ids)
    if options.train == "lora":
        add_lora(network, options.rank)
    return Captioner(decoder)


class LanguageModel(Student):
    def __init__(
        self,
        shape: DataShape,
        model: ModelOptions,
        language_model: LanguageModelOptions,
        hsg: HsgOptions | None = None,
    ) -> None:
        super().__init__(shape, captioner(shape, model, language_model), model=model, hsg=hsg or HsgOptions())
        self.search = Search(no_unknown=True)
        self.rate = RATES[language_model.train] if language_model.rate is None else language_model.rate

    @classmethod
    def check_settings(cls, settings: Mapping[str, Any]) -> None:
        super().check_settings(settings)
        if complaint := missing_extra(settings["language_model.train"] == "lora"):
            raise ValueError(complaint)
        if not (tokenizer := settings["captions.tokenizer"]).startswith(HUB):
            fix = (
                "init= must be a model that has them" if settings["init"] else "Leave captions.tokenizer out"
            )
            raise ValueError(f"A language model reads only its own tokens, and not `{tokenizer}`. {fix}")
        for name in ("cross_entropy_weight", "self_critical_weight") if not settings["hsg.teacher"] else ():
            if settings[f"hsg.{name}"] != getattr(HsgOptions, name):
                raise ValueError(
                    f"hsg.{name} applies only to the paper's teacher, which a language model does not have. "
                    "Leave it out, or name a trained model as hsg.teacher"
                )
        if settings["cuda_graphs"]:
            raise ValueError(
                "cuda_graphs=true cannot replay a language model, whose shapes change with every batch. "
                "Leave it out"
            )

    def trained_in(self, stage: str) -> Parts:
        parts = super().trained_in(stage)
        return {"captioner": 1, "captioner.decoder.model": self.rate} if parts == "captioner" else parts
