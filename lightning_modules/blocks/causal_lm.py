"""Loading a causal language model of `transformers`, and giving it LoRA's adapters."""

from importlib.util import find_spec
from typing import Any

import torch
from torch import nn

from datamodules.errors import DataError
from datamodules.io.paths import user_path
from datamodules.pieces import HUB, Pieces
from datamodules.vocabulary import Vocabulary


def missing_extra(lora: bool) -> str | None:
    """A complaint, if what the model needs is not installed."""
    for package in ("transformers", "peft") if lora else ("transformers",):
        if not find_spec(package):
            return f"The language model needs {package}. Install it with `pip install 'guidecap[{package}]'`"
    return None


def load_causal_lm(name: str, dropout: float) -> Any:
    """From `FOLDER`, `OWNER/NAME` or `OWNER/NAME@REVISION`, in full precision. None of its own code runs."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    source, _, revision = (str(user_path(name)), "", "") if user_path(name).is_dir() else name.partition("@")
    place: dict[str, Any] = {"revision": revision or None, "trust_remote_code": False}
    try:
        config = transformers.AutoConfig.from_pretrained(source, **place)
        if config.is_encoder_decoder or type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            raise ValueError(f"It is a {config.model_type} model.")
        if getattr(config, "activation_function", None) == "gelu_new":
            config.activation_function = "gelu_pytorch_tanh"  # The same function, as one operation.
        loader: Any = transformers.AutoModelForCausalLM
        model, report = loader.from_pretrained(
            source, config=config, dtype=torch.float32, output_loading_info=True, **place
        )
    except Exception as error:  # The hub, safetensors and torch each raise their own kinds.
        reason = " ".join(str(error).split())
        raise DataError(
            f"language_model.name={name} must name a causal language model, on Hugging Face or in a folder. "
            + (
                "It needs its own Python code, which guidecap does not run."
                if "trust_remote_code" in reason
                else reason
            )
        ) from error
    if missing := sorted(report["missing_keys"]):  # transformers has filled them with random numbers.
        raise DataError(f"{name} lacks some weights of a causal language model, such as {missing[0]}.")
    for layer in model.modules():
        if isinstance(layer, nn.Dropout):
            layer.p = dropout
    return model


def add_lora(model: Any, rank: int) -> None:
    """Freezes the model, and adapts each linear layer but the last (Hu et al. 2022)."""
    from peft import LoraConfig, inject_adapter_in_model
    from transformers.pytorch_utils import Conv1D

    transposed = any(isinstance(layer, Conv1D) for layer in model.modules())
    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", fan_in_fan_out=transposed)
    try:
        inject_adapter_in_model(config, model)
    except ValueError as error:
        raise DataError(
            f"LoRA cannot adapt {model.name_or_path}. Give language_model.train=frozen or whole. {error}"
        ) from error


def token_ids(model: Any, name: str, vocabulary: Vocabulary) -> list[int]:
    """The model's id of its end token, and of each of the vocabulary's pieces."""
    pieces = vocabulary.pieces
    is_own = pieces and (
        pieces.name == HUB + name
        or pieces.backend.get_vocab() == Pieces.fetch(HUB + name).backend.get_vocab()
    )
    if not (pieces and is_own):
        raise DataError(
            f"{name} needs its own tokenizer, not {vocabulary.tokenizer}. Set captions.tokenizer={HUB}{name}."
        )
    end = model.config.get_text_config().eos_token_id
    rows = pieces.backend.get_vocab()
    ids = [end[0] if isinstance(end, list) else end, *(rows[piece] for piece in vocabulary.words)]
    if ids[0] is None:
        raise DataError(f"{name} cannot end a caption, as its config.json has no eos_token_id.")
    if max(ids) >= (count := model.get_input_embeddings().num_embeddings):
        raise DataError(f"{name} has {count:,} embeddings, but its tokenizer or config uses id {max(ids):,}.")
    return ids
