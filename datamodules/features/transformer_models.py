"""Any vision encoder's grid, and DETR's detected regions, through the `transformers` extra."""

import inspect
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torchvision.ops import box_convert, roi_align

from datamodules.errors import DataError
from datamodules.features.extractor import resized
from datamodules.features.network import GridExtractor, NetworkExtractor, weights_error
from datamodules.features.record import Features

IMAGENET = {"mean": list(IMAGENET_DEFAULT_MEAN), "std": list(IMAGENET_DEFAULT_STD)}


class AutoExtractor(GridExtractor):
    """The last layer as a grid, and the model's own pooled output as the global vector."""

    def __init__(self, options: dict[str, Any]) -> None:
        transform = options.get("transform") or _own_transform(options)
        model = _load_model(transformers.AutoModel, options)
        model = getattr(model, "vision_model", model)  # Without CLIP's or SigLIP's text tower
        self._arguments = {}
        patch = getattr(model.config, "patch_size", None)
        # A model in stages (Swin) merges its patches, so their size does not give the grid.
        self._patch = patch if isinstance(patch, int) and not hasattr(model.config, "depths") else None
        if size := options.get("image_size"):
            if self._patch and size % self._patch:
                raise DataError(f"--image-size {size} is not a multiple of the model's patch size, {patch}.")
            transform = transform | {"height": size, "width": size}
            if "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
                self._arguments = {"interpolate_pos_encoding": True}
        super().__init__(model, options, transform)

    def _maps(self, normalised: Tensor) -> tuple[Tensor, Tensor]:
        try:
            output = self.model(pixel_values=normalised, **self._arguments)
            maps, pooled = output.last_hidden_state, getattr(output, "pooler_output", None)
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise DataError(
                f"{self.description['backbone']} cannot encode an image without other inputs: {error}"
            ) from error
        if maps.ndim == 3:
            tokens, count = maps, maps.shape[1]
            side = normalised.size(2) // self._patch if self._patch else math.isqrt(count)
            if side * side > count:
                raise DataError(f"{self.description['backbone']} drops patches, so it gives no grid.")
            # The class token and any registers come first.
            maps = tokens[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))
            pooled = tokens[:, 0] if pooled is None and count > side * side else pooled
        return maps, maps.mean((2, 3)) if pooled is None else pooled.flatten(1)


def _own_transform(options: dict[str, Any]) -> dict[str, Any]:
    """The size, resampling and normalisation of the model's image processor."""
    name = _source(options)
    if (
        options["kind"] == "dinov2"
        and options.get("weights")
        and not any(Path(name).glob("*processor*.json"))
    ):
        return {"height": 224, "width": 224, "interpolation": "bicubic"} | IMAGENET
    colour = (250, 120, 10)
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        probe = processor(Image.new("RGB", (256, 256), colour), return_tensors="pt")["pixel_values"][0]
    except Exception as error:  # The hub and each processor raise their own kinds.
        raise weights_error(options, error) from error
    normalises = getattr(processor, "do_normalize", False)
    mean, deviation = (processor.image_mean, processor.image_std) if normalises else ([0] * 3, [1] * 3)
    ours = (np.divide(colour, 255) - mean) / deviation
    if probe.ndim != 3 or len(probe) != 3 or not np.allclose(probe[:, -1, -1], ours, atol=0.03):
        raise DataError(
            f"The image processor of {name} does more than resize and normalise, which guidecap cannot "
            "reproduce. Use the model's timm version."
        )
    return {
        "height": probe.shape[1],
        "width": probe.shape[2],
        "interpolation": Image.Resampling(processor.resample).name.lower(),
        "mean": list(mean),
        "std": list(deviation),
    }


class DetrExtractor(NetworkExtractor):
    """The surest detections, each as the backbone's mean over its box beside its decoder state."""

    def __init__(self, options: dict[str, Any]) -> None:
        model = _load_model(transformers.AutoModelForObjectDetection, options)
        if model.config.model_type != "detr":
            raise DataError(
                f"{_source(options)} is a {model.config.model_type} model; only detr is supported."
            )
        options = {"regions": min(36, model.config.num_queries)} | options
        if options["regions"] > model.config.num_queries:
            raise DataError(
                f"--regions: {options['backbone']} detects at most {model.config.num_queries} regions."
            )
        size = options.get("image_size") or 800
        transform = {"shorter": size, "longer_at_most": size * 5 // 3, "interpolation": "bilinear"}
        super().__init__(model, options, transform | IMAGENET)
        model.model.input_projection.register_forward_pre_hook(self._tap)

    def _tap(self, _module: nn.Module, inputs: tuple[Tensor]) -> None:
        self._backbone_map = inputs[0]

    def resize(self, image: Image.Image) -> np.ndarray:
        transform = self.description["transform"]
        scale = min(transform["shorter"] / min(image.size), transform["longer_at_most"] / max(image.size))
        width, height = (max(round(side * scale), 32) for side in image.size)
        return resized(image, transform | {"width": width, "height": height})

    def encode(self, pictures: Sequence[np.ndarray]) -> list[Features]:
        # One at a time: padding to a common size would make a picture's features depend on its neighbours.
        return [self._detect(self._stacked([picture])) for picture in pictures]

    @torch.inference_mode()
    def _detect(self, pixels: Tensor) -> Features:
        output = self.model(pixel_values=self._normalised(pixels))
        confidence = output.logits[0].softmax(-1)[:, :-1].amax(-1)  # The last class is "no object".
        surest = confidence.topk(self.description["regions"]).indices
        boxes = box_convert(output.pred_boxes[0, surest], "cxcywh", "xyxy").clamp(0, 1)
        rows, columns = self._backbone_map.shape[2:]
        cells = boxes * boxes.new_tensor([columns, rows, columns, rows])
        appearance = roi_align(self._backbone_map, [cells], output_size=1, aligned=True).flatten(1)
        regions = torch.cat([appearance, output.last_hidden_state[0, surest]], dim=1)
        pooled = self._backbone_map[0].mean((1, 2))
        return Features.checked(*(tensor.cpu().numpy() for tensor in (regions, pooled, boxes)))


def _source(options: dict[str, Any]) -> str:
    name = options.get("weights") or options["backbone"]
    if options.get("weights") and not Path(name).is_dir():
        raise DataError(f"--weights {name}: give the folder that holds config.json and model.safetensors.")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return str(name)


def _load_model(loader: Any, options: dict[str, Any]) -> Any:
    name = _source(options)
    try:
        model, report = loader.from_pretrained(name, output_loading_info=True, trust_remote_code=False)
    except Exception as error:  # The hub, safetensors and torch each raise their own kinds.
        raise weights_error(options, error) from error
    # transformers fills what is missing with random numbers. A classifier's checkpoint has no pooler.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise DataError(f"{name} lacks some of the model's weights, such as {missing[0]}.")
    if report["missing_keys"]:
        model.pooler = None
    return model.float()
