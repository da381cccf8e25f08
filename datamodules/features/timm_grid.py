"""A grid from any layer of any timm model, and the vector that its classifier would see."""

import math
from difflib import get_close_matches
from typing import Any

import timm
from torch import Tensor, nn

from datamodules.errors import DataError
from datamodules.features.network import GridExtractor, weights_error


class TimmExtractor(GridExtractor):
    def __init__(self, options: dict[str, Any]) -> None:
        model = _load_model(options)
        config = timm.data.resolve_model_data_config(model)
        transform = {
            "height": options.get("image_size") or config["input_size"][1],
            "width": options.get("image_size") or config["input_size"][2],
            "interpolation": config["interpolation"],
            "mean": list(config["mean"]),
            "std": list(config["std"]),
        }
        super().__init__(model, options, transform)
        self._tapped: object = None
        if layer := options.get("layer"):
            _find_layer(model, layer, options["backbone"]).register_forward_hook(self._tap)

    def _tap(self, _module: nn.Module, _inputs: object, output: object) -> None:
        # A copy, because the next layer may work in place.
        self._tapped = output.clone() if isinstance(output, Tensor) else None

    def _maps(self, normalised: Tensor) -> tuple[Tensor, Tensor]:
        try:
            last = self.model.forward_features(normalised)
            pooled = self.model.forward_head(last, pre_logits=True).flatten(1)
        except (AssertionError, RuntimeError) as error:
            size = "×".join(map(str, normalised.shape[2:]))
            raise DataError(f"{self.description['backbone']} failed on {size} images: {error}") from error
        tapped, self._tapped = self._tapped, None
        return self._as_map(tapped if self.description.get("layer") else last), pooled

    def _as_map(self, output: object) -> Tensor:
        """(images, width, rows, columns), from any of timm's layouts."""
        if isinstance(output, Tensor) and output.ndim == 4:
            # Pictures are square, so the two equal axes are the grid; the model's word settles a tie.
            _, first, second, third = output.shape
            declared = getattr(self.model, "output_fmt", None) == "NHWC"
            channels_last = first == second and (second != third or declared)
            return output.permute(0, 3, 1, 2) if channels_last else output
        if isinstance(output, Tensor) and output.ndim == 3:
            tokens = output[:, getattr(self.model, "num_prefix_tokens", 0) :]
            side = math.isqrt(tokens.shape[1])
            if side * side == tokens.shape[1]:
                return tokens.transpose(1, 2).unflatten(2, (side, side))
        layer = self.description.get("layer") or "The last layer"
        raise DataError(
            f"{layer} of {self.description['backbone']} gives no grid of features. Choose another --layer."
        )


def pretrained_config(name: str) -> dict[str, Any]:
    """What timm knows of a name, with its `architecture` and `tag`. Loads no weights."""
    if ":" in name:  # hf-hub: and local-dir: names are not in timm's list.
        try:
            source, place = timm.models.parse_model_name(name)
            hub = timm.models._hub
            read = hub.load_model_config_from_hf if source == "hf-hub" else hub.load_model_config_from_path
            config, architecture, _ = read(place)
        except Exception as error:  # The hub, json and timm each raise their own kinds.
            raise weights_error({"backbone": name}, error) from error
        return config | {"architecture": architecture}
    architecture, _, tag = name.partition(".")
    known = timm.list_pretrained()
    if not timm.is_model(architecture) or (tag and name not in known):
        close = get_close_matches(name, known if tag else timm.list_models(), n=3)
        hint = f"Did you mean {' or '.join(close)}?" if close else "timm.list_pretrained() has the names."
        raise DataError(f"--backbone {name} is not a timm model. {hint}")
    listed = timm.models.get_pretrained_cfg(name)
    return (listed.to_dict() if listed else {}) | {"architecture": architecture}


def _load_model(options: dict[str, Any]) -> nn.Module:
    name, weights = options["backbone"], options.get("weights")
    config = pretrained_config(name)
    extra = {  # timm drops those that are None.
        "img_size": options.get("image_size") if config.get("fixed_input_size") else None,
        "act_layer": options.get("activation"),
    }
    sources: list[dict[str, Any]] = [
        {"file": weights, "custom_load": weights.endswith(".npz")} if weights else {}
    ]
    if "clip" in name and not weights:  # Mirrors that serve no pickles hold CLIP only in this form.
        sources.append({"hf_hub_filename": "open_clip_model.safetensors"})
    errors = []
    for source in sources:
        try:
            return timm.create_model(
                name, pretrained=True, num_classes=0, pretrained_cfg_overlay=source or None, **extra
            )
        except Exception as error:  # The hub, safetensors and torch each raise their own kinds.
            errors.append(error)
    raise weights_error(options, errors[0]) from errors[0]


def _find_layer(model: nn.Module, layer: str, backbone: str) -> nn.Module:
    layers = dict(model.named_modules())
    if layer not in layers:
        choices = get_close_matches(layer, layers, n=5) or [name for name, _ in model.named_children()]
        raise DataError(f"--layer {layer}: {backbone} has no such layer. Try one of {', '.join(choices)}.")
    return layers[layer]
