"""DINOv2's patches and DETR's detected regions, through the `transformers` extra."""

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
from datamodules.features.network import NetworkExtractor, weights_error
from datamodules.features.record import Features

IMAGENET = {"mean": list(IMAGENET_DEFAULT_MEAN), "std": list(IMAGENET_DEFAULT_STD)}


class Dinov2Extractor(NetworkExtractor):
    """The patch tokens as a grid, and the class token as the global vector."""

    def __init__(self, options: dict[str, Any]) -> None:
        model = _load_model(transformers.AutoModel, options, ("dinov2", "dinov2_with_registers"))
        size, patch = options.get("image_size") or 224, model.config.patch_size
        if size % patch:
            raise DataError(f"--image-size {size} is not a multiple of DINOv2's patch size, {patch}.")
        super().__init__(
            model, options, {"height": size, "width": size, "interpolation": "bicubic"} | IMAGENET
        )

    @torch.inference_mode()
    def encode(self, pictures: Sequence[np.ndarray]) -> list[Features]:
        tokens = self.model(pixel_values=self._normalised(pictures)).last_hidden_state
        side = len(pictures[0]) // self.model.config.patch_size
        patches = tokens[:, -side * side :]  # The class token and any registers come first.
        return self._grid_features(patches.transpose(1, 2).unflatten(2, (side, side)), tokens[:, 0])


class DetrExtractor(NetworkExtractor):
    """The surest detections, each as the backbone's mean over its box beside its decoder state."""

    def __init__(self, options: dict[str, Any]) -> None:
        model = _load_model(transformers.AutoModelForObjectDetection, options, ("detr",))
        options = {"regions": min(36, model.config.num_queries)} | options
        if options["regions"] > model.config.num_queries:
            raise DataError(f"--regions: {options['backbone']} detects at most {model.config.num_queries}.")
        size = options.get("image_size") or 800
        transform = {"shorter": size, "longer_at_most": size * 5 // 3, "interpolation": "bilinear"}
        super().__init__(model, options, transform | IMAGENET)
        model.model.input_projection.register_forward_pre_hook(self._tap)

    def _tap(self, _module: nn.Module, inputs: tuple[Tensor]) -> None:
        self._backbone_map = inputs[0]

    def _size_for(self, image: Image.Image) -> tuple[int, int]:
        transform = self.description["transform"]
        scale = min(transform["shorter"] / min(image.size), transform["longer_at_most"] / max(image.size))
        return max(round(image.width * scale), 32), max(round(image.height * scale), 32)

    @torch.inference_mode()
    def encode(self, pictures: Sequence[np.ndarray]) -> list[Features]:
        # One at a time: padding to a common size would make a picture's features depend on its neighbours.
        return [self._detect(picture) for picture in pictures]

    def _detect(self, picture: np.ndarray) -> Features:
        output = self.model(pixel_values=self._normalised([picture]))
        confidence = output.logits[0].softmax(-1)[:, :-1].amax(-1)  # The last class is "no object".
        surest = confidence.topk(self.description["regions"]).indices
        boxes = box_convert(output.pred_boxes[0, surest], "cxcywh", "xyxy").clamp(0, 1)
        rows, columns = self._backbone_map.shape[2:]
        cells = boxes * boxes.new_tensor([columns, rows, columns, rows])
        appearance = roi_align(self._backbone_map, [cells], output_size=1, aligned=True).flatten(1)
        regions = torch.cat([appearance, output.last_hidden_state[0, surest]], dim=1)
        pooled = self._backbone_map[0].mean((1, 2))
        return Features.checked(*(tensor.cpu().numpy() for tensor in (regions, pooled, boxes)))


def _load_model(loader: Any, options: dict[str, Any], model_types: tuple[str, ...]) -> Any:
    name = options.get("weights") or options["backbone"]
    if options.get("weights") and not Path(name).is_dir():
        raise DataError(f"--weights {name}: give the folder that holds config.json and model.safetensors.")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, report = loader.from_pretrained(name, output_loading_info=True, trust_remote_code=False)
    except Exception as error:  # The hub, safetensors and torch each raise their own kinds.
        raise weights_error(options, error) from error
    if model.config.model_type not in model_types:
        raise DataError(f"{name} is a {model.config.model_type} model; only {model_types[0]} is supported.")
    if missing := sorted(report["missing_keys"]):  # transformers would fill them with random numbers.
        raise DataError(f"{name} lacks some of the model's weights, such as {missing[0]}.")
    return model.float()
