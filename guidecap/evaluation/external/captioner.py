"""An image-to-text model of `transformers`: a chat model such as SmolVLM, or a captioner such as BLIP."""

import logging
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image

from datamodules.features.device import best_device
from guidecap.arguments import check_keywords
from guidecap.config.suggestions import nearest
from guidecap.errors import ExperimentError
from guidecap.evaluation.external.source import ExternalOptions, ModelFiles, explained
from lightning_modules.decoding.search import Search

log = logging.getLogger(__name__)

# Asked to "describe" an image, a chat model tends to list what is in it.
CHAT_PROMPT = "Caption this image in one short sentence."
MAX_NEW_TOKENS = 64
CPU_BATCH_SIZE, GPU_BATCH_SIZE = 4, 16
NOT_FOR_EXTERNAL = ("no_repeated_trigrams", "groups", "diversity", "prefix")


class ExternalCaptioner:
    """Its network is loaded only when there is an image to caption."""

    def __init__(
        self, source: Path, options: ExternalOptions, trust_code: bool, device: Any | None = None
    ) -> None:
        try:
            import transformers
        except ImportError as error:
            raise ExperimentError(
                f"{source} needs transformers. Install it with: pip install 'guidecap[transformers]'"
            ) from error
        transformers.logging.set_verbosity_error()
        if not (sys.stderr and sys.stderr.isatty()):
            transformers.logging.disable_progress_bar()

        self.source, self.files = source, ModelFiles(source, trust_code)
        self.processor_options = dict(options.processor or {})
        self._device = device
        self._network: Any = None
        # Never None, at which transformers would ask on the terminal.
        self._trust: dict[str, Any] = {"trust_remote_code": bool(trust_code)}
        with explained(source, "cannot be loaded"):
            self._config = transformers.AutoConfig.from_pretrained(self.files.folder, **self._trust)
            built_in = type(self._config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
            if not (built_in or "AutoModelForImageTextToText" in getattr(self._config, "auto_map", {})):
                raise ExperimentError(
                    f"{source} is a {self._config.model_type} model. Name an image-to-text model, which "
                    "transformers loads with AutoModelForImageTextToText."
                )
            self._load_processor()
        self.is_chat = bool(self._processor and getattr(self._processor, "chat_template", None))
        self.prompt = CHAT_PROMPT * self.is_chat if options.prompt is None else options.prompt

    def _load_processor(self) -> None:
        from transformers import AutoImageProcessor, AutoProcessor, AutoTokenizer

        folder, options = self.files.folder, self.processor_options
        # A vision-encoder-decoder has no processor that joins its image processor and its tokenizer.
        if self._config.model_type == "vision-encoder-decoder":
            self._processor = None
            self._image_processor = AutoImageProcessor.from_pretrained(folder, **options, **self._trust)
            self._tokenizer = AutoTokenizer.from_pretrained(folder, **self._trust)
        else:
            self._processor = AutoProcessor.from_pretrained(folder, **options, **self._trust)
            self._image_processor, self._tokenizer = (
                self._processor.image_processor,
                self._processor.tokenizer,
            )
        known = {*vars(self._image_processor), *self._image_processor.valid_kwargs.__annotations__}
        for name in options.keys() - known:  # transformers would ignore it.
            raise ExperimentError(
                f"The image processor of {self.source} has no option {name}.{nearest(name, known)}"
            )
        self._tokenizer.padding_side = "left"
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token

    @cached_property
    def device(self) -> torch.device:
        with explained(self.source, f"cannot run on device={self._device!r}"):
            return best_device() if self._device is None else torch.device(self._device)

    def load(self) -> Any:
        """Gives the network, which is loaded only once."""
        from transformers import AutoModelForImageTextToText

        if self._network is not None:
            return self._network
        with explained(self.source, "cannot be loaded"):
            loaded: Any = AutoModelForImageTextToText.from_pretrained(
                self.files.folder,
                use_safetensors=self.files.weights()[0].suffix == ".safetensors",
                weights_only=True,
                dtype=torch.float32
                if self.device.type == "cpu"
                else "auto",  # Few CPUs are quick at 16 bits.
                output_loading_info=True,
                **self._trust,
            )
            network, report = loaded
            if missing := sorted(key for key in report["missing_keys"] if ".pooler." not in key):
                raise ExperimentError(  # transformers has filled them with random numbers.
                    f"{self.source} lacks some of its weights, such as {missing[0]}. Download it again."
                )
            self._network = network.to(self.device).eval()
        return self._network

    def search(self, changes: Mapping[str, Any] | None = None) -> Search:
        """Greedy, with those `changes` that are not None. No caption ever holds the unknown token."""
        check_keywords(Search, changes or {})
        given = {name: value for name, value in (changes or {}).items() if value is not None}
        for name in (
            name for name in NOT_FOR_EXTERNAL if name in given and given[name] != getattr(Search, name)
        ):
            raise ExperimentError(
                f"--{name.replace('_', '-')} does not apply to {self.source}, which is an external model. "
                + ("Use --prompt." if name == "prefix" else "Leave it out.")
            )
        # As in transformers, because a beam with no length penalty favours short captions.
        if given.get("beam", 1) > 1:
            given.setdefault("length_penalty", 1.0)
        try:
            return replace(Search(**given), no_unknown=False)
        except ValueError as error:
            raise ExperimentError(f"{error}.") from error

    def batch_size(self, search: Search) -> int:
        rows = CPU_BATCH_SIZE if self.device.type == "cpu" else GPU_BATCH_SIZE
        return max(1, rows // max(search.beam, search.n_best))

    def describe(self, pictures: Sequence[Image], search: Search) -> list[list[str]]:
        """Each image's `n_best` captions: what the model writes after the prompt."""
        lengths: list[int] = []

        def note_length(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            # Models differ in how much of the prompt they return. It is all that the first step is given.
            lengths.append(tokens.size(1))
            return scores

        network = self.load()
        with explained(self.source, "cannot caption these images"):
            inputs = self._inputs(list(pictures)).to(network.device, dtype=network.dtype)
            tokens = network.generate(**inputs, **_generation(search), logits_processor=[note_length])
        written = tokens[:, lengths[0] :].tolist()
        if any(
            len(row) == MAX_NEW_TOKENS and row[-1] not in self._tokenizer.all_special_ids for row in written
        ):
            log.warning(
                f"Some captions of {self.source} are cut at {MAX_NEW_TOKENS} tokens. "
                "A --prompt that asks for one short sentence may help."
            )
        texts = [
            " ".join(text.split()) for text in self._tokenizer.batch_decode(written, skip_special_tokens=True)
        ]
        return [texts[start : start + search.n_best] for start in range(0, len(texts), search.n_best)]

    def _inputs(self, pictures: list[Image]) -> Any:
        prompts, tensors = [self.prompt] * len(pictures), {"return_tensors": "pt"}
        if self._processor is None:
            inputs = self._image_processor(pictures, **tensors)
            if self.prompt:  # `generate` puts the decoder's start token before them.
                inputs["decoder_input_ids"] = self._tokenizer(
                    prompts, add_special_tokens=False, **tensors
                ).input_ids
            return inputs
        if self.is_chat:  # transformers renders the template in Jinja's sandbox.
            turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": self.prompt}]}
            text = self._processor.apply_chat_template([turn], add_generation_prompt=True, tokenize=False)
            start = self._tokenizer.bos_token
            return self._processor(
                images=[[picture] for picture in pictures],
                text=[text] * len(pictures),
                add_special_tokens=not (start and text.startswith(start)),
                padding=True,
                **tensors,
            )
        inputs = self._processor(images=pictures, text=prompts if self.prompt else None, **tensors)
        if (
            self.prompt and self._config.model_type == "git"
        ):  # Its tokenizer closes the prompt with the end token.
            inputs.update({name: inputs[name][:, :-1] for name in inputs.keys() - {"pixel_values"}})
        return inputs


def _generation(search: Search) -> dict[str, Any]:
    """These replace the model's own settings, so that a score's signature describes the search."""
    sampling = {"temperature": float(search.temperature), "top_k": search.top_k, "top_p": search.top_p}
    return {
        "max_new_tokens": MAX_NEW_TOKENS,
        "num_beams": search.beam,
        "num_return_sequences": search.n_best,
        "do_sample": search.sample,
        "repetition_penalty": 1.0,
        "no_repeat_ngram_size": 0,
        "return_dict_in_generate": False,
        **({"length_penalty": search.length_penalty} if search.beam > 1 else {}),
        **(sampling if search.sample else {}),
    }
