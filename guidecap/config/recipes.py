"""From a preset or a YAML file, and key=value settings, to one checked config."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from datamodules.io.paths import user_path
from datamodules.store.manifest import Manifest
from guidecap.config.built_in import PRESETS, preset_names
from guidecap.config.declarations import check_method_name, method_class
from guidecap.config.keys import Flat, build_config, checked, flatten, nest, parse_overrides, split_overrides
from guidecap.config.methods import check_method
from guidecap.config.schema import SIZES, CaptionsConfig, Config
from guidecap.config.suggestions import nearest
from guidecap.config.values import read_yaml
from guidecap.errors import ExperimentError
from lightning_modules.arguments import sections_of
from lightning_modules.options import LanguageModelOptions


def resolve(recipe: str, overrides: Iterable[str] | Flat = ()) -> Config:
    config = layered(recipe, overrides)
    check_method(config)
    return config


def layered(recipe: str, overrides: Iterable[str] | Flat = ()) -> Config:
    """The preset, the size, the user's files, then the overrides. A built-in method needs no torch."""
    overrides = overrides if isinstance(overrides, dict) else list(overrides)
    last = flatten(overrides) if isinstance(overrides, dict) else split_overrides(overrides)
    files = _chain(recipe, Path())
    size = last.get("size") or _latest([data for _, data in files], "size", "paper")
    if size not in SIZES:
        raise ExperimentError(f"size must be one of {', '.join(SIZES)}, not {size!r}.")
    presets = [(path, data) for path, data in files if path.parent == PRESETS]
    layers = [(path, _without_sizes(data)) for path, data in presets]
    if size != "paper":
        layers.append((PRESETS / "sizes" / f"{size}.yaml", read_yaml(PRESETS / "sizes" / f"{size}.yaml")))
    layers += [(path, _for_size(path, data, size)) for path, data in presets]
    for path, data in files[len(presets) :]:
        layers += [(path, _without_sizes(data)), (path, _for_size(path, data, size))]
    method = str(last.get("method") or _latest([data for _, data in layers], "method", ""))
    if not method:
        raise ExperimentError(
            f"{files[-1][0]} names no preset or method. Start it with a line such as `preset: fc`."
        )
    check_method_name(method)
    read = [(path, checked(flatten(data), str(path), method)) for path, data in layers]
    built_in = [values for path, values in read if path.is_relative_to(PRESETS)]
    own = [values for path, values in read if not path.is_relative_to(PRESETS)]
    own.append(
        checked(last, "the settings", method)
        if isinstance(overrides, dict)
        else parse_overrides(overrides, method)
    )
    if _has_language_model(method):
        name = _latest([*built_in, *own], "language_model.name", LanguageModelOptions.name)
        if user_path(name).is_dir():  # In full, so that the model loads from any folder.
            own.append({"language_model.name": (name := str(user_path(name).absolute()))})
        built_in.append({"captions.tokenizer": f"hf:{name}"})
    # A preset's length counts whole words.
    if _latest([*built_in, *own], "captions.tokenizer", "").startswith("hf:"):
        words = _latest(built_in, "captions.max_length", CaptionsConfig.max_length)
        built_in.append({"captions.max_length": math.ceil(1.5 * words)})
    return build_config(_merged(*built_in, *own), given={key for values in own for key in values})


def check_paths(config: Config, needs_out: bool = True) -> None:
    for key in ("data", "out"):
        if not getattr(config, key) and (needs_out or key == "data"):
            raise ExperimentError(f"{key}= is missing. Write `guidecap train PRESET data=DATASET out=RUN`.")
        user_path(getattr(config, key))
    Manifest.read(user_path(config.data))


def _has_language_model(method: str) -> bool:
    if ":" in method:
        return "language_model" in sections_of(method_class(method))
    return method == "language-model"


def _merged(*layers: Flat) -> Flat:
    """Each layer's values, which have been read by their types, replace those of the layers before it."""
    # They go as bytes, which OmegaConf leaves alone. It would read `${x}` or `???` in a name as its own
    # syntax, and merge a new optimiser or mix of rewards into the old one.
    trees = (nest({key: json.dumps(value).encode() for key, value in layer.items()}) for layer in layers)
    merged: Any = OmegaConf.to_container(OmegaConf.merge(*trees))
    return {key: json.loads(value) for key, value in flatten(merged).items()}


def _latest(layers: list[Flat], key: str, default: Any) -> Any:
    """For the few keys that decide what the other layers are."""
    return next((layer[key] for layer in reversed(layers) if key in layer), default)


def _chain(recipe: str, folder: Path, seen: tuple[Path, ...] = ()) -> list[tuple[Path, dict[str, Any]]]:
    """A file and, before it, those that it builds on through `preset:`."""
    path = PRESETS / f"{recipe}.yaml" if recipe in preset_names() else _file(recipe, folder)
    if not path.is_file():
        if path.suffix.lower() in (".yaml", ".yml"):
            raise ExperimentError(f"{path}: there is no such file.")
        names = preset_names()
        raise ExperimentError(
            f"There is no preset {recipe!r}.{nearest(recipe, names)} The presets are {', '.join(names)}."
        )
    if path.resolve() in seen:
        raise ExperimentError(f"{path} builds on itself through `preset:`.")
    data = read_yaml(path)
    if path.name == "config.yaml" and path.with_name("run.json").exists():
        data["out"] = str(path.parent)  # The run may have been moved or copied since this was written.
    parent = data.pop("preset", None)
    return [*(_chain(str(parent), path.parent, (*seen, path.resolve())) if parent else []), (path, data)]


def _file(recipe: str, folder: Path) -> Path:
    """A run folder stands for its config."""
    path = folder / user_path(recipe)
    return path / "config.yaml" if (path / "run.json").exists() else path


def _without_sizes(data: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if key != "sizes"}


def _for_size(path: Path, data: dict[str, Any], size: str) -> dict[str, Any]:
    sizes = data.get("sizes", {})
    if not isinstance(sizes, dict) or not all(
        name in SIZES and isinstance(sizes[name], dict) for name in sizes
    ):
        raise ExperimentError(f"{path}: `sizes:` should hold settings under {', '.join(SIZES)}.")
    return sizes.get(size, {})
